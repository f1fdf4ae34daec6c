"""The work that every benchmark measures."""

from dataclasses import dataclass, replace
from itertools import product

from ..compiler.ir.dtypes import DType, bf16, f16
from ..hardware.arch import Arch
from ..kernels.catalogue import released_fp8

ARCHITECTURES = ("gfx1030", "gfx1100", "gfx1201", "gfx942", "gfx950", "gfx1250")
_SHORTEST = 256  # tokens, of a case that is scaled down


def half_for(arch: Arch) -> DType:
    """The 16-bit type that a model would use on it."""
    return bf16 if arch.has("bf16") else f16


@dataclass(frozen=True)
class Prefill:
    head_dim: int
    causal: bool
    heads: int = 32
    length: int = 4096
    dtype: DType | None = None  # by default, `half_for` the architecture

    def __str__(self) -> str:
        return f"prefill d{self.head_dim}{' causal' if self.causal else ''}{f' {self.dtype}' if self.dtype else ''}"

    @property
    def flops(self) -> int:
        scores = self.length * (self.length + 1) // 2 if self.causal else self.length**2
        return 4 * self.heads * scores * self.head_dim

    @property
    def unique_bytes(self) -> int:
        return 4 * self.heads * self.length * self.head_dim * 2


@dataclass(frozen=True)
class Decoding:
    """One step of Qwen3-30B-A3B, by default."""

    batch: int
    fp8: bool
    heads: int = 32
    kv_heads: int = 4
    head_dim: int = 128
    length: int = 4096
    page_size: int = 16
    latent: int = 0  # how many of K's first columns are V, as in MLA

    def __str__(self) -> str:
        return f"decode {f'mla h{self.heads} ' if self.latent else ''}b{self.batch} {'fp8' if self.fp8 else 'bf16'}"

    @property
    def head_dim_v(self) -> int:
        return self.latent or self.head_dim

    def cache(self, arch: Arch) -> DType:
        return released_fp8(arch) if self.fp8 else bf16

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.heads * self.length * (self.head_dim + self.head_dim_v)

    @property
    def unique_bytes(self) -> int:
        key = self.head_dim * (1 if self.latent else 2) * (1 if self.fp8 else 2)
        return self.batch * (self.kv_heads * self.length * key + self.heads * (self.head_dim + self.head_dim_v) * 2)


@dataclass(frozen=True)
class Training:
    head_dim: int
    causal: bool
    length: int
    dtype: DType
    batch: int
    heads: int
    kv_heads: int

    def __str__(self) -> str:
        return f"backward d{self.head_dim}{' causal' if self.causal else ''} {self.length} {self.dtype}"

    @property
    def flops(self) -> int:
        """Of the backward pass, by the usual count of five matrix products. Our two kernels make seven."""
        return Prefill(self.head_dim, self.causal, self.batch * self.heads, self.length).flops * 5 // 2

    @property
    def unique_bytes(self) -> int:
        """Q, K, V, the output and their gradients."""
        return 4 * self.batch * (self.heads + self.kv_heads) * self.length * self.head_dim * self.dtype.size


# Each has 16k tokens and a hidden size of 2048.
TRAININGS = tuple(
    Training(head_dim, causal, length, dtype, 16384 // length, 2048 // head_dim, 2048 // head_dim)
    for head_dim, causal, length, dtype in product((64, 128), (False, True), (1024, 4096, 16384), (f16, bf16))
)
# With one head, the forward pass may split its keys, and so needs a workspace.
LONG_TRAININGS = tuple(
    Training(head_dim, True, 32768, f16, 1, *heads) for head_dim, *heads in ((128, 32, 32), (128, 32, 8), (64, 1, 1))
)
PREFILLS = tuple(Prefill(head_dim, causal) for head_dim in (64, 128) for causal in (False, True))
DECODE_BATCHES = (2, 64)
DECODINGS = tuple(Decoding(batch, fp8) for batch in DECODE_BATCHES for fp8 in (False, True))
CASES: tuple[Prefill | Decoding, ...] = (*PREFILLS, *DECODINGS)
# DeepSeek-V3's heads on one of eight GPUs, and on one alone.
LATENT_DECODINGS = tuple(Decoding(64, False, heads, 1, 576, latent=512) for heads in (16, 128))

Case = Prefill | Decoding | Training


def simulated_cases(arch: Arch) -> list[Case]:
    """The further head sizes are those of Stable Diffusion 1.5, SigLIP, Phi-3, Gemma and the VAEs."""
    prefills = [*PREFILLS, *(Prefill(head_dim, False) for head_dim in (40, 72, 96, 256, 512))]
    prefills += [] if arch.has("bf16") else [Prefill(head_dim, False, dtype=bf16) for head_dim in (64, 128)]
    return [*prefills, *_trainings(arch), *DECODINGS, *LATENT_DECODINGS]


def reported_cases(arch: Arch) -> dict[str, Case]:
    """Those of an owner's report, by name."""
    cases: list[Case] = [*CASES, *_trainings(arch)]
    return {str(case): case for case in cases}


def _trainings(arch: Arch) -> list[Training]:
    return [Training(128, causal, 4096, half_for(arch), 1, 32, 32) for causal in (False, True)]


def scaled_down(case: Case) -> list[Case]:
    """Smaller sizes of a case, the smallest first and the case itself last. Heads or sequences go before tokens."""
    if isinstance(case, Decoding) and case.batch > 1:
        smaller: Case = replace(case, batch=case.batch // 2)
    elif isinstance(case, Prefill) and case.heads > 1:
        smaller = replace(case, heads=case.heads // 2)
    elif isinstance(case, Training) and case.kv_heads > 1:
        smaller = replace(case, heads=case.heads // 2, kv_heads=case.kv_heads // 2)
    elif case.length > _SHORTEST:
        smaller = replace(case, length=case.length // 2)
    else:
        return [case]
    return [*scaled_down(smaller), case]
