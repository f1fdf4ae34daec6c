"""The ways in which a fine-tune can run on a machine."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..hardware.arch import ARCHITECTURES
from ..hardware.detect.capabilities import EXPERIMENTAL_SDPA, Backend, Capabilities
from .memory import Attention, MemoryEstimate, Step, estimate_memory
from .model_shape import ModelShape
from .plan import GFXFORGE
from .training_config import TrainingConfig

# The estimate counts tensors. The rest of the free memory is for its error and for the allocator's fragmentation.
USABLE_FRACTION = 0.85
_WIDEST_HEAD = 512  # of our kernels
_KERNELS: dict[str, Attention] = {GFXFORGE: "gfxforge", "sdpa": "fused"}


@dataclass(frozen=True)
class Job:
    """A model on a machine, with the choices that do not depend on memory. Each comes with its reason."""

    config: TrainingConfig
    caps: Capabilities
    model: ModelShape
    seq_len: int

    @property
    def precision(self) -> tuple[str, str]:
        caps = self.caps
        if caps.backend in (Backend.MPS, Backend.CPU):
            return "fp32", f"mixed precision is not dependable for training on {caps.backend.label}"
        if caps.supports_bf16:
            return "bf16", f"{caps.chip} runs bf16 at full rate, and bf16 needs no loss scaling"
        if caps.backend is Backend.CUDA:
            return "fp16", f"bf16 needs SM 8.0, and this is {caps.chip}"
        if caps.rocm_arch not in ARCHITECTURES:
            return "fp16", f"{caps.chip} is an unknown chip, so bf16 is not assumed"
        return "fp16", f"{caps.chip} has no full-rate bf16"

    @property
    def attention(self) -> tuple[str, str]:
        """Transformers' own choice, unless that stores the score matrix and our kernels can replace it."""
        name, reason = self._built_in_attention
        if (stored := self._why_built_in_stores_scores) is None:
            return name, reason
        if not self._runs_gfxforge:
            return name, f"{reason}; {stored}"
        return GFXFORGE, f"{stored}; gfxforge's fused kernels do not"

    @property
    def _runs_gfxforge(self) -> bool:
        has_kernels = self.caps.rocm_arch in ARCHITECTURES or (self.caps.sm or (0, 0)) >= (8, 0)
        return has_kernels and self.model.takes_gfxforge and self.model.layer.head_dim <= _WIDEST_HEAD

    @property
    def _built_in_attention(self) -> tuple[str, str]:
        caps = self.caps
        if caps.backend is Backend.CPU:
            return "eager", "the plain implementation is the dependable one on a CPU"
        if not caps.supports_bf16:
            reason = "flash_attention_2 needs a GPU with bf16"
        elif not caps.has_flash_attention:
            reason = "flash_attn cannot be imported"
        elif not self.model.has_flash_attention:
            reason = "Transformers has no flash_attention_2 for this model"
        else:
            return "flash_attention_2", f"flash_attn imports and {caps.chip} has bf16"
        if not self.model.has_sdpa:
            return "eager", f"{reason}, and Transformers has no sdpa for this model"
        return "sdpa", reason

    @property
    def _why_built_in_stores_scores(self) -> str | None:
        caps = self.caps
        if self._built_in_attention[0] == "flash_attention_2" or not self.model.layer.heads:
            return None
        if self._built_in_attention[0] == "eager":
            return "eager attention stores the score matrix"
        if not caps.has_fused_sdpa:
            if caps.backend is Backend.ROCM and caps.supports_bf16:
                return f"SDPA may store the score matrix on {caps.chip} unless {EXPERIMENTAL_SDPA}=1"
            return f"SDPA has no fused kernel for training on {caps.chip}, so it stores the score matrix"
        if not caps.supports_bf16 and self.model.layer.kv_heads != self.model.layer.heads:
            return f"SDPA's fused kernel on {caps.chip} takes no grouped heads, so it stores the score matrix"
        return None

    @property
    def budget(self) -> int | None:
        free = self.caps.free_memory_bytes
        return None if free is None else int(free * USABLE_FRACTION)

    def step(self, micro_batch: int, checkpointing: bool, chunked_loss: bool = False) -> Step:
        name = self.attention[0]
        kernel = "math" if name != GFXFORGE and self._why_built_in_stores_scores else _KERNELS.get(name, "flash")
        return Step(self.precision[0], kernel, self.seq_len, micro_batch, checkpointing, chunked_loss)

    @property
    def leanest_step(self) -> Step:
        can_chunk = self.model.has_loss_function and self.precision[0] != "fp32"
        steps = (self.step(1, checkpointing=True, chunked_loss=chunked) for chunked in (False, can_chunk))
        return min(steps, key=lambda step: self.memory(step).peak)

    def steps(self) -> Iterator[Step]:
        """Fastest first. Checkpointing repeats the forward pass, which costs more than a small micro-batch does.

        The chunked loss comes last, since it replaces a part of the model.
        """
        if self.budget is None:
            yield self.step(1, checkpointing=True)
            return
        batch = self.config.batch_size
        divisors = [size for size in range(batch, 0, -1) if batch % size == 0]
        for checkpointing in (False, True):
            yield from (self.step(size, checkpointing) for size in divisors)
        if self.leanest_step.chunked_loss:
            yield from (self.step(size, checkpointing=True, chunked_loss=True) for size in divisors)

    def memory(self, step: Step) -> MemoryEstimate:
        return estimate_memory(self.model, self.config, step)

    def fits(self, step: Step | None = None) -> bool:
        return self.budget is None or self.memory(step or self.leanest_step).peak <= self.budget
