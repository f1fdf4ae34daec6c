"""A training plan, and the arguments that make Transformers and PEFT follow it."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import NotRequired, TypedDict

from ..hardware.detect.capabilities import Backend
from .memory import MemoryEstimate
from .model_shape import ATTENTION_PROJECTIONS
from .training_config import TrainingConfig

_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}

GFXFORGE = "gfxforge"  # our `attn_implementation`
BACK_END_MODULE = "gfxforge.integrations.transformers"  # importing it registers that name
IMPORT_LOSS = f"from {BACK_END_MODULE}.loss import chunked_loss"
SET_LOSS = "model.loss_function = chunked_loss"


class ModelArguments(TypedDict):
    dtype: str
    attn_implementation: str


class QuantizationArguments(TypedDict):
    load_in_4bit: bool
    bnb_4bit_quant_type: str
    bnb_4bit_use_double_quant: bool
    bnb_4bit_compute_dtype: str


class LoraArguments(TypedDict):
    task_type: str
    target_modules: str | list[str]
    r: int
    lora_alpha: float
    lora_dropout: float
    use_dora: bool


class TrainerArguments(TypedDict):
    per_device_train_batch_size: int
    gradient_accumulation_steps: int
    bf16: bool
    fp16: bool
    gradient_checkpointing: bool
    gradient_checkpointing_kwargs: NotRequired[dict[str, bool]]
    use_cpu: NotRequired[bool]


@dataclass(frozen=True)
class TrainingPlan:
    config: TrainingConfig
    backend: Backend
    base_params: int
    seq_len: int
    precision: str  # bf16, fp16 or fp32
    attn_implementation: str  # flash_attention_2, sdpa, gfxforge or eager
    micro_batch_size: int
    gradient_accumulation_steps: int
    gradient_checkpointing: bool
    adapts_mlp: bool  # as well as attention
    memory: MemoryEstimate
    budget_bytes: int | None  # what the peak had to stay under; None when the device's memory is unknown
    reasons: Mapping[str, str]  # by the name of the field that each explains
    assumptions: tuple[str, ...] = ()
    selector: str | None = None  # the variable that makes the planned GPU the only visible one
    target_modules: tuple[str, ...] = ATTENTION_PROJECTIONS  # what is adapted, unless the MLP is too
    loader: str = "AutoModelForCausalLM"  # the class in Transformers
    chunked_loss: bool = False  # whether the model must be given our `loss_function`

    @property
    def use_qlora(self) -> bool:
        return self.config.adapter == "qlora"

    @property
    def estimated_peak_bytes(self) -> int:
        return self.memory.peak

    def model_arguments(self) -> ModelArguments:
        """Keywords for the loader's `from_pretrained`. If they name our back end, Transformers now knows it."""
        if self.attn_implementation == GFXFORGE and sys.modules.get("transformers"):
            import_module(BACK_END_MODULE)
        return self._model_arguments()

    def _model_arguments(self) -> ModelArguments:
        return {"dtype": _DTYPES[self.precision], "attn_implementation": self.attn_implementation}

    def quantization_arguments(self) -> QuantizationArguments | None:
        """Keywords for `transformers.BitsAndBytesConfig`, under QLoRA."""
        if not self.use_qlora:
            return None
        return {
            "load_in_4bit": True,
            "bnb_4bit_quant_type": "nf4",
            "bnb_4bit_use_double_quant": True,
            "bnb_4bit_compute_dtype": _DTYPES[self.precision],
        }

    def lora_arguments(self) -> LoraArguments:
        """Keywords for `peft.LoraConfig`."""
        return {
            "task_type": "CAUSAL_LM",
            "target_modules": "all-linear" if self.adapts_mlp else list(self.target_modules),
            "r": self.config.lora_r,
            "lora_alpha": self.config.lora_alpha,
            "lora_dropout": self.config.lora_dropout,
            "use_dora": self.config.adapter == "dora",
        }

    def training_arguments(self) -> TrainerArguments:
        """Keywords for `transformers.TrainingArguments`."""
        arguments: TrainerArguments = {
            "per_device_train_batch_size": self.micro_batch_size,
            "gradient_accumulation_steps": self.gradient_accumulation_steps,
            "bf16": self.precision == "bf16",
            "fp16": self.precision == "fp16",
            "gradient_checkpointing": self.gradient_checkpointing,
        }
        if self.gradient_checkpointing:
            # The reentrant form gives adapters no gradient behind frozen embeddings.
            arguments["gradient_checkpointing_kwargs"] = {"use_reentrant": False}
        if self.backend is Backend.CPU:
            arguments["use_cpu"] = True
        return arguments

    def to_dict(self) -> dict[str, object]:
        """The plan as JSON values."""
        return asdict(self) | {
            "use_qlora": self.use_qlora,
            "estimated_peak_bytes": self.estimated_peak_bytes,
            "training_arguments": self.training_arguments(),
        }

    def to_python(self) -> str:
        """Source code that defines `load_model(name)` and `training_arguments`."""
        quantization = self.quantization_arguments()
        imports = f"{self.loader}, " + ("BitsAndBytesConfig, " if quantization else "") + "TrainingArguments"
        loading = _keywords(self._model_arguments())
        lines = [f"# Run with {self.selector}"] if self.selector else []
        lines += [f"import {BACK_END_MODULE}"] if self.attn_implementation == GFXFORGE else []
        lines += [IMPORT_LOSS] if self.chunked_loss else []
        lines += ["from peft import LoraConfig, get_peft_model", f"from transformers import {imports}", ""]
        lines.append(_assignment("training_arguments", "TrainingArguments", self.training_arguments()))
        lines.append(_assignment("lora", "LoraConfig", self.lora_arguments()))
        if quantization:
            lines.append(_assignment("quantization", "BitsAndBytesConfig", quantization))
            loading.append("quantization_config=quantization")
        lines += [
            "",
            "",
            "def load_model(name):",
            f"    model = {self.loader}.from_pretrained(name, {', '.join(loading)})",
            *([f"    {SET_LOSS}"] if self.chunked_loss else []),
            "    return get_peft_model(model, lora)",
        ]
        return "\n".join(lines) + "\n"


def _keywords(arguments: Mapping[str, object]) -> list[str]:
    return [f"{name}={value!r}" for name, value in arguments.items()]


def _assignment(variable: str, function: str, arguments: Mapping[str, object]) -> str:
    return f"{variable} = {function}(\n" + "".join(f"    {keyword},\n" for keyword in _keywords(arguments)) + ")"
