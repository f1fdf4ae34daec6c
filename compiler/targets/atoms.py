"""Matrix instructions as data: which lane holds which element of each operand.

An atom computes `result[row, column] += left[row, depth] * right[depth, column]`. AMD's instructions are used
transposed, with our left operand as their B, so that a lane holds part of one row. A row's maximum is then mostly
found within a lane, and a result is already laid out as the left operand of the next product.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from ...hardware.arch import Arch
from ..ir.builder import Builder, Element
from ..ir.dtypes import DType, bf16, bfloat, e4m3, e4m3fnuz, e5m2, e5m2fnuz, f16, f32, i8, i32, u32, u64
from ..ir.errors import KernelError
from ..ir.layout import Axis, log2

_Held = list[list[Element]]
# Takes one instruction's left operand and addend, row by row, and its right operand. Gives the result row by row.
Emit = Callable[[Builder, _Held, list[Element], _Held], _Held]


class Key(NamedTuple):
    a: DType
    b: DType
    accumulator: DType
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Atom:
    rows: Axis  # of the left operand and the result
    results: int  # columns of one instruction's result in a lane
    result_bits: tuple[int, ...]  # the lane bits that choose among the result's other columns
    # For each lane bit of the right operand, what chooses that column in the result: a slot bit or a lane bit.
    right_lanes: str
    depth_bits: tuple[int, ...]  # the lane bits that share out an operand's depth

    a: DType
    b: DType
    accumulator: DType
    k: int
    emit: Emit
    source: str
    # Any order of depth will do if both operands share it. A lane holds `runs` runs of `run` neighbours, which are
    # by default as long as the widest read.
    run: int = 0
    runs: int = 1
    widened: DType | None = None  # the type to which both operands are first converted

    @property
    def key(self) -> Key:
        return Key(self.a, self.b, self.accumulator, self.rows.size, self.results << len(self.result_bits), self.k)

    @property
    def depth(self) -> Axis:
        """The shortest stretch of depth that is read at once. It feeds one instruction or several."""
        run = self.run or 16 // self.a.size
        return Axis.dealt(self.runs * run << len(self.depth_bits), run, self.depth_bits)

    def for_depth(self, depth: int) -> "Atom":
        """With fewer runs, if that divides the depth and still fills an instruction."""
        fewer = replace(self, runs=max(1, self.runs // 2))
        return fewer if depth % self.depth.size and fewer.depth.size >= self.k else self

    @property
    def lane_depth(self) -> int:
        """The elements of each operand's row that a lane gives to one instruction."""
        return self.k >> len(self.depth_bits)


def _amd(intrinsic: str, operand: DType, template: str) -> Emit:
    """`operand` is the type in which the intrinsic takes its factors."""

    def emit(builder: Builder, left: _Held, right: list[Element], addend: _Held) -> _Held:
        a, b = (builder.bitcast(builder.gather(elements), operand) for elements in (right, left[0]))
        c = builder.gather(addend[0])
        arguments = template.format(a=a, b=b, c=c)
        return [builder.call(f"amdgcn.{intrinsic}", c.dtype, c.count, arguments, pure=False).elements()]

    return emit


_mfma = partial(_amd, template="{a}, {b}, {c}, i32 0, i32 0, i32 0")
_wmma = partial(_amd, template="{a}, {b}, {c}")
_wmma_signed = partial(_amd, template="i1 1, {a}, i1 1, {b}, {c}, i1 0")
_wmma_k32 = partial(_amd, template="i1 0, {a}, i1 0, {b}, i16 0, {c}, i1 0, i1 0")
_wmma_k64_signed = partial(_amd, template="i1 1, {a}, i1 1, {b}, {c}, i1 0, i1 0, i1 0")
_wmma_k64_fp8 = partial(_amd, template="{a}, {b}, i16 0, {c}, i1 0, i1 0")
_dot = partial(_amd, template="{a}, {b}, {c}, i1 0")


