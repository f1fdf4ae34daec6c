"""Chooses a problem's spec, splits and launch geometry. It reads no tensor, so a call can be captured in a graph."""

import math
from dataclasses import dataclass, replace

from ...compiler.language import cdiv
from ...compiler.targets.atoms import multiplies
from ...hardware.arch import Arch
from ..spec import Launch, require_one_of
from .arguments import LONGEST
from .backward_specs import BACKWARD_HEAD_DIMS, Backward, KeyGradients, QueryGradient
from .combine import Reduce, columns_per_wave
from .config import SERVER
from .epilogue import partials_shape
from .gates import gate, matrix_types, wide_loads
from .problem import Problem
from .scalar import HEAD_DIMS, Scalar
from .specs import BUCKETS, COARSE_BUCKETS, FINE_BUCKETS, DecodeTuning, Forward
from .tiled import BuiltTiling
from .tiling import DECODE_ROWS, LATENT, Shape, Tiling, lds_estimate

KERNELS = ("decode", "paged", "scalar")  # "paged" is the prefill tiling, whatever the storage
MOST_SPLITS = 64
_WORKGROUPS_PER_CU = 4
_WAVES_PER_CU = 8  # that many tiles in flight hide the latency of memory
_SMALL_WORKSPACE = 8 << 20
_SHORTEST_SPLIT = 128  # keys; below that, combining costs more than splitting gains

Attention = Forward | Scalar


@dataclass(frozen=True)
class Choice:
    spec: Attention
    launches: tuple[Launch, ...]  # the spec's, and the combine if there are splits
    reason: str
    lost: tuple[tuple[str, str], ...]  # the other kernels, each with why
    splits: int
    block_q: int  # the whole tokens that one workgroup's rows have room for


