"""How a workgroup's waves divide attention's work, and which divisions a chip has room for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from ...compiler.ir.dtypes import DType
from ...compiler.ir.layout import is_power_of_two
from ...compiler.targets.atoms import atom_for, multiplies, with_32x32
from ...compiler.targets.lookup import target_for
from ...compiler.tile.warpgroups import WARPGROUP
from ...hardware.arch import Arch
from ...toolchain.integers import cdiv

DECODE_ROWS = 16
LATENT = 576, 512  # the head sizes of MLA
SLICE = 64  # columns of the head that a sliced tiling multiplies at a time
PREFILL_HEADS, PREFILL_TOKENS = 32, 4096  # what tilings are chosen for
_LDS_PADDING = 1.07
_SPARE_REGISTERS = 56  # for addresses, the row statistics and the operands on their way from LDS
_MOST_ESTIMATED_REGISTERS = 336  # the estimate falls short as tiles grow, and two waves must still fit on a SIMD


class NoRoomError(ValueError):
    """No tiling fits the chip."""


@dataclass(frozen=True)
class Shape:
    """What a tiling depends on."""

    head_dim: int
    head_dim_v: int
    half: DType  # what the products are computed in
    stored: DType  # of K and V
    paged: bool = False
    decode: bool = False
    narrow: bool = False
    gradients: int = 0  # that a backward kernel sums: one for dQ, and two for dK and dV

    @property
    def latent(self) -> bool:
        """Whether V is K's first columns, as in DeepSeek's MLA."""
        return (self.head_dim, self.head_dim_v) == LATENT

    @property
    def depth(self) -> int:
        """Of the products that make a tile of scores: S, and for a gradient dP too."""
        return self.head_dim + (self.head_dim_v if self.gradients else 0)

    @property
    def width(self) -> int:
        """Of the sums that a row keeps."""
        return self.head_dim_v * max(self.gradients, 1)


@dataclass(frozen=True)
class Tiling:
    rows: int  # of one wave
    keys: int  # of one wave, in each step
    row_waves: int = 1
    key_waves: int = 1  # their results are merged through LDS at the end
    column_waves: int = 1  # each computes the same scores, for some of V's columns
    parts: int = 1  # the same among workgroups
    queries_in_lds: bool = False
    prefetch: bool = False  # K and V go to LDS by double-buffered asynchronous copies, not through registers
    wide_lds: bool = True  # 16-byte and transposing LDS reads
    p_in_registers: bool = True
    sliced: bool = False  # backward: no rows are held, and S and dP are summed over slices of the head
    warpgroups: bool = False  # backward: each four waves multiply together, and so take the same steps
    double_buffered: bool = False  # K and V go through registers into two buffers, so that a step has one barrier
    unrolled: bool = False  # plain steps of 32 keys, whose softmax and loads run beside each other's products
    mfma_32x32: bool = False  # the larger matrix instruction, which leaves the vector unit more time
    private: bool = False  # each key wave loads its own keys, and waits for no other
    shared_depth: bool = False  # the column waves each multiply their own columns of Q and K too, and add up the scores

    @property
    def waves(self) -> int:
        return self.row_waves * self.key_waves * self.column_waves

    @property
    def block_rows(self) -> int:
        return self.rows * self.row_waves

    @property
    def block_keys(self) -> int:
        return self.keys * self.key_waves

    @property
    def step_keys(self) -> int:
        """How many a general step takes, which bounds its registers and its code."""
        return min(self.keys, 32)

    @property
    def plain_keys(self) -> int:
        """Of a backward kernel's plain step. A warpgroup's instruction needs 64 columns to reach its rate."""
        return min(self.keys, 64) if self.warpgroups else self.step_keys

    @property
    def unscheduled(self) -> "Tiling":
        return replace(self, double_buffered=False, unrolled=False, mfma_32x32=False, private=False, shared_depth=False)

    @property
    def buffering(self) -> dict[str, bool]:
        """The keywords of `stream`."""
        buffers = {"asynchronous": self.prefetch, "double_buffered": self.double_buffered}
        return buffers | {"interleaved": self.unrolled, "private": self.private}

    def __str__(self) -> str:
        flags = {"q": self.queries_in_lds, "a": self.prefetch, "s": not self.wide_lds, "l": not self.p_in_registers}
        flags |= {"c": self.sliced, "g": self.warpgroups}
        flags |= {
            "b": self.double_buffered,
            "u": self.unrolled,
            "w": self.mfma_32x32,
            "p": self.private,
            "d": self.shared_depth,
        }
        sizes = f"{self.rows}x{self.keys}x{self.row_waves}x{self.key_waves}x{self.column_waves}x{self.parts}"
        return sizes + "".join(letter for letter, chosen in flags.items() if chosen)


def _streamed_columns(shape: Shape, tiling: Tiling, arch: Arch) -> tuple[int, int]:
    """Of a block of keys: those that are loaded, and those that are kept in LDS."""
    if shape.latent:
        return shape.depth, shape.depth
    columns = shape.width // tiling.parts + (0 if tiling.sliced else shape.depth)
    if shape.gradients and tiling.parts == 1 and not tiling.sliced:
        return shape.depth, shape.depth if arch.has("transposed_lds") else columns
    return columns, columns


def lds_estimate(shape: Shape, tiling: Tiling, arch: Arch) -> int:
    columns = shape.width // tiling.parts
    elements = (
        tiling.block_keys
        * _streamed_columns(shape, tiling, arch)[1]
        * (1 + (tiling.prefetch or tiling.double_buffered))
    )
    elements += tiling.block_rows * shape.depth * tiling.queries_in_lds
    elements += (tiling.block_rows + tiling.keys) * SLICE * tiling.sliced
    elements += tiling.waves * tiling.rows * (tiling.keys + tiling.step_keys + 16) * (not tiling.p_in_registers)
    merging = tiling.key_waves // 2 * tiling.block_rows * (columns + 8 * tiling.column_waves) * 4
    return int(max(2 * elements, merging) * _LDS_PADDING)


def register_estimate(shape: Shape, tiling: Tiling, arch: Arch) -> int:
    atom, threads = atom_for(arch), tiling.waves * arch.wave_size
    columns, loaded = shape.width // tiling.parts, _streamed_columns(shape, tiling, arch)[0]
    lane_rows = tiling.rows // atom.rows.size * len(atom.rows.offsets)
    operand_row = len(atom.depth.offsets) / atom.depth.size / 2  # registers for each element of depth
    scores = tiling.rows * (2 * tiling.step_keys if shape.gradients else tiling.keys) / arch.wave_size
    registers = tiling.rows * columns / tiling.column_waves / arch.wave_size + 1.5 * scores + 4 * lane_rows
    if tiling.sliced:
        registers += (tiling.block_rows + tiling.keys) * SLICE / (1 if shape.narrow else 2) / threads + 16
    elif not tiling.queries_in_lds:
        registers += lane_rows * shape.depth * operand_row
    if shape.narrow:
        registers += 3 * tiling.block_keys * max(shape.head_dim, columns) / threads - (0 if shape.gradients else scores)
    elif not tiling.prefetch:
        registers += tiling.block_keys * loaded * shape.stored.size / 4 / threads
    if shape.paged:
        registers += 4 * tiling.block_keys * 8 / threads
    if not arch.has_matrix_unit:  # a lane's operands are as many as its results' rows and columns
        registers += 32 if atom_for(arch, shape.half).widened else 16
    return int(registers) + _SPARE_REGISTERS


def register_budget(tiling: Tiling, arch: Arch) -> int:
    waves_per_simd = cdiv(tiling.waves, 4)  # an RDNA workgroup spans two CUs of two SIMDs
    return min(arch.addressable_vgprs, _MOST_ESTIMATED_REGISTERS, arch.vgpr_file // waves_per_simd)


def reads_ahead(shape: Shape, tiling: Tiling, arch: Arch) -> int | None:
    """`mma`'s bound for a backward kernel, if registers are scarce."""
    if arch.has_matrix_unit and not tiling.sliced:  # the compiler schedules the reads itself
        return None
    return 2 if register_estimate(shape, tiling, arch) > 0.75 * register_budget(tiling, arch) else None