def _mfma_f8f6f4(shape: str, dtype: DType) -> Emit:
    """With scales of zero, LLVM takes the instruction that has none."""
    form = f"i32 {int(dtype is e5m2)}"
    return _amd(
        f"mfma.scale.f32.{shape}.f8f6f4", u32, f"{{a}}, {{b}}, {{c}}, {form}, {form}, i32 0, i32 0, i32 0, i32 0"
    )


def _mma_sync(suffix: str, operand: DType) -> Emit:
    def emit(builder: Builder, left: _Held, right: list[Element], addend: _Held) -> _Held:
        half = len(right) // 2
        words = [left[0][:half], left[1][:half], left[0][half:], left[1][half:], right[:half], right[half:]]
        operands = [builder.bitcast(builder.gather(word), operand) for word in words]
        operands += [builder.gather([element]) for row in addend for element in row]
        a, b, c, d = builder.call_struct(f"nvvm.mma.{suffix}", operands[-1].dtype, 4, *operands)
        return [[(a, 0), (b, 0)], [(c, 0), (d, 0)]]

    return emit


def _multiply_add(builder: Builder, left: _Held, right: list[Element], addend: _Held) -> _Held:
    a, b, c = map(builder.gather, (left[0], right, addend[0]))
    if c.dtype is i32:
        product = builder.call("amdgcn.mul.i24", i32, 1, a, b)
        return [builder.pure(f"add {product}, {c.text}", i32).elements()]
    a, b = (builder.pure(f"fpext {each} to float", f32) if each.dtype is f16 else each for each in (a, b))
    return [builder.call("fma", f32, 1, a, b, c).elements()]


# The lanes of each kind of instruction. All of a chip's atoms lay their results out alike.
_SIXTEEN_ROWS = Axis.dealt(16, 1, range(4))
_cdna = partial(Atom, _SIXTEEN_ROWS, 4, (4, 5), "s0 s1 l4 l5", (4, 5))
_cdna_32x32 = partial(Atom, Axis.dealt(32, 1, range(5)), 16, (5,), "s0 s1 l5 s2 s3", (5,))
_rdna3 = partial(Atom, _SIXTEEN_ROWS, 8, (4,), "l4 s0 s1 s2", (), run=16)  # both half-waves hold the whole depth
_rdna4 = partial(Atom, _SIXTEEN_ROWS, 8, (4,), "s0 s1 s2 l4", (4,))
_nvidia = partial(Atom, Axis.dealt(16, 1, (2, 3, 4)), 2, (0, 1), "- - s0 l0 l1", (0, 1))

_CALCULATOR = "AMD's matrix instruction calculator (ROCm/amd_matrix_instruction_calculator)"
_CDNA1, _CDNA2, _CDNA3, _RDNA3, _RDNA4 = (
    f"{_CALCULATOR}, {name}" for name in ("cdna1", "cdna2", "cdna3", "rdna3", "rdna4")
)
_CDNA4 = "`mfma_type` in AMD's Composable Kernel"
_GFX1250 = "LLVM's test llvm.amdgcn.wmma.gfx1250.w32.ll, for the operands; the lanes are taken to be RDNA4's"
_DOT = "inner_product.hpp in AMD's Composable Kernel"
_PTX_K16, _PTX_K32 = (f"PTX ISA, Matrix Fragments for mma.{shape}" for shape in ("m16n8k16", "m16n8k32"))


_OCP, _FNUZ = {e4m3: "fp8.fp8", e5m2: "bf8.bf8"}, {e4m3fnuz: "fp8.fp8", e5m2fnuz: "bf8.bf8"}


def _table(*atoms: Atom) -> dict[Key, Atom]:
    return {atom.key: atom for atom in atoms}


