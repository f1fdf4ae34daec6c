"""The peak memory of a training step with Transformers and PEFT, counted tensor by tensor."""

from dataclasses import astuple, dataclass, replace
from typing import Literal

from .model_shape import Linears, ModelShape
from .training_config import TrainingConfig

FLOAT32 = 4
NF4 = 0.5 + 1 / 64 + 4 / (64 * 256)  # four bits, a byte of scale for every 64, and the scales' own scales
ADAPTER_COPIES = 4  # float32 weights, gradients and AdamW's two moments
BLAS_WORKSPACE = 64 * 2**20
ROW_STATISTICS = 12  # bytes for each query and head: the only workspace of gfxforge's backward
LOSS_ROWS = 256  # that the chunked loss takes at once

# flash_attn; our kernels; a fused kernel of SDPA; or elementary operations, which store the score matrix in float32.
Attention = Literal["flash", "gfxforge", "fused", "math"]


@dataclass(frozen=True)
class Step:
    """How one forward and backward pass is run."""

    precision: str
    attention: Attention
    seq_len: int
    micro_batch: int
    checkpointing: bool
    chunked_loss: bool = False

    @property
    def tokens(self) -> int:
        return self.micro_batch * self.seq_len

    @property
    def element(self) -> int:
        """Bytes in a weight or an activation."""
        return FLOAT32 if self.precision == "fp32" else 2


@dataclass(frozen=True)
class MemoryEstimate:
    """Bytes held at the moment of the peak."""

    weights: int
    adapter: int  # with its gradients and the optimiser's state
    activations: int
    scores: int
    logits: int
    workspace: int

    @property
    def peak(self) -> int:
        return sum(astuple(self))

    def parts(self) -> dict[str, int]:
        """The fields, under the names that a user reads."""
        names = ("weights", "adapter and optimiser", "activations", "attention scores", "logits", "workspace")
        return dict(zip(names, astuple(self), strict=True))


def estimate_memory(model: ModelShape, config: TrainingConfig, step: Step) -> MemoryEstimate:
    """The largest of three moments early in the backward pass: the loss, then the last layer's MLP and its softmax."""
    attention, mlp = _saved_by_attention(model, config, step), _saved_by_mlp(model, config, step)
    score_matrix = step.tokens * model.layer.heads * step.seq_len if step.attention == "math" else 0
    scores = score_matrix * (FLOAT32 + model.attention_dropout * (FLOAT32 + 1))
    adapter_params = sum(count * _adapter_params(config, (linear,)) for linear, count in model.adapted.items())
    whole_layers = 0 if step.checkpointing else model.layers
    layer_inputs = (model.layers - whole_layers) * step.tokens * model.hidden * step.element
    statistics = ROW_STATISTICS * step.tokens * model.layer.heads if step.attention == "gfxforge" else 0

    def holding(layers: int) -> MemoryEstimate:
        return MemoryEstimate(
            weights=_weights(model, config, step),
            adapter=ADAPTER_COPIES * FLOAT32 * adapter_params,
            activations=layer_inputs + layers * (attention + mlp),
            scores=layers * scores,
            logits=0,
            workspace=BLAS_WORKSPACE,
        )

    at_loss, in_layer = holding(whole_layers), holding(max(whole_layers, 1))
    moments = (
        replace(
            at_loss,
            activations=at_loss.activations + step.tokens * model.hidden * FLOAT32,
            logits=_logits(model, step),
        ),
        replace(in_layer, workspace=BLAS_WORKSPACE + _linear_workspace(model, config, step)),
        # The gradients of softmax's input and output, and their product.
        replace(
            in_layer,
            activations=in_layer.activations - mlp,
            scores=in_layer.scores + 3 * FLOAT32 * score_matrix,
            workspace=BLAS_WORKSPACE + statistics,
        ),
    )
    return max(moments, key=lambda moment: moment.peak)


def _logits(model: ModelShape, step: Step) -> int:
    loss = 3 * FLOAT32  # log-probabilities, their gradient and the logits' gradient
    if step.chunked_loss:
        # The logits beside Accelerate's float32 copy of them; later, beside one chunk's loss and the rest's gradient.
        copied = step.tokens * (step.element + FLOAT32)
        column = max(copied, step.tokens * 2 * step.element + min(step.tokens, LOSS_ROWS) * (loss - step.element))
    else:
        column = step.tokens * loss
    return model.vocab * (column + step.tokens * step.element * model.softcapped_logits)  # the soft cap keeps its tanh


def _weights(model: ModelShape, config: TrainingConfig, step: Step) -> int:
    quantised = min(model.quantisable_params, model.params) if config.adapter == "qlora" else 0
    return round(quantised * NF4) + (model.params - quantised) * step.element


def _adapter_params(config: TrainingConfig, linears: Linears) -> int:
    magnitudes = config.adapter == "dora"
    return sum(config.lora_r * (inputs + outputs) + magnitudes * outputs for inputs, outputs in linears)


def _saved_by_attention(model: ModelShape, config: TrainingConfig, step: Step) -> int:
    """What autograd keeps of the first half of a layer, the score matrix apart."""
    layer = model.layer
    norms = layer.norms // 2 * model.hidden + layer.qk_norm * (layer.q_width + layer.kv_width)
    if step.attention == "math":
        operands = 3 * FLOAT32 * layer.q_width  # Q, and K and V repeated for every head
    elif step.attention == "fused" and 0 < model.sliding_window <= step.seq_len:
        operands = step.element * (4 * layer.q_width + step.seq_len)  # a window becomes a mask, which repeats K and V
    else:
        operands = 2 * step.element * (layer.q_width + layer.kv_width)  # Q, K, V and the output
    if step.attention == "gfxforge":
        operands += FLOAT32 * layer.heads  # the LSE
    return step.tokens * (FLOAT32 * norms + operands) + _saved_by_adapters(config, step, layer.attention_adapted)


def _saved_by_mlp(model: ModelShape, config: TrainingConfig, step: Step) -> int:
    norms = (model.layer.norms + 1) // 2 * model.hidden
    adapters = _saved_by_adapters(config, step, model.layer.mlp_adapted)
    return step.tokens * (FLOAT32 * norms + step.element * model.layer.mlp_saved) + adapters


def _saved_by_adapters(config: TrainingConfig, step: Step, linears: Linears) -> int:
    """Each keeps a copy of its input, dropout's mask, the low-rank product, and autocast's copy of its weights."""
    dropout = config.lora_dropout > 0
    per_token = sum((step.element + dropout) * inputs + step.element * config.lora_r for inputs, _ in linears)
    copied = _adapter_params(config, linears)
    if config.adapter == "dora":
        per_token += 2 * step.element * sum(outputs for _, outputs in linears)
        # With dropout, DoRA runs the base layer again.
        copied += dropout * sum(inputs * outputs for inputs, outputs in linears)
    return step.tokens * per_token + (step.element * copied if step.element < FLOAT32 else 0)


def _linear_workspace(model: ModelShape, config: TrainingConfig, step: Step) -> int:
    """Temporaries around the widest linear module."""
    adapted = model.layer.attention_adapted + model.layer.mlp_adapted
    inputs, outputs = max(adapted, key=lambda module: (module[0] * module[1], module[0]), default=(0, 0))
    temporaries = 3 * FLOAT32 * step.tokens * max(inputs, outputs)
    if config.adapter == "qlora":
        temporaries += step.element * inputs * outputs
    elif config.adapter == "dora":
        temporaries += FLOAT32 * inputs * max(4 * outputs, 2 * inputs)  # PEFT forms B·A from an identity matrix
    return temporaries