def cost_estimate(shape: Shape, tiling: Tiling, arch: Arch) -> float:
    """Roughly, a CU's cycles for one score. It only ranks tilings; `gfxforge tune` knows better."""
    repeats = tiling.column_waves * tiling.parts
    depth, step = shape.depth * repeats + shape.width, tiling.step_keys if shape.gradients else tiling.keys
    loaded = (shape.depth * tiling.parts + shape.width) / tiling.block_rows
    loaded += shape.depth * tiling.parts / tiling.keys * tiling.sliced
    read = depth / tiling.rows + shape.depth * repeats / step * (tiling.queries_in_lds or tiling.sliced)
    bytes_per_clock = arch.bandwidth_gbs * 1000 / arch.clock_mhz / arch.cus
    # Where even f16 is widened, each lane converts the operands of its own block of results.
    conversions = depth * (arch.wave_size / 8 / tiling.rows + 8 / step) if atom_for(arch).widened else 0
    return (
        2 * depth / arch.matrix_flops
        + conversions / arch.vector_lanes
        + 2 * (read + loaded) / arch.lds_bytes_per_clock
        + 2 * loaded / bytes_per_clock / (1 if shape.decode else 16)  # a decode's keys are in no cache
        + repeats * (4 / arch.vector_lanes + 64 / (tiling.rows * tiling.keys))
    )


