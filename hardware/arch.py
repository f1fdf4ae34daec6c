"""GPU architectures, read from the table in `architectures.bzl`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Literal

from .literals import read_literals
from .products import arch_of_product

_TABLE = read_literals(Path(__file__).with_name("architectures.bzl"))

_NVIDIA_ONLY = {"mma": "NVIDIA's mma.sync", "warpgroup_mma": "NVIDIA's wgmma"}
CAPABILITIES: Mapping[str, str] = MappingProxyType(_TABLE["CAPABILITIES"] | _NVIDIA_ONLY)


class UnknownArchitectureError(ValueError):
    """A name that is not in the table. It is never treated as its nearest relative."""


class MissingCapabilityError(ValueError):
    """A kernel needs something that the architecture lacks."""


@dataclass(frozen=True)
class Arch:
    """One architecture. Rates are for one compute unit (CU) and one clock."""

    name: str
    family: str
    sample: str  # the architecture that stands for the family in tests
    isa: str  # the instruction set's generation: gfx9, gfx10, gfx11, gfx12, gfx12.5 or ptx
    wave_size: int
    atom: str  # the best kind of matrix instruction, as it appears in kernel names
    matrix: str  # which generation of that kind; the compiler's atoms are keyed by it
    capabilities: frozenset[str]
    lds_bytes: int  # for one workgroup
    lds_bytes_per_cu: int
    max_vgprs: int  # for one wave
    addressable_vgprs: int  # those that any vector instruction can name; the others are matrix accumulators
    vgpr_file: int  # registers a lane that the waves on one SIMD share
    vgpr_granule: int
    simds_per_cu: int
    max_waves_per_simd: int
    matrix_flops: int  # f16
    vector_lanes: int
    lds_bytes_per_clock: int
    matrix_overlaps_vector: bool
    card: str  # a typical card, which the next three fields describe
    cus: int
    clock_mhz: int
    bandwidth_gbs: int
    integrated: bool = False

    def __hash__(self) -> int:
        # Launch paths key their caches by architecture, and hashing every field would show there.
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    @property
    def object_format(self) -> Literal["hsaco", "ptx"]:
        """The kind of code that its devices load."""
        return "ptx" if self.isa == "ptx" else "hsaco"

    @property
    def is_amd(self) -> bool:
        """Kept for users' kernels, which were given it by `target()`. Ours ask for a capability."""
        return self.isa != "ptx"

    @property
    def has_wgp_mode(self) -> bool:
        """Whether a workgroup may span a pair of CUs."""
        return self.isa in ("gfx10", "gfx11", "gfx12")

    @property
    def has_matrix_unit(self) -> bool:
        """Without one, or with an atom that leaves it alone, the vector unit makes the products."""
        return self.atom not in ("dot2", "fma")

    def has(self, capability: str) -> bool:
        if capability not in CAPABILITIES:
            raise ValueError(f"unknown capability {capability!r}; the known ones are {', '.join(CAPABILITIES)}")
        return capability in self.capabilities

    def require(self, capability: str, needed_by: str) -> None:
        if not self.has(capability):
            raise MissingCapabilityError(f"{needed_by} needs {CAPABILITIES[capability]}, which {self.name} lacks")


def _from_table(name: str) -> Arch:
    row = _TABLE["ARCHITECTURES"][name]
    fields = _TABLE["FAMILIES"][row["family"]] | row
    return Arch(name=name, **fields | {"capabilities": frozenset(fields["capabilities"])})


ARCHITECTURES: Mapping[str, Arch] = MappingProxyType({name: _from_table(name) for name in _TABLE["ARCHITECTURES"]})

FAMILY_SAMPLES: tuple[Arch, ...] = tuple(arch for arch in ARCHITECTURES.values() if arch.name == arch.sample)


def bare_name(name: str) -> str:
    """`GFX90A:sramecc+:xnack-` becomes `gfx90a`."""
    return name.strip().partition(":")[0].lower()


def get_arch(name: str | Arch) -> Arch:
    """The AMD architecture of that name or of that card, in any letter case and with any feature suffixes."""
    if isinstance(name, Arch):
        return name
    try:
        return ARCHITECTURES.get(bare_name(name)) or ARCHITECTURES[arch_of_product(name) or ""]
    except KeyError:
        known = f"{', '.join(ARCHITECTURES)}. A card's name, such as 'RX 6600', will do too"
        raise UnknownArchitectureError(f"unknown architecture {name!r}; the known ones are {known}") from None


def nvidia_arch(major: int, minor: int, *, card: str = "NVIDIA H100", cus: int = 132) -> Arch:
    """An NVIDIA GPU, on which the same kernel sources are proved. The rates are an H100's."""
    name = f"sm_{major}{minor}"
    return Arch(
        name=name,
        family="nvidia",
        sample=name,
        isa="ptx",
        wave_size=32,
        atom="mma",
        matrix="mma_sync",
        capabilities=frozenset({"async_lds", "bf16", "bf16_convert", "mma", "transposed_lds"} if major >= 8 else ())
        | frozenset({"fp8_ocp"} if (major, minor) >= (8, 9) else ())
        | frozenset({"warpgroup_mma"} if (major, minor) == (9, 0) else ()),
        lds_bytes={(8, 0): 166912, (9, 0): 232448}.get((major, minor), 101376),  # for a block that asks for it
        lds_bytes_per_cu=233472,
        max_vgprs=255,
        addressable_vgprs=255,
        vgpr_file=512,
        vgpr_granule=8,
        simds_per_cu=4,
        max_waves_per_simd=16,
        matrix_flops=4096,
        vector_lanes=128,
        lds_bytes_per_clock=128,
        matrix_overlaps_vector=True,
        card=card,
        cus=cus,
        clock_mhz=1980,
        bandwidth_gbs=3350,
    )
