"""Whose objects a GPU gets when HSA_OVERRIDE_GFX_VERSION makes HIP report another chip. Doctor and runtime agree here.

ROCr and HIP compare only the ELF header's flags with the reported name. So the real chip's own code loads if it bears
that name, and it runs as long as the runtime, which goes by the name, sets up queues and scratch as the chip needs.
"""

from ..arch import ARCHITECTURES, Arch

# In LLVM's AMDGPU.td, these chips have all the features of the first, and the same errata.
_RUNS_CODE_OF = {
    chip: first
    for first, *others in (
        ("gfx900", "gfx902", "gfx909", "gfx90c"),
        ("gfx1010", "gfx1013"),
        ("gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"),
    )
    for chip in (first, *others)
}


class OverrideError(ValueError):
    """No object is safe on that chip under that name."""


def stand_in(chip: str | None) -> str | None:
    """For a chip that the table lacks, a known one whose code is right for it."""
    return None if chip in ARCHITECTURES else _RUNS_CODE_OF.get(chip or "")


def arch_to_load(chip: str | None, reported: str) -> Arch:
    """The reported architecture if its code is right for the chip. Otherwise the chip's own, to be relabelled."""
    if chip is None:
        raise OverrideError(f"the chip behind the name {reported} cannot be found out")
    if reported not in ARCHITECTURES:
        raise OverrideError(f"{reported} is an unknown architecture")
    named = ARCHITECTURES[reported]
    if _RUNS_CODE_OF.get(chip, chip) == _RUNS_CODE_OF.get(reported, reported):
        return named
    real = ARCHITECTURES.get(stand_in(chip) or chip)
    if real is None:
        raise OverrideError(f"{chip} is an unknown chip, for which {reported} code may not be safe")
    # ROCr has a trap handler and a layout of scratch for each generation, and for several of the CDNA families.
    if real.isa != named.isa or (real.family != named.family and (real.has("mfma") or named.has("mfma"))):
        raise OverrideError(f"ROCm would drive a {real.family} chip as {named.family}")
    return real
