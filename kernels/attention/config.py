"""What is compiled into an attention kernel."""

from dataclasses import dataclass, replace
from hashlib import sha256
from typing import NamedTuple

from ...compiler.language import DType, Record, bf16, f16, multiplies, target
from ...compiler.targets.atoms import atom_for
from ...hardware.arch import Arch
from .functions import Function, with_captured
from .tiling import Shape, Tiling, reads_ahead


class Parts(NamedTuple):
    """Independent choices. Windows, soft caps, ALiBi, sinks and splits are arguments of every configuration."""

    packed: bool = False  # the sequences' queries lie end to end, not in a padded batch
    paged: bool = False  # K and V lie in pages, not in one run for each sequence
    vllm: bool = False  # scores as vLLM defines them: signed or square-root ALiBi, `qq_bias`, `output_scale`
    masked: bool = True  # it takes a mask tensor, and skips the blocks that a mask hides
    training: bool = False  # it takes dropout, and finds sequences in a padded or a packed batch as the launch says
    cells: tuple[int, int] | None = None  # the queries and keys of a block mask's blocks
    mask_mod: Function | None = None
    score_mod: Function | None = None

    @property
    def is_server(self) -> bool:
        """Whether it has the interface of `unified_attention`."""
        return self.packed and self.paged and self.vllm

    @property
    def built_in(self) -> "Parts":
        """Without what a user brings."""
        return self._replace(cells=None, mask_mod=None, score_mod=None)

    @property
    def suffix(self) -> str:
        """Names what a user brings."""
        return "" if self == self.built_in else f"_f{sha256(repr(self).encode()).hexdigest()[:12]}"

    def extended(self, record: type[Record]) -> type[Record]:
        """A kernel's arguments, with the values that the functions capture."""
        return with_captured(record, self.score_mod, self.mask_mod)


DENSE = Parts()
TRAINING = Parts(training=True)
SERVER = Parts(packed=True, paged=True, vllm=True, masked=False)


def tries_f16(shape: Shape, parts: Parts, arch: Arch) -> bool:
    """Whether it multiplies bf16 as f16 where the values allow. A user's function could magnify any error."""
    is_usual = not (shape.decode or shape.narrow or shape.latent or parts.score_mod)
    is_slower = atom_for(arch, bf16).widened and not atom_for(arch, f16).widened
    return bool(is_slower) and not arch.has("bf16") and shape.stored is bf16 and is_usual


@dataclass(frozen=True)
class Config:
    """A spec on one architecture."""

    dtype: DType  # of the queries
    out: DType
    shape: Shape
    tiling: Tiling
    parts: Parts

    @property
    def half(self) -> DType:
        return self.shape.half

    @property
    def factor(self) -> DType:
        """What Q and K are multiplied in. Products of fp8 are exact either way, while P needs 16 bits."""
        is_fp8 = self.dtype.is_fp8 and self.shape.stored is self.dtype and self.aligned
        depth = self.shape.head_dim // (self.tiling.column_waves if self.tiling.shared_depth else 1)
        return self.dtype if is_fp8 and multiplies(self.dtype, depth) else self.half

    @property
    def tries_f16(self) -> bool:
        return tries_f16(self.shape, self.parts, target())

    @property
    def aligned(self) -> bool:
        return not self.shape.narrow

    @property
    def ahead(self) -> int | None:
        return reads_ahead(self.shape, self.tiling, target())

    def constants(self, record: type[Record], arch: Arch) -> dict[str, object]:
        """What a kernel that takes those arguments is compiled with."""
        score_mod, mask_mod = (each and each.checked(arch) for each in (self.parts.score_mod, self.parts.mask_mod))
        parts = self.parts._replace(score_mod=score_mod, mask_mod=mask_mod)
        return {"args": parts.extended(record), "cfg": replace(self, parts=parts)}
