"""Turns a request and a machine's capabilities into a plan, or refuses it."""

import bisect
from collections.abc import Iterator
from dataclasses import replace

from ..hardware.detect.capabilities import EXPERIMENTAL_SDPA, GIB, Backend, Capabilities
from .job import USABLE_FRACTION, Job
from .memory import Step
from .model_config import ModelConfig, read_model_config
from .model_shape import ATTENTION_PROJECTIONS, ModelShape
from .param_count import MAX_PARAMS, format_params
from .plan import TrainingPlan
from .training_config import TrainingConfig, whole_number
from .typical import TYPICAL_SHAPES, typical_shape

CPU_PARAMS_LIMIT = 200_000_000
MAX_SEQ_LEN = 2**24
_SHORTEST_USEFUL_SEQUENCE = 64
_SHORT_SEQUENCE = 512


class ResolutionError(ValueError):
    """The fine-tune cannot run on this machine as it was asked for."""


def check_refusals(
    config: TrainingConfig,
    caps: Capabilities,
    base_params: int | None = None,
    *,
    seq_len: int = 1,
    model_config: ModelConfig | None = None,
    force: bool = False,
) -> None:
    """Raises `ResolutionError` where `resolve` would. With no `seq_len`, a model need only fit at some length."""
    if base_params is None and model_config is None:
        _check_adapter(config, caps, force)
    else:
        resolve(config, caps, base_params=base_params, seq_len=seq_len, model_config=model_config, force=force)


def resolve(
    config: TrainingConfig,
    caps: Capabilities,
    *,
    base_params: int | None = None,
    seq_len: int,
    model_config: ModelConfig | None = None,
    force: bool = False,
) -> TrainingPlan:
    """The fastest way to run the fine-tune that fits: the largest micro-batch, checkpointed only if it must be.

    `model_config` is a Hugging Face `config.json`, its folder or its contents. Given both, `base_params` replaces
    the number of parameters that the config implies.
    """
    job = Job(config, caps, _model(base_params, model_config), whole_number("seq_len", seq_len, limit=MAX_SEQ_LEN))
    _check_adapter(config, caps, force)
    on_cpu = caps.backend is Backend.CPU
    if on_cpu and job.model.params > CPU_PARAMS_LIMIT and not force:
        raise ResolutionError(
            f"{job.model.params:,} parameters are too many to train on a CPU, where the limit is "
            f"{format_params(CPU_PARAMS_LIMIT)}. Use a GPU or a smaller model, or force it (--force, force=True)"
        )
    step = next((step for step in job.steps() if job.fits(step)), None)
    if step is None and not (on_cpu and force):  # only a CPU's memory can be swapped out
        raise ResolutionError(_does_not_fit(job))
    return _plan(job, step or job.leanest_step)


def format_gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB"


def _model(base_params: int | None, model_config: ModelConfig | None) -> ModelShape:
    params = None if base_params is None else whole_number("base_params", base_params, limit=MAX_PARAMS)
    if model_config is not None:
        return read_model_config(model_config, params)
    if params is None:
        raise ValueError("a plan needs the model's size: give base_params or model_config")
    return typical_shape(params)


def _check_adapter(config: TrainingConfig, caps: Capabilities, force: bool) -> None:
    if config.adapter != "qlora":
        return
    error = next((helper.import_error for helper in caps.helpers if helper.name == "bitsandbytes"), None)
    missing = f"bitsandbytes fails to import ({error})" if error else "bitsandbytes is not installed"
    if caps.backend in (Backend.MPS, Backend.CPU):
        raise ResolutionError(
            f"QLoRA needs bitsandbytes on a CUDA GPU, and the back end here is {caps.backend.label}. Use LoRA "
            "(adapter 'lora')"
        )
    if caps.backend is Backend.CUDA and not caps.has_bitsandbytes:
        raise ResolutionError(
            f"QLoRA cannot run: {missing}. Run `pip install bitsandbytes`, or use LoRA (adapter 'lora')"
        )
    if caps.backend is Backend.ROCM and not (force and caps.has_bitsandbytes):
        forcing = (
            f"If your build of it supports {caps.chip}, force it (--force, force=True)"
            if caps.has_bitsandbytes
            else f"It cannot be forced: {missing}"
        )
        raise ResolutionError(
            "QLoRA needs bitsandbytes, which on ROCm works only for some architectures and versions. "
            f"Use LoRA (adapter 'lora'). {forcing}"
        )