# For each value of `Arch.matrix` that names a matrix unit.
ATOMS = {
    "mfma_cdna1": _table(
        _cdna(f16, f16, f32, 16, _mfma("mfma.f32.16x16x16f16", f16), _CDNA1),
        _cdna(bf16, bf16, f32, 8, _mfma("mfma.f32.16x16x8bf16", bf16), _CDNA1),
        _cdna(i8, i8, i32, 16, _mfma("mfma.i32.16x16x16i8", u32), _CDNA1),
    ),
    "mfma_k16": _table(
        _cdna(f16, f16, f32, 16, _mfma("mfma.f32.16x16x16f16", f16), _CDNA2),
        _cdna(bf16, bf16, f32, 16, _mfma("mfma.f32.16x16x16bf16.1k", bf16), _CDNA2),
        _cdna(i8, i8, i32, 16, _mfma("mfma.i32.16x16x16i8", u32), _CDNA2),
    ),
    "mfma_cdna3": _table(
        _cdna(f16, f16, f32, 16, _mfma("mfma.f32.16x16x16f16", f16), _CDNA3),
        _cdna(bf16, bf16, f32, 16, _mfma("mfma.f32.16x16x16bf16.1k", bf16), _CDNA3),
        _cdna(i8, i8, i32, 32, _mfma("mfma.i32.16x16x32.i8", u64), _CDNA3),
        *(_cdna(t, t, f32, 32, _mfma(f"mfma.f32.16x16x32.{name}", u64), _CDNA3) for t, name in _FNUZ.items()),
    ),
    "mfma_k32": _table(
        _cdna(f16, f16, f32, 32, _mfma("mfma.f32.16x16x32.f16", f16), _CDNA4),
        _cdna(bf16, bf16, f32, 32, _mfma("mfma.f32.16x16x32.bf16", bfloat), _CDNA4),
        _cdna(i8, i8, i32, 64, _mfma("mfma.i32.16x16x64.i8", u32), _CDNA4),
        *(_cdna(t, t, f32, 128, _mfma_f8f6f4("16x16x128", t), _CDNA4, runs=2) for t in _OCP),
    ),
    "mfma_cdna3_32x32": _table(
        _cdna_32x32(f16, f16, f32, 8, _mfma("mfma.f32.32x32x8f16", f16), _CDNA3),
        _cdna_32x32(bf16, bf16, f32, 8, _mfma("mfma.f32.32x32x8bf16.1k", bf16), _CDNA3),
        *(_cdna_32x32(t, t, f32, 16, _mfma(f"mfma.f32.32x32x16.{name}", u64), _CDNA3) for t, name in _FNUZ.items()),
    ),
    "mfma_k32_32x32": _table(
        _cdna_32x32(f16, f16, f32, 16, _mfma("mfma.f32.32x32x16.f16", f16), _CDNA4),
        _cdna_32x32(bf16, bf16, f32, 16, _mfma("mfma.f32.32x32x16.bf16", bfloat), _CDNA4),
        *(_cdna_32x32(t, t, f32, 64, _mfma_f8f6f4("32x32x64", t), _CDNA4, runs=2) for t in _OCP),
    ),
    "wmma_rdna3": _table(
        _rdna3(f16, f16, f32, 16, _wmma("wmma.f32.16x16x16.f16", f16), _RDNA3),
        _rdna3(bf16, bf16, f32, 16, _wmma("wmma.f32.16x16x16.bf16", bf16), _RDNA3),
        _rdna3(i8, i8, i32, 16, _wmma_signed("wmma.i32.16x16x16.iu8", u32), _RDNA3),
    ),
    "wmma_rdna4": _table(
        _rdna4(f16, f16, f32, 16, _wmma("wmma.f32.16x16x16.f16", f16), _RDNA4),
        _rdna4(bf16, bf16, f32, 16, _wmma("wmma.f32.16x16x16.bf16", bf16), _RDNA4),
        _rdna4(i8, i8, i32, 16, _wmma_signed("wmma.i32.16x16x16.iu8", u32), _RDNA4),
        *(_rdna4(t, t, f32, 16, _wmma(f"wmma.f32.16x16x16.{name}", u32), _RDNA4) for t, name in _OCP.items()),
    ),
    "wmma_k32": _table(
        _rdna4(f16, f16, f32, 32, _wmma_k32("wmma.f32.16x16x32.f16", f16), _GFX1250, runs=2),
        _rdna4(bf16, bf16, f32, 32, _wmma_k32("wmma.f32.16x16x32.bf16", bfloat), _GFX1250, runs=2),
        _rdna4(i8, i8, i32, 64, _wmma_k64_signed("wmma.i32.16x16x64.iu8", u32), _GFX1250, runs=2),
        *(
            _rdna4(t, t, f32, 64, _wmma_k64_fp8(f"wmma.f32.16x16x64.{name}", u32), _GFX1250, runs=2)
            for t, name in _OCP.items()
        ),
    ),
    "mma_sync": _table(  # runs of two are what `ldmatrix` gives
        _nvidia(f16, f16, f32, 16, _mma_sync("m16n8k16.row.col.f32.f32", f16), _PTX_K16, run=2, runs=4),
        _nvidia(bf16, bf16, f32, 16, _mma_sync("m16n8k16.row.col.bf16", u32), _PTX_K16, run=2, runs=4),
        _nvidia(i8, i8, i32, 32, _mma_sync("m16n8k32.row.col.s8", u32), _PTX_K32),
    ),
}


