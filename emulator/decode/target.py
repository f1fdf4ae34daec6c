"""What decoding depends on besides an instruction's text: the chip, the kernel's descriptor and the MODE register."""

from dataclasses import dataclass
from enum import IntEnum

from ...hardware.arch import Arch

GENERATIONS = {"gfx9": 9.0, "gfx10": 10.0, "gfx11": 11.0, "gfx12": 12.0, "gfx12.5": 12.5}


@dataclass(frozen=True)
class Target:
    arch: Arch
    generation: float
    lanes: int
    registers: int  # the vector registers that the descriptor allocates, accumulation registers included
    first_agpr: int  # where a0 lies among them
    packed_ids: bool  # the three work-item ids share v0
    aligns_lds: bool = False  # RDNA1 gets a wide LDS access wrong in WGP mode, unless it is naturally aligned

    @classmethod
    def of(cls, arch: Arch, lanes: int, rsrc1: int, rsrc3: int) -> "Target":
        generation = GENERATIONS[arch.isa]
        unified = generation == 9 and arch.max_vgprs > 256
        granule = 16 if generation == 12.5 else 8 if unified or lanes == 32 else 4
        registers = first_agpr = ((rsrc1 & 63) + 1) * granule
        if unified:
            first_agpr = ((rsrc3 & 63) + 1) * 4
        elif arch.has("mfma"):
            registers *= 2
        aligns_lds = arch.family == "rdna1" and bool(rsrc1 >> 29 & 1)
        return cls(arch, generation, lanes, registers, first_agpr, unified or generation >= 11, aligns_lds)


class Rounding(IntEnum):
    NEAREST = 0
    UP = 1
    DOWN = 2
    ZERO = 3


class Mode(int):
    """The MODE register. f32 has fields of its own; f16 and f64 share the others."""

    @classmethod
    def initial(cls, rsrc1: int, generation: float) -> "Mode":
        clamp_and_ieee = 1 if generation >= 12 else rsrc1 >> 21 & 1 | rsrc1 >> 22 & 2
        return cls(rsrc1 >> 12 & 0xFF | clamp_and_ieee << 8 | (rsrc1 >> 26 & 1) << 23)

    def rounding(self, kind: str) -> int:
        return Rounding.NEAREST if kind == "bf16" else self >> (0 if kind == "f32" else 2) & 3

    def flushes_inputs(self, kind: str) -> bool:
        return kind != "bf16" and not self >> (4 if kind == "f32" else 6) & 1

    def flushes_results(self, kind: str) -> bool:
        return kind != "bf16" and not self >> (5 if kind == "f32" else 7) & 1

    @property
    def clamps_nan(self) -> bool:
        return bool(self >> 8 & 1)

    @property
    def ieee(self) -> bool:
        return bool(self >> 9 & 1)

    @property
    def saturates(self) -> bool:
        """Whether f16 and fp8 results that overflow become the largest finite number."""
        return bool(self >> 23 & 1)

    @property
    def indexed(self) -> int:
        """The operands that M0 offsets on gfx9, from the first source (1) to the destination (8)."""
        return self >> 32
