"""The dimensions of a language model that its memory depends on."""

import math
import re
from dataclasses import dataclass, replace
from decimal import Decimal

MAX_PARAMS = 10**14

Linears = list[tuple[int, int]]  # the inputs and outputs of each linear module in a layer


@dataclass(frozen=True)
class Block:
    """How a family of models builds one layer. The defaults are Llama's."""

    gated_mlp: bool = True
    mlp_saved: int = 3  # tensors of the MLP's width that its activation keeps for the backward pass
    fused_qkv: bool = False
    fused_gate: bool = False
    norms: int = 2
    qk_norm: bool = False


@dataclass(frozen=True)
class ModelShape:
    name: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    intermediate: int  # of the dense or shared MLP; 0 when a layer has only routed experts
    vocab: int
    tied_embeddings: bool
    block: Block = Block()
    softcapped_logits: bool = False
    attention_dropout: bool = False
    sliding_window: int = 0
    max_positions: int = 0  # 0 when unknown
    experts: int = 0
    experts_per_token: int = 0
    expert_intermediate: int = 0
    other_params: int = 0  # whatever the dimensions above leave out, such as a vision tower
    assumptions: tuple[str, ...] = ()

    @property
    def q_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def attention_linears(self) -> Linears:
        qkv = [self.q_width, self.kv_width, self.kv_width]
        widths = [sum(qkv)] if self.block.fused_qkv else qkv
        return [*((self.hidden, width) for width in widths), (self.q_width, self.hidden)]

    @property
    def mlp_linears(self) -> Linears:
        """Routed experts apart."""
        ups = [self.intermediate] * (1 + self.block.gated_mlp)
        widths = [sum(ups)] if self.block.fused_gate else ups
        return [*((self.hidden, width) for width in widths), (self.intermediate, self.hidden)]

    @property
    def adapted_linears(self) -> Linears:
        """PEFT can adapt experts only without dropout, DoRA or quantisation, so a plan leaves them frozen."""
        return self.attention_linears + ([] if self.experts else self.mlp_linears)

    @property
    def linear_params(self) -> int:
        return self.layers * sum(inputs * outputs for inputs, outputs in self.attention_linears + self.mlp_linears)

    @property
    def params(self) -> int:
        embeddings = self.vocab * self.hidden * (1 if self.tied_embeddings else 2)
        experts = self.layers * self.experts * self.hidden * (3 * self.expert_intermediate + 1)
        return embeddings + self.linear_params + experts + self.other_params

    def with_params(self, params: int) -> "ModelShape":
        return replace(self, other_params=self.other_params + params - self.params)


# Stand-ins for a model of which only the size is known. Qwen's large vocabulary errs on the safe side.
TYPICAL_SHAPES = (
    ModelShape("SmolLM2-135M", 30, 576, 9, 3, 64, 1536, 49152, True),
    ModelShape("Qwen2.5-0.5B", 24, 896, 14, 2, 64, 4864, 151936, True),
    ModelShape("Qwen2.5-1.5B", 28, 1536, 12, 2, 128, 8960, 151936, True),
    ModelShape("Qwen2.5-3B", 36, 2048, 16, 2, 128, 11008, 151936, True),
    ModelShape("Qwen2.5-7B", 28, 3584, 28, 4, 128, 18944, 152064, False),
    ModelShape("Qwen2.5-14B", 48, 5120, 40, 8, 128, 13824, 152064, False),
    ModelShape("Qwen2.5-32B", 64, 5120, 40, 8, 128, 27648, 152064, False),
    ModelShape("Qwen2.5-72B", 80, 8192, 64, 8, 128, 29568, 152064, False),
)


def typical_shape(params: int) -> ModelShape:
    """The nearest well-known shape, with as many layers as bring it to `params`."""
    nearest = min(TYPICAL_SHAPES, key=lambda shape: abs(math.log(shape.params / params)))
    more_layers = round((params - nearest.params) * nearest.layers / nearest.linear_params)
    return replace(
        nearest,
        name=f"a {format_params(params)} model",
        layers=max(1, nearest.layers + more_layers),
        assumptions=(
            f"only the size is known, so the widths and the vocabulary ({nearest.vocab:,}) are {nearest.name}'s; "
            "the model's config.json gives a closer estimate",
        ),
    ).with_params(params)


_SUFFIXES = {"": 0, "k": 3, "m": 6, "b": 9, "t": 12}
_COUNT = re.compile(
    r"(?P<digits>\d{1,3}(?P<separator>[,_\s])\d{3}(?:(?P=separator)\d{3})*(?!\s*[kmbt])|\d*\.?\d+(?:e\+?\d{1,2})?)"
    r"\s*(?P<suffix>[kmbt]?)"
)


def parse_params(text: str) -> int:
    """Reads `1.5B`, `1.5e9` and `1,500,000,000`. `1,5B` and `1,500B` are refused: their comma could be a point."""
    if match := _COUNT.fullmatch(text.strip().lower()):
        count = Decimal(re.sub(r"[,_\s]", "", match["digits"])).scaleb(_SUFFIXES[match["suffix"]])
        if 1000 <= count <= MAX_PARAMS and count == int(count):
            return int(count)
    raise ValueError(
        f"{text!r} is not a number of parameters from 1K to {format_params(MAX_PARAMS)}; "
        "write it like 135M, 1.5B, 1.5e9 or 1,500,000,000"
    )


def format_params(params: int) -> str:
    suffix, exponent = next(item for item in reversed(_SUFFIXES.items()) if params >= 10 ** item[1])
    return f"{float(f'{params / 10**exponent:.3g}'):g}{suffix.upper()}"