def choose(
    problem: Problem,
    arch: Arch,
    kernel: str | Attention | None = None,
    tuning: DecodeTuning | None = None,
    splits: int | None = None,
    built: BuiltTiling | None = None,
) -> Choice:
    """`kernel` insists on one of KERNELS or on a spec, and `tuning` on the decode kernel."""
    if splits is not None and not 1 <= splits <= MOST_SPLITS:
        raise ValueError(f"segments must lie between 1 and {MOST_SPLITS}, not {splits}")
    reasons: dict[str, str] = {}
    if kernel is None and tuning is None:
        kernel, reasons = _best_kernel(problem, arch, built)
    wanted = kernel or "decode"
    spec = _spec(problem, arch, wanted, built, tuning) if isinstance(wanted, str) else wanted
    if tuning and not spec.shape.decode:
        raise ValueError(f"tuning is for the decode kernel, not for {spec.name}")
    if refusal := gate(problem, spec):
        raise ValueError(f"{spec.name} cannot take this problem: {refusal}")
    spec.check(arch)

    tiling = spec.tiling_on(arch)
    splits = splits or _splits(problem, arch, spec.shape, tiling)
    parts = cdiv(problem.head_dim_v, spec.shape.head_dim_v // tiling.parts)
    if problem.parts.packed:
        grid = problem.kv_heads * tiling.parts, packed_blocks(problem, tiling)
    else:
        grid = problem.entries * problem.kv_heads * row_blocks(problem, tiling), parts
    launches = [Launch.of(spec, arch, *grid, splits)]
    if splits > 1:
        rows, width = problem.output_rows, problem.head_dim_v
        if rows >= 2 * LONGEST:
            raise ValueError(f"an output of {rows} rows is too large to be computed in segments")
        launches.append(Launch.of(Reduce(spec.out), arch, rows, cdiv(width, columns_per_wave(rows, width, arch))))
    reason = reasons.pop(str(kernel), "it was asked for") if reasons else "it was asked for"
    lost = tuple(
        (name if problem.parts.paged else name.replace("paged", "prefill"), why) for name, why in reasons.items()
    )
    return Choice(spec, tuple(launches), reason, lost, splits, tiling.block_rows // problem.ratio)


def backward_specs(
    problem: Problem, arch: Arch, kernel: Backward | None = None, built: BuiltTiling | None = None
) -> tuple[Backward, Backward]:
    """dQ's, and that of dK and dV: the smallest that hold the heads. `kernel` stands for the one of its kind."""
    if (size := next((each for each in BACKWARD_HEAD_DIMS if each >= problem.widest), None)) is None:
        raise ValueError(f"a head size is {problem.widest}, and the backward pass takes up to {BACKWARD_HEAD_DIMS[-1]}")
    refusal = wide_loads(problem)
    if kernel:
        if (kernel.dtype, kernel.parts) != (problem.dtype, problem.parts) or kernel.head_dim < size:
            raise ValueError(f"{kernel.name} cannot take this problem: its type, head size or functions differ")
        if refusal and not kernel.narrow:
            raise ValueError(f"{kernel.name} cannot take this problem: {refusal}")
        kernel.check(arch)
    dq, dkv = (
        kernel
        if isinstance(kernel, kind)
        else kind(arch.atom, problem.dtype, size, problem.parts, bool(refusal)).resolved(arch, built)
        for kind in (QueryGradient, KeyGradients)
    )
    return dq, dkv


def row_blocks(problem: Problem, tiling: Tiling, keys: int | None = None) -> int:
    """Of one batch entry and KV head. Given the length of K's token axis, they are its blocks instead.

    In a packed batch each sequence starts a new block, and so do the uncovered tokens at either end.
    """
    if problem.varlen:
        return (problem.tokens * problem.ratio if keys is None else keys) // tiling.block_rows + problem.sequences + 2
    return cdiv(problem.q_len * problem.ratio if keys is None else keys, tiling.block_rows)


def packed_blocks(problem: Problem, tiling: Tiling) -> int:
    """Of a server's batch, whose lengths the host cannot see. A block for each token is tighter in a decode."""
    by_token = problem.tokens * cdiv(problem.ratio, tiling.block_rows)
    return min(by_token, problem.tokens * problem.ratio // tiling.block_rows + problem.sequences)


def head_group(problem: Problem, arch: Arch, blocks: int) -> int:
    """How many KV heads of a padded batch run at once: enough to fill the chip, and few, for the caches' sake."""
    heads = problem.entries * problem.kv_heads
    least = min(heads, max(8, cdiv(_WORKGROUPS_PER_CU * arch.cus, blocks)))
    return next((count for count in range(least, min(heads, 4 * least)) if heads % count == 0), heads)


def _spec(
    problem: Problem, arch: Arch, kernel: str, built: BuiltTiling | None, tuning: DecodeTuning | None = None
) -> Attention:
    require_one_of("kernel", kernel, KERNELS)
    if kernel == "scalar":
        size = next((size for size in HEAD_DIMS if size >= problem.widest), HEAD_DIMS[-1])
        return Scalar(problem.dtype, size, problem.cache, problem.out)
    if refusal := matrix_types(problem):
        raise ValueError(f"the {kernel} kernel cannot take this problem: {refusal}")
    spec = _finer(problem, arch, _forward(problem, arch, kernel == "decode", tuning), built)
    spec = _released_for_training(arch, spec, built).resolved(arch, built)
    return spec if spec.decode or spec.tiling or (built and built(spec, arch)) else _for_short(problem, arch, spec)


def _finer(problem: Problem, arch: Arch, spec: Forward, built: BuiltTiling | None) -> Forward:
    """A smaller bucket for a dense prefill, unless that would take the compiler where a release needs none."""
    sizes = next((each for each in FINE_BUCKETS if problem.widest <= each[0] < spec.head_dim), None)
    if not sizes or spec.decode or spec.narrow or spec.parts.paged or not multiplies(arch, spec.shape.half, sizes[0]):
        return spec
    fine = replace(spec, head_dim=sizes[0], head_dim_v=sizes[1])
    return spec if built and built(spec, arch) and not built(fine, arch) else fine


def _released_for_training(arch: Arch, spec: Forward, built: BuiltTiling | None) -> Forward:
    """Releases hold fewer buckets for training. The next one that they hold needs no compiler."""
    if not built or not spec.parts.training or built(spec, arch):
        return spec
    larger = (sizes for sizes in BUCKETS if sizes[0] >= spec.head_dim and sizes[1] >= spec.head_dim_v)
    specs = (replace(spec, head_dim=head_dim, head_dim_v=head_dim_v) for head_dim, head_dim_v in larger)
    return next((each for each in specs if built(each, arch)), spec)


def _for_short(problem: Problem, arch: Arch, spec: Forward) -> Forward:
    """Short sequences get smaller tiles, which take no more registers."""
    usual = tiling = spec.tiling_on(arch)
    workgroups = problem.sequences * problem.kv_heads * row_blocks(problem, usual)
    if problem.is_packed or not usual.prefetch:
        return spec
    if workgroups >= _WORKGROUPS_PER_CU * arch.cus:
        if problem.kv_len <= _SHORTEST_SPLIT:
            tiling = replace(tiling, keys=tiling.step_keys)
        if tiling.row_waves > 2 and 2 * problem.q_len * problem.ratio <= tiling.block_rows:
            tiling = replace(tiling, row_waves=tiling.row_waves // 2)
    elif arch.cus // 2 < workgroups <= arch.cus:  # too many to split, and each is alone on its CU
        tiling = replace(tiling, rows=tiling.rows // 2, keys=max(tiling.keys, 64), row_waves=2 * tiling.row_waves)
    if tiling == usual or not spec.allows(tiling, arch) or lds_estimate(spec.shape, tiling, arch) > arch.lds_bytes:
        return spec
    return replace(spec, tiling=tiling)


def _forward(problem: Problem, arch: Arch, decode: bool, tuning: DecodeTuning | None = None) -> Forward:
    """The smallest that holds the heads. A server's unaligned tensors go to the scalar kernel, which releases hold."""
    buckets: tuple[tuple[int, int], ...] = COARSE_BUCKETS if decode or problem.parts.paged else BUCKETS
    buckets += (LATENT,) if problem.latent and problem.parts == SERVER else ()
    sizes = next(
        (each for each in buckets if problem.head_dim <= each[0] and problem.head_dim_v <= each[1]), buckets[-1]
    )
    narrow = problem.parts != SERVER and bool(wide_loads(problem))
    spec = Forward(arch.atom, problem.dtype, *sizes, problem.cache, problem.out, problem.parts, narrow, decode)
    return replace(spec, tuning=tuning) if tuning and decode else spec


def _best_kernel(problem: Problem, arch: Arch, built: BuiltTiling | None) -> tuple[str, dict[str, str]]:
    """One of KERNELS, and for each why it won or lost."""
    others = {}
    if problem.parts == SERVER:
        if refusal := matrix_types(problem) or gate(problem, _forward(problem, arch, False)):
            if problem.dtype.is_fp8:
                raise ValueError(f"no kernel can take these fp8 queries: {refusal}")
            return "scalar", {"decode": refusal, "paged": refusal, "scalar": "it takes any layout"}
        others = {"scalar": "it has no tiles, and is far slower"}
    elif refusal := matrix_types(problem):
        raise ValueError(f"no kernel can take this problem: {refusal}")
    elif unaligned := wide_loads(problem):
        others = {"wide loads": unaligned}

    prefill, decode = (_forward(problem, arch, decodes) for decodes in (False, True))
    rows = problem.q_len * problem.ratio
    size = f"q_len × the head ratio is {'only ' if rows <= 2 * DECODE_ROWS else ''}{rows} rows"
    if not problem.parts.paged and problem.kv_len <= _SHORTEST_SPLIT:
        return "paged", {"decode": "there are few keys", "paged": "it is the smallest that holds the heads"} | others
    if built and built(_released_for_training(arch, prefill, built), arch) and not built(decode, arch):
        return "paged", {"decode": "the installed release lacks it", "paged": "the installed release has it"} | others
    if rows <= 2 * DECODE_ROWS:
        return "decode", {"decode": size, "paged": f"{size}, which would leave most waves idle"} | others
    workgroups = problem.kv_heads * problem.sequences
    if rows <= 4 * DECODE_ROWS and 4 * workgroups <= arch.cus and _visible_keys(problem, rows) > 4 * _SHORTEST_SPLIT:
        idle = f"{size}, and its {workgroups} workgroups would leave most of {arch.cus} CUs idle"
        return "decode", {"decode": "kv_len is long and the queries are few", "paged": idle} | others
    rereads = f"{size}, and it would read the keys again for every {DECODE_ROWS}"
    return "paged", {"decode": rereads, "paged": f"{size}, which share each tile of keys"} | others


def _visible_keys(problem: Problem, rows: int) -> int:
    """By a block of that many rows."""
    return problem.kv_len if problem.window is None else min(problem.kv_len, problem.window + rows)


def _affordable_splits(problem: Problem) -> int:
    """Unless they are small, the splits' float32 results take no more than twice the call's own tensors."""
    rows = problem.output_rows + problem.sequences * problem.kv_heads * problem.kv_len
    room = max(_SMALL_WORKSPACE, 2 * rows * (problem.head_dim + problem.head_dim_v) * problem.out.size)
    return max(1, room // max(1, 4 * math.prod(partials_shape(problem.output_rows, 1, problem.head_dim_v))))


def _splits(problem: Problem, arch: Arch, shape: Shape, tiling: Tiling) -> int:
    """About as many as fill the chip, and of those counts the one that leaves the busiest CU the fewest keys."""
    rows = tiling.block_rows
    if problem.is_packed:
        blocks = max(problem.sequences, cdiv(problem.tokens * problem.ratio, rows))
    else:
        blocks = problem.sequences * row_blocks(problem, tiling)
    workgroups, keys = max(1, problem.kv_heads * blocks * tiling.parts), _visible_keys(problem, rows)
    split_cost = 2 * max(rows, DECODE_ROWS)  # in keys: reading its queries, and writing and combining its result
    shortest = max(_SHORTEST_SPLIT, split_cost)
    most = min(keys // shortest, MOST_SPLITS) if keys > 2 * shortest else 1
    most = min(most, _affordable_splits(problem))
    if tiling.private or shape.latent:  # one round of workgroups keeps memory busy, and the combine is costly
        resident = 1 if tiling.private else min(2, max(1, arch.lds_bytes_per_cu // lds_estimate(shape, tiling, arch)))
        return min(max(1, resident * arch.cus // workgroups), most)
    if rows <= DECODE_ROWS:  # bound by memory, which only many waves keep busy
        wanted = round(_WAVES_PER_CU * arch.cus / (workgroups * tiling.waves))
    elif workgroups < arch.cus:
        wanted = arch.cus // workgroups
    else:
        return 1
    wanted = min(max(1, wanted), most)

    def busiest(splits: int) -> int:
        share = cdiv(keys, splits * tiling.block_keys) * tiling.block_keys
        return cdiv(workgroups * splits, arch.cus) * (share + split_cost)

    return min(range(wanted, min(2 * wanted + 6, most) + 1), key=busiest)
