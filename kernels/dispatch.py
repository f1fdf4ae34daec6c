"""Chooses a problem's spec, segment count and launch geometry. It reads no tensor, so a call can be captured."""

from dataclasses import dataclass

from ..hardware.arch import Arch
from . import paged, scalar
from .dense import BUCKETS, Dense
from .gates import dense_gate, paged_gate, tiled_gate, wide_loads
from .paged import Decode, DecodeTuning, Paged
from .problems import DenseProblem, PagedProblem
from .reduce import Reduce, columns_per_wave
from .scalar import Scalar
from .spec import Launch, Spec, require_one_of
from .tiled import BuiltTiling, TiledSpec
from .tiling import DECODE_ROWS, Tiling

KERNELS = ("decode", "paged", "scalar")
MOST_SEGMENTS = 64
_WORKGROUPS_PER_CU = 4
_WAVES_PER_CU = 8  # that many tiles in flight hide the latency of memory
_KEYS_A_SEGMENT_COSTS = 32  # reading its queries, and writing and merging its result
_SHORTEST_SEGMENT = 128  # keys; below that, merging costs more than splitting gains


@dataclass(frozen=True)
class Choice:
    launches: tuple[Launch, ...]
    reason: str
    lost: tuple[tuple[str, str], ...] = ()  # the other kernels, each with why
    segments: int = 1
    block_q: int = 1  # the whole tokens that one workgroup's rows have room for

    @property
    def spec(self) -> Spec:
        return self.launches[0].spec