@cache
def _vector_products(matrix: str, wave_size: int) -> dict[Key, Atom]:
    """No matrix unit: eight lanes across, the rest down, and each lane a block of results of its own."""
    lanes = partial(Atom, Axis.dealt(wave_size // 8, 1, range(3, log2(wave_size))), 1, (0, 1, 2), "l0 l1 l2", ())
    plain = partial(lanes, k=1, emit=_multiply_add, source="a plain multiply-add")
    # bf16 has no dot product here, and would overflow f16.
    brain = plain(bf16, bf16, f32, widened=f32)
    if matrix == "dot2":
        return _table(
            lanes(f16, f16, f32, 2, _dot("fdot2", f16), _DOT), brain, lanes(i8, i8, i32, 4, _dot("sdot4", u32), _DOT)
        )
    # `v_fma_mix_f32` widens its own factors. So does Vega's `v_mad_mix_f32`, but that one flushes subnormals.
    half = plain(f16, f16, f32, widened=None if matrix == "fma_mix" else f32)
    return _table(half, brain, plain(i8, i8, i32, widened=i32))


def with_32x32(arch: Arch) -> Arch | None:
    """The architecture with its larger matrix instruction, if it has one. That leaves the vector unit more time."""
    matrix = f"{arch.matrix}_32x32"
    return replace(arch, matrix=matrix) if matrix in ATOMS else None


def atoms_of(arch: Arch) -> dict[Key, Atom]:
    return ATOMS[arch.matrix] if arch.has_matrix_unit else _vector_products(arch.matrix, arch.wave_size)


def multiplies(arch: Arch, dtype: DType, depth: int) -> bool:
    """Whether it has an instruction for two matrices of that type and depth."""
    atoms = (atom.for_depth(depth) for key, atom in atoms_of(arch).items() if key.a is key.b is dtype)
    return any(depth % atom.depth.size == 0 for atom in atoms)


def atom_for(arch: Arch, a: DType = f16, b: DType | None = None, accumulator: DType | None = None) -> Atom:
    """The deepest that multiplies those types. `b` is by default `a`, and any accumulator will do."""
    atoms, b = atoms_of(arch), b or a
    if found := [key for key in atoms if (key.a, key.b) == (a, b) and accumulator in (None, key.accumulator)]:
        return atoms[max(found, key=lambda key: key.k)]
    known = ", ".join(f"{key.a} × {key.b} into {key.accumulator}" for key in atoms)
    into = "" if accumulator is None else f" into {accumulator}"
    raise KernelError(f"`mma` has no instruction for {a} × {b}{into} on {arch}; it has {known}")