def can_schedule(shape: Shape, tiling: Tiling, arch: Arch) -> bool:
    """Whether it can have the flags that `unscheduled` clears."""
    is_usual = tiling.p_in_registers and not (tiling.sliced or tiling.warpgroups)
    columns = shape.head_dim_v // tiling.parts // tiling.column_waves
    is_even = (
        tiling.parts == 1 and not shape.narrow and multiplies(arch, shape.half, shape.head_dim // tiling.column_waves)
    )
    needs = [
        (tiling.double_buffered, not tiling.prefetch),
        (tiling.unrolled, is_usual and arch.has_matrix_unit),
        (
            tiling.mfma_32x32,
            is_usual and with_32x32(arch) and tiling.rows % 32 == tiling.keys % 32 == columns % 32 == 0,
        ),
        (tiling.private, tiling.key_waves == tiling.waves > 1),
        (
            tiling.shared_depth,
            is_even and tiling.column_waves > 1 == tiling.key_waves and tiling.keys == tiling.step_keys,
        ),
    ]
    return all(possible for chosen, possible in needs if chosen)


def _can_copy(shape: Shape, arch: Arch) -> bool:
    """Whether K and V can go to LDS by asynchronous copies."""
    is_regular = is_power_of_two(shape.head_dim) or not target_for(arch).consecutive_copies
    return arch.has("async_lds") and is_regular and not shape.narrow and shape.stored is shape.half


def all_tilings(shape: Shape, arch: Arch, *, wide_lds: bool = True, p_in_registers: bool = True) -> Iterator[Tiling]:
    """Every tiling that the atom can compute, whether or not there is room for it."""
    atom, has_matrix_unit = atom_for(arch), arch.has_matrix_unit
    fewest_keys = atom.depth.size if has_matrix_unit else 16 if shape.head_dim >= 256 else 32
    copies = _can_copy(shape, arch) and wide_lds
    powers = (1, 2, 4, 8)
    for rows, keys, row_waves, key_waves, column_waves, parts in product(
        (4, 8, 16, 32, 64), (16, 32, 64, 128), powers, powers if shape.decode else (1,), powers, (1, 2, 4)
    ):
        if rows < atom.rows.size or keys < fewest_keys or row_waves * key_waves * column_waves > 8:
            continue
        fewest_columns = max(32, column_waves * (16 if has_matrix_unit else 32))
        if parts * column_waves > 1 and shape.head_dim_v % (parts * fewest_columns):
            continue
        if column_waves > 1 and not is_power_of_two(shape.head_dim_v // parts):
            continue
        if shape.latent and parts > 1:
            continue
        if shape.decode and rows * row_waves != DECODE_ROWS:
            continue
        for in_lds, prefetch in product((False, True)[not has_matrix_unit :], (False, True)[: 1 + copies]):
            yield Tiling(
                rows, keys, row_waves, key_waves, column_waves, parts, in_lds, prefetch, wide_lds, p_in_registers
            )


def backward_tilings(shape: Shape, arch: Arch) -> Iterator[Tiling]:
    """A wave takes all its workgroup's columns, and at most the 32 keys whose dropout bits fill a word."""
    atom, copies = atom_for(arch), _can_copy(shape, arch)
    fewest_keys = atom.depth.size if arch.has_matrix_unit else 32
    for rows, keys, waves, parts in product((8, 16, 32), (16, 32, 64, 128), (1, 2, 4, 8), (1, 2, 4, 8)):
        if rows < atom.rows.size or keys < fewest_keys or shape.head_dim < 32 * parts:
            continue
        for prefetch in (False, True)[: 1 + copies]:
            tiling = Tiling(rows, keys, waves, parts=parts, prefetch=prefetch)
            yield from (replace(tiling, queries_in_lds=in_lds) for in_lds in (False, True)[not arch.has_matrix_unit :])
            if arch.has("warpgroup_mma") and prefetch and waves >= WARPGROUP and 64 <= shape.head_dim // parts <= 256:
                yield from (replace(tiling, queries_in_lds=in_lds, warpgroups=True) for in_lds in (False, True))
            if keys == tiling.step_keys:
                yield replace(tiling, sliced=True)


def ranked(shape: Shape, arch: Arch, tilings: list[Tiling], overestimate: float = 1.0) -> list[Tiling]:
    """Those that fit in LDS, the most promising first. Any that would spill registers come last.

    `overestimate` is a factor by which the estimate of registers may be too high.
    """
    fitting = [tiling for tiling in tilings if lds_estimate(shape, tiling, arch) <= arch.lds_bytes]
    if not fitting:
        least = min(lds_estimate(shape, tiling, arch) for tiling in tilings)
        raise NoRoomError(f"it needs about {least} bytes of LDS, and {arch} has {arch.lds_bytes}")

    def rank(tiling: Tiling) -> tuple[int, float]:
        registers = int(register_estimate(shape, tiling, arch) / overestimate)
        lds = lds_estimate(shape, tiling, arch)
        resident = min(arch.vgpr_file // registers, arch.lds_bytes_per_cu // lds * tiling.waves / arch.simds_per_cu)
        # With fewer than two waves on a SIMD, nothing runs while one waits.
        idle = max(1.0, 2 / max(resident, 0.25)) ** 0.5
        # Under a causal mask, the longest block holds the chip up unless each CU has two or more.
        idle *= max(1.0, 2 * arch.cus * tiling.block_rows / (PREFILL_HEADS * PREFILL_TOKENS))
        return max(0, registers - register_budget(tiling, arch)), cost_estimate(shape, tiling, arch) * idle

    return sorted(fitting, key=rank)