def _ceil(number: int, divisor: int) -> int:
    return -(-number // divisor)


def _refuse_if(refusal: str | None, kernel: str) -> None:
    if refusal:
        raise ValueError(f"{kernel} cannot take this problem: {refusal}")


def choose_dense(
    problem: DenseProblem, arch: Arch, spec: Dense | None = None, built: BuiltTiling | None = None
) -> Choice:
    lost: tuple[tuple[str, str], ...] = ()
    reason = "it was asked for"
    if spec is None:
        fitting = (sizes for sizes in BUCKETS if problem.head_dim <= sizes[0] and problem.head_dim_v <= sizes[1])
        unaligned = wide_loads(problem, problem.dtype)
        spec = Dense(arch.atom, problem.dtype, *next(fitting, BUCKETS[-1]), bool(unaligned)).resolved(arch, built)
        reason = "it is the smallest that holds the heads"
        lost = (("attention", unaligned),) if unaligned else (("narrow attention", "its loads are slower"),)
    _refuse_if(dense_gate(problem, spec), spec.name)
    spec.check(arch)
    tiling = spec.tiling_on(arch)
    workgroups = problem.sequences * problem.kv_heads * _ceil(problem.q_len * problem.ratio, tiling.block_rows)
    launch = Launch.of(spec, arch, workgroups, _ceil(problem.head_dim_v, spec.head_dim_v // tiling.parts))
    return Choice((launch,), reason, lost, block_q=tiling.block_rows // problem.ratio)


def head_group(problem: DenseProblem, arch: Arch, blocks: int) -> int:
    """How many KV heads the dense kernel works on at once: enough to fill the chip, and few, for the caches' sake."""
    heads = problem.sequences * problem.kv_heads
    least = min(heads, max(8, _ceil(_WORKGROUPS_PER_CU * arch.cus, blocks)))
    return next((count for count in range(least, min(heads, 4 * least)) if heads % count == 0), heads)


def choose_paged(
    problem: PagedProblem,
    arch: Arch,
    kernel: str | Paged | Scalar | None = None,
    tuning: DecodeTuning | None = None,
    segments: int | None = None,
    built: BuiltTiling | None = None,
) -> Choice:
    """`kernel` insists on one of KERNELS or on a spec. `tuning` and `segments` insist on the decode kernel."""
    if segments is not None and not 1 <= segments <= MOST_SEGMENTS:
        raise ValueError(f"segments must lie between 1 and {MOST_SEGMENTS}, not {segments}")
    if kernel is None and (tuning or segments):
        kernel = "decode"
    reasons = _reasons(problem, arch, built) if kernel is None else {}
    name = next((name for name, (wins, _) in reasons.items() if wins), None)
    wanted = kernel or name or "scalar"
    spec = wanted if isinstance(wanted, Paged | Scalar) else _spec(problem, arch, wanted, built, tuning)
    if (tuning or segments) and not isinstance(spec, Decode):
        raise ValueError(f"tuning and segments are for the decode kernel, not for {spec.name}")
    _refuse_if(paged_gate(problem, spec), spec.name)
    spec.check(arch)
    reason = reasons[name][1] if name else "it was asked for"
    lost = tuple((other, why) for other, (_, why) in reasons.items() if other != name)
    if isinstance(spec, Scalar):
        return Choice((Launch.of(spec, arch, problem.heads, problem.tokens),), reason, lost)
    tiling = spec.tiling_on(arch)
    segments = segments or (_segments(problem, arch, tiling) if isinstance(spec, Decode) else 1)
    blocks = problem.tokens * problem.ratio // tiling.block_rows + problem.sequences
    launches = [Launch.of(spec, arch, problem.kv_heads * tiling.parts, blocks, segments)]
    if segments > 1:
        rows, width = problem.tokens * problem.heads, problem.head_dim_v
        launches.append(Launch.of(Reduce(spec.out), arch, rows, _ceil(width, columns_per_wave(rows, width, arch))))
    return Choice(tuple(launches), reason, lost, segments, tiling.block_rows // problem.ratio)


def _spec(
    problem: PagedProblem, arch: Arch, kernel: str, built: BuiltTiling | None, tuning: DecodeTuning | None = None
) -> Paged | Scalar:
    require_one_of("kernel", kernel, KERNELS)
    sizes = scalar.HEAD_DIMS if kernel == "scalar" else paged.HEAD_DIMS
    size = next((size for size in sizes if size >= max(problem.head_dim, problem.head_dim_v)), sizes[-1])
    if kernel == "scalar":
        return Scalar(problem.dtype, size, problem.cache, problem.out)
    _refuse_if(tiled_gate(problem), f"the {kernel} kernel")
    fields = arch.atom, problem.dtype, size, problem.cache, problem.out
    return (Paged(*fields) if kernel == "paged" else Decode(*fields, tuning or DecodeTuning())).resolved(arch, built)


def _reasons(problem: PagedProblem, arch: Arch, built: BuiltTiling | None) -> dict[str, tuple[bool, str]]:
    """For each kernel, whether it wins, and why."""
    tiled = None if tiled_gate(problem) else _spec(problem, arch, "paged", built)
    if refusal := paged_gate(problem, tiled) if tiled else tiled_gate(problem):
        return {"decode": (False, refusal), "paged": (False, refusal), "scalar": (True, "it takes any layout")}
    assert isinstance(tiled, TiledSpec)
    rows, slow = problem.q_len * problem.ratio, (False, "it has no tiles, and is far slower")
    workgroups = problem.kv_heads * max(
        problem.sequences, problem.tokens * problem.ratio // tiled.tiling_on(arch).block_rows
    )
    if rows <= 2 * DECODE_ROWS:
        why = f"q_len × the head ratio is only {rows} rows"
        return {"decode": (True, why), "paged": (False, f"{why}, which would leave most waves idle"), "scalar": slow}
    if 4 * workgroups <= arch.cus and _visible_keys(problem) > 4 * _SHORTEST_SEGMENT:
        idle = f"its {workgroups} workgroups would leave most of {arch.cus} CUs idle"
        return {"decode": (True, "kv_len is long and the queries are few"), "paged": (False, idle), "scalar": slow}
    why = f"q_len × the head ratio is {rows} rows"
    rereads = f"{why}, and it would read the keys again for every {DECODE_ROWS}"
    return {"decode": (False, rereads), "paged": (True, f"{why}, which share each tile of keys"), "scalar": slow}


def _visible_keys(problem: PagedProblem) -> int:
    return problem.kv_len if problem.window is None else min(problem.kv_len, problem.window + DECODE_ROWS)


def _segments(problem: PagedProblem, arch: Arch, tiling: Tiling) -> int:
    """About as many as fill the chip, and of those counts the one that leaves the busiest CU the fewest keys."""
    workgroups = problem.kv_heads * max(problem.sequences, _ceil(problem.tokens * problem.ratio, DECODE_ROWS), 1)
    keys = _visible_keys(problem)
    most = min(keys // _SHORTEST_SEGMENT, MOST_SEGMENTS) if keys > 2 * _SHORTEST_SEGMENT else 1
    wanted = min(max(1, round(_WAVES_PER_CU * arch.cus / (workgroups * tiling.waves))), most)

    def busiest(segments: int) -> int:
        share = _ceil(keys, segments * tiling.block_keys) * tiling.block_keys
        return _ceil(workgroups * segments, arch.cus) * (share + _KEYS_A_SEGMENT_COSTS)

    return min(range(wanted, min(2 * wanted + 6, most) + 1), key=busiest)