def _plan(job: Job, step: Step) -> TrainingPlan:
    precision, precision_reason = job.precision
    attention, attention_reason = job.attention
    batch = job.config.batch_size
    is_qlora = job.config.adapter == "qlora"
    return TrainingPlan(
        config=job.config,
        backend=job.caps.backend,
        base_params=job.model.params,
        seq_len=job.seq_len,
        precision=precision,
        attn_implementation=attention,
        micro_batch_size=step.micro_batch,
        gradient_accumulation_steps=batch // step.micro_batch,
        gradient_checkpointing=step.checkpointing,
        adapts_mlp=not job.model.target_modules,
        memory=job.memory(step),
        budget_bytes=job.budget,
        reasons={
            "precision": precision_reason,
            "attn_implementation": attention_reason,
            "use_qlora": f"the adapter is {job.config.adapter}, with {'4-bit' if is_qlora else precision} weights",
            "micro_batch_size": _micro_batch_reason(job, step),
            "gradient_accumulation_steps": f"makes up a batch of {batch}",
            "gradient_checkpointing": _checkpointing_reason(job, step),
            **_loss_reason(job, step),
        },
        assumptions=job.model.assumptions + _targets(job.model) + _beyond_positions(job),
        selector=job.caps.selector,
        target_modules=job.model.target_modules or ATTENTION_PROJECTIONS,
        loader=job.model.loader,
        chunked_loss=step.chunked_loss,
    )


def _targets(model: ModelShape) -> tuple[str, ...]:
    names = ", ".join(model.target_modules)
    return (f"only {names} get an adapter, and no routed expert is quantised",) if names else ()


def _beyond_positions(job: Job) -> tuple[str, ...]:
    positions = job.model.max_positions
    return (f"the model is taken to work beyond its {positions:,} positions",) if 0 < positions < job.seq_len else ()


def _micro_batch_reason(job: Job, step: Step) -> str:
    batch = job.config.batch_size
    if job.budget is None:
        return "the device's memory is unknown, so the smallest"
    if not job.fits(step):
        return f"forced: even this needs more than the {format_gib(job.budget)} available"
    if step.micro_batch == batch:
        return "the whole batch fits"
    larger = next(size for size in range(step.micro_batch + 1, batch + 1) if batch % size == 0)
    return f"{larger} would need {format_gib(job.memory(replace(step, micro_batch=larger)).peak)}"


def _checkpointing_reason(job: Job, step: Step) -> str:
    if not step.checkpointing:
        return "the activations fit, so no forward pass is repeated"
    return f"without it, one sequence would need {format_gib(job.memory(job.step(1, checkpointing=False)).peak)}"


def _loss_reason(job: Job, step: Step) -> dict[str, str]:
    if not step.chunked_loss:
        return {}
    needed = format_gib(job.memory(job.step(1, checkpointing=True)).peak)
    return {"chunked_loss": f"with Transformers' own loss, one sequence would need {needed}"}


def _does_not_fit(job: Job) -> str:
    memory = job.memory(job.leanest_step)
    figures = ", ".join(f"{name} {size / GIB:,.1f}" for name, size in memory.parts().items() if size >= GIB / 20)
    assumed = "".join(f". Assumed: {assumption}" for assumption in job.model.assumptions)
    length = f" at sequence length {job.seq_len}" if job.seq_len > 1 else ""
    return (
        f"{job.model.name} does not fit on {job.caps.device_name}{length}. With checkpointing and one sequence at a "
        f"time it needs {format_gib(memory.peak)} ({figures}), and {format_gib(job.budget or 0)} of the "
        f"{format_gib(job.caps.free_memory_bytes or 0)} free can be planned for. "
        f"What would fit: {'; or '.join(_alternatives(job))}{assumed}"
    )


def _alternatives(job: Job) -> Iterator[str]:
    """Changes, each of which would make the job fit."""
    lengths = range(_SHORTEST_USEFUL_SEQUENCE, job.seq_len, _SHORTEST_USEFUL_SEQUENCE)
    if fitting := bisect.bisect(lengths, False, key=lambda length: not replace(job, seq_len=length).fits()):
        yield f"sequence length {lengths[fitting - 1]}"

    configs = {"LoRA": replace(job.config, adapter="lora"), "rank 8": replace(job.config, lora_r=8)}
    if job.caps.backend is Backend.CUDA:
        qlora = "QLoRA" if job.caps.has_bitsandbytes else "QLoRA, with bitsandbytes installed"
        configs[qlora] = replace(job.config, adapter="qlora")
    yield from (name for name, config in configs.items() if replace(job, config=config).fits())

    if job.caps.backend is Backend.ROCM and job.caps.supports_bf16:
        fused = replace(job, caps=replace(job.caps, has_fused_sdpa=True))
        if job.leanest_step.attention == "math" and fused.fits():
            yield f"{EXPERIMENTAL_SDPA}=1, if torch has fused attention for {job.caps.chip}"

    limit = min(job.model.params, CPU_PARAMS_LIMIT) if job.caps.backend is Backend.CPU else job.model.params
    smaller = [shape for shape in TYPICAL_SHAPES if shape.params < limit]
    if same_length := [shape for shape in smaller if replace(job, model=shape).fits()]:
        yield f"a model of about {format_params(same_length[-1].params)} parameters"
    shorter = [shape for shape in smaller if replace(job, model=shape, seq_len=_SHORT_SEQUENCE).fits()]
    if len(shorter) > len(same_length):
        yield f"a model of about {format_params(shorter[-1].params)} parameters at sequence length {_SHORT_SEQUENCE}"
    needed = job.memory(job.leanest_step).peak / USABLE_FRACTION
    yield f"a device with {format_gib(needed + GIB / 20)} free"  # rounded up
