"""A spec is what is compiled into an object. Everything else is an argument of the launch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from ..compiler.ir.dtypes import DType, address, bf16, e4m3, e4m3fnuz, e5m2, e5m2fnuz, f16
from ..compiler.targets.lookup import target_for
from ..compiler.tile.kernel import Kernel, Traced
from ..compiler.tile.records import kind_of
from ..hardware.arch import Arch, get_arch

if TYPE_CHECKING:
    from ..compiler.backend import Compiled

ATOMS = ("wmma", "mfma", "dot2", "fma", "mma")
HALVES = (f16, bf16)
FP8 = (e4m3, e5m2, e4m3fnuz, e5m2fnuz)
DTYPES = {dtype.name: dtype for dtype in HALVES + FP8}


@dataclass(frozen=True)
class Spec(ABC):
    @property
    @abstractmethod
    def name(self) -> str:
        """Also the kernel's symbol. `catalogue.spec_named` reads it back."""

    @property
    @abstractmethod
    def kernel(self) -> Kernel:
        """The source."""

    @property
    def requires(self) -> frozenset[str]:
        return frozenset()

    def waves(self, arch: Arch) -> int:
        return 1

    def as_arch(self, arch: Arch) -> Arch:
        """The architecture as this spec uses it."""
        return arch

    def compiled_as(self, arch: Arch) -> Arch:
        """The same, with the matrix instruction that was chosen for it."""
        return self.as_arch(arch)

    def constants(self, arch: Arch) -> dict[str, object]:
        """What its kernel is compiled with."""
        return {"spec": self}

    def parameters(self, arch: Arch) -> tuple[list[str], list[str]]:
        """The names of a launch's pointers, and of the values that follow them."""
        constants, pointers, values = self.constants(arch), [], []
        for name, kind in self.kernel.arguments.items():
            if kind is address:
                pointers.append(name)
            else:
                record = kind_of(constants.get(name, kind))
                pointers += record.pointers(name) if isinstance(record, type) else []
                values.append(name)
        return pointers, values

    def fields(self) -> dict[str, object]:
        """As JSON can hold them."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}

    def check(self, arch: Arch) -> None:
        """Refuses an architecture that cannot run it."""
        for capability in sorted(self.requires):
            arch.require(capability, self.name)

    def trace(self, arch: Arch | str) -> Traced:
        arch = get_arch(arch)
        self.check(arch)
        return self.kernel.trace(self.compiled_as(arch), waves=self.waves(arch), name=self.name, **self.constants(arch))

    def compile(self, arch: Arch | str) -> "Compiled":
        return self.trace(arch).compile()


@dataclass(frozen=True)
class MatrixSpec(Spec):
    """Of a kernel that multiplies tiles. A `dot2` or `fma` one leaves any matrix unit alone."""

    atom: str

    def __post_init__(self) -> None:
        require_one_of("atom", self.atom, ATOMS)

    @property
    def requires(self) -> frozenset[str]:
        return frozenset({self.atom})

    def as_arch(self, arch: Arch) -> Arch:
        return arch if self.atom == arch.atom else replace(arch, atom=self.atom, matrix=self.atom)


@dataclass(frozen=True)
class Launch:
    spec: Spec
    grid: tuple[int, int, int]
    block: tuple[int, int, int]

    @classmethod
    def of(cls, spec: Spec, arch: Arch, x: int, y: int = 1, z: int = 1) -> "Launch":
        return cls(spec, (x, y, z), (spec.waves(arch) * arch.wave_size, 1, 1))


@cache
def shared_bytes(spec: Spec, arch: Arch) -> int:
    """The dynamic LDS to launch with."""
    return spec.trace(arch).shared_bytes if target_for(arch).dynamic_lds else 0


def require_one_of(field: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"{field} must be one of {', '.join(map(str, allowed))}, not {value}")


def dtype_named(name: str) -> DType:
    """By our name or NumPy's, in any letter case."""
    known = {spelling: dtype for dtype in DTYPES.values() for spelling in (dtype.name, dtype.numpy)}
    if (dtype := known.get(name.strip().lower().replace("fp16", "f16"))) is None:
        raise ValueError(f"a type must be one of {', '.join(DTYPES)}, not {name!r}")
    return dtype


def storage_suffix(dtype: DType, cache: DType, out: DType, usual_out: DType) -> str:
    """Names the cache's and the output's types where they are not the usual ones."""
    return ("" if cache is dtype else f"_kv{cache}") + ("" if out is usual_out else f"_o{out}")


def _plain(value: object) -> object:
    return str(value) if isinstance(value, DType | tuple) or is_dataclass(value) else value
