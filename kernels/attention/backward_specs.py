"""The configurations of the backward kernels, and their names."""

from dataclasses import dataclass, replace
from typing import ClassVar

from ...compiler.language import DType, Kernel
from ...hardware.arch import Arch
from ..spec import HALVES, MatrixSpec, Spec, require_one_of
from .arguments import BackwardArgs, TableGradientArgs
from .backward import attention_dkv, attention_dq
from .config import TRAINING, Config, Parts
from .specs import COARSE_BUCKETS
from .table_gradients import SINK_WAVES, mask_gradient, sinks_gradient
from .tiled import TiledSpec
from .tiling import SLICE, Shape, Tiling, backward_tilings

BACKWARD_HEAD_DIMS = tuple(size for size, _ in COARSE_BUCKETS)


@dataclass(frozen=True)
class Backward(TiledSpec):
    """`head_dim` bounds V's head size too."""

    parts: Parts = TRAINING
    narrow: bool = False

    stem: ClassVar[str]
    gradients: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of("dtype", self.dtype, HALVES)
        require_one_of("head_dim", self.head_dim, BACKWARD_HEAD_DIMS)
        require_one_of("parts", self.parts.built_in, (TRAINING,))

    @property
    def untiled_name(self) -> str:
        narrow = "_narrow" if self.narrow else ""
        return f"{self.stem}_{self.atom}_{self.dtype}_d{self.head_dim}{narrow}{self.parts.suffix}"

    @property
    def shape(self) -> Shape:
        return Shape(self.head_dim, self.head_dim, self.dtype, self.dtype, narrow=self.narrow, gradients=self.gradients)

    @property
    def tuned_as(self) -> "Backward":
        return replace(self, parts=TRAINING)

    def constants(self, arch: Arch) -> dict[str, object]:
        return Config(self.dtype, self.dtype, self.shape, self.tiling_on(arch), self.parts).constants(
            BackwardArgs, arch
        )

    def tilings(self, arch: Arch) -> list[Tiling]:
        return list(backward_tilings(self.shape, self.as_arch(arch)))


@dataclass(frozen=True)
class QueryGradient(Backward):
    stem = "dq"
    gradients = 1

    @property
    def kernel(self) -> Kernel:
        return attention_dq


@dataclass(frozen=True)
class KeyGradients(Backward):
    """Its tiling is transposed: `rows` are the keys that a wave holds, and `keys` the query rows of a block."""

    stem = "dkv"
    gradients = 2

    @property
    def kernel(self) -> Kernel:
        return attention_dkv


@dataclass(frozen=True)
class MaskGradient(MatrixSpec):
    """It takes any head size."""

    dtype: DType
    parts: Parts = TRAINING
    narrow: bool = False

    tiling: ClassVar[Tiling] = Tiling(16, 32, row_waves=4, sliced=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of("dtype", self.dtype, HALVES)

    @property
    def name(self) -> str:
        return f"dmask_{self.atom}_{self.dtype}{'_narrow' if self.narrow else ''}{self.parts.suffix}"

    @property
    def kernel(self) -> Kernel:
        return mask_gradient

    def waves(self, arch: Arch) -> int:
        return self.tiling.waves

    def constants(self, arch: Arch) -> dict[str, object]:
        shape = Shape(SLICE, SLICE, self.dtype, self.dtype, narrow=self.narrow)
        return Config(self.dtype, self.dtype, shape, self.tiling, self.parts).constants(TableGradientArgs, arch)


@dataclass(frozen=True)
class SinksGradient(Spec):
    @property
    def name(self) -> str:
        return "dsinks"

    @property
    def kernel(self) -> Kernel:
        return sinks_gradient

    def waves(self, arch: Arch) -> int:
        return SINK_WAVES

    def constants(self, arch: Arch) -> dict[str, object]:
        return {}
