"""What the specs of the dense, paged and split-KV kernels have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from typing import Self

from ..compiler.dtypes import DType
from ..compiler.errors import LdsBudgetError
from ..hardware.arch import Arch
from . import tuning
from .spec import MatrixSpec
from .tiling import NoRoomError, Shape, Tiling, all_tilings, ranked

_DOUBT = 1.2


@dataclass(frozen=True)
class TiledSpec(MatrixSpec):
    dtype: DType  # of the queries
    head_dim: int  # the largest that it takes
    # Left out, it comes from the tuning table, or else from an estimate.
    tiling: Tiling | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def untiled_name(self) -> str: ...

    @property
    def name(self) -> str:
        return self.untiled_name + (f"_t{self.tiling}" if self.tiling else "")

    def check(self, arch: Arch) -> None:
        super().check(arch)
        if self.tiling and self.tiling not in self.tilings(arch):
            raise ValueError(f"{self.untiled_name} cannot be tiled as {self.tiling} on {arch}")

    def tilings(self, arch: Arch) -> list[Tiling]:
        """All that the spec allows."""
        return list(all_tilings(self.shape, self.as_arch(arch)))

    def candidates(self, arch: Arch, daring: bool = False) -> list[Tiling]:
        """Those that fit, the most promising first. If `daring`, every other one may be a little too large."""
        rank = partial(ranked, self.shape, self.as_arch(arch), self.tilings(arch))
        try:
            return list(dict.fromkeys(chain(*zip(rank(), rank(_DOUBT), strict=True)))) if daring else rank()
        except NoRoomError as error:
            raise NoRoomError(f"{self.name} does not fit: {error}") from None

    def fitting(self, arch: Arch, daring: bool = False) -> Iterator[Self]:
        """The spec with each of its candidates in turn, but for those that padding takes past the chip's LDS."""
        for tiling in self.candidates(arch, daring):
            spec = replace(self, tiling=tiling)
            try:
                spec.trace(arch)
            except LdsBudgetError:
                continue
            yield spec

    def tiling_on(self, arch: Arch) -> Tiling:
        return self.tiling or _default_tiling(self, arch)

    def waves(self, arch: Arch) -> int:
        return self.tiling_on(arch).waves

    def tuned_by_user(self, arch: Arch) -> Self:
        """With the tiling that `gfxforge tune` found on this machine, if it found another than the shipped one."""
        self.check(arch)
        table = tuning.users_table()
        tiling = table.get((arch.name, self.name)) or table.get((arch.family, self.name))
        return self if tiling is None or tiling == self.tiling_on(arch) else replace(self, tiling=tiling)


@cache
def _default_tiling(spec: TiledSpec, arch: Arch) -> Tiling:
    shipped = tuning.shipped_table()
    if tiling := shipped.get((arch.name, spec.name)) or shipped.get((arch.family, spec.name)):
        return tiling
    for tiled in spec.fitting(arch):
        return tiled.tiling_on(arch)
    raise NoRoomError(
        f"{spec.name} does not fit: with padding it needs more than {arch}'s {arch.lds_bytes} bytes of LDS"
    )
