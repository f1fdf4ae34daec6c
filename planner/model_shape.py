"""What the memory of a fine-tune depends on, in a model."""

from collections import Counter
from dataclasses import dataclass, replace

Linears = tuple[tuple[int, int], ...]  # the inputs and outputs of each linear module

ATTENTION_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj")


class UnknownModelError(ValueError):
    """This method cannot count the model, but another one may."""


@dataclass(frozen=True)
class Layer:
    """The widths of one layer."""

    heads: int  # 0 in a model with no attention
    kv_heads: int
    head_dim: int
    attention_adapted: Linears  # the modules that get an adapter
    mlp_adapted: Linears
    mlp_saved: int  # elements for each token that the MLP and its experts keep for the backward pass
    norms: int
    qk_norm: bool

    @property
    def q_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim


@dataclass(frozen=True)
class ModelShape:
    name: str
    params: int  # a tied weight counts once
    quantisable_params: int  # those that QLoRA keeps in four bits
    hidden: int
    vocab: int
    layers: int
    layer: Layer  # the commonest, where they differ
    adapted: Counter[tuple[int, int]]  # the linear modules of the whole model that get an adapter
    target_modules: tuple[str, ...]  # their names; none stands for all but the head
    softcapped_logits: bool
    attention_dropout: bool
    sliding_window: int  # 0 for none
    max_positions: int  # 0 when unknown
    has_flash_attention: bool  # in Transformers
    has_sdpa: bool
    takes_gfxforge: bool  # whether its attention would run on our kernels
    has_loss_function: bool = True  # whether its loss can be replaced
    loader: str = "AutoModelForCausalLM"
    assumptions: tuple[str, ...] = ()

    def assuming(self, *assumptions: str) -> "ModelShape":
        return replace(self, assumptions=self.assumptions + assumptions)


def saved_by_mlp(linears: Linears, hidden: int, activation: object) -> int:
    """A plain MLP keeps its activation's input. A gated one keeps that and both factors of its product."""
    up = sum(outputs for inputs, outputs in linears if inputs == hidden)
    down = sum(inputs for inputs, outputs in linears if outputs == hidden)
    # GPT-2's GELU is written out in elementary operations, some of which autocast runs in float32.
    return max(2 * up - down, up) + (6 * down if activation == "gelu_new" else 0)


def saved_by_expert(params: int, hidden: int) -> int:
    """An expert of this size keeps, for each token that visits it, a row for each of its matrices, and its output."""
    return params // hidden + hidden
