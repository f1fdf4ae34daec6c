"""`gfxforge plan`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from ..hardware import Capabilities, capabilities_of
from ..hardware.detect.software import IMPORTED_HELPERS
from ..planner import ResolutionError, TrainingConfig, TrainingPlan, resolve
from ..planner.diagnosis import diagnose
from ..planner.param_count import format_params, parse_params
from ..planner.plan import BACK_END_MODULE, GFXFORGE, IMPORT_LOSS, SET_LOSS
from ..planner.resolution import format_gib
from ..runtime.survey import survey
from .common import AsJson, new_app, print_json, print_lines, print_table

app = new_app()

_DEFAULT = TrainingConfig()


@app.command()
def plan(
    seq_len: Annotated[int, typer.Option(help="Tokens in the longest sequence.")],
    params: Annotated[str | None, typer.Option(help="The model's size: 1.5B, 1.5e9 or 1,500,000,000.")] = None,
    config: Annotated[Path | None, typer.Option(help="A Hugging Face config.json, or its folder.")] = None,
    adapter: Annotated[str, typer.Option(help="lora, qlora or dora.")] = _DEFAULT.adapter,
    lora_r: Annotated[int, typer.Option(help="The adapter's rank.")] = _DEFAULT.lora_r,
    lora_alpha: Annotated[float, typer.Option(help="The adapter's scale times its rank.")] = _DEFAULT.lora_alpha,
    lora_dropout: Annotated[float, typer.Option(help="Dropout before the adapter.")] = _DEFAULT.lora_dropout,
    batch_size: Annotated[int, typer.Option(help="Sequences in a step of the optimiser.")] = _DEFAULT.batch_size,
    arch: Annotated[str | None, typer.Option(help="Plan for another machine's card: gfx1100, or sm_86.")] = None,
    vram_gb: Annotated[float | None, typer.Option(help="That card's memory in GiB.")] = None,
    assume: Annotated[list[str] | None, typer.Option(help="That machine has flash_attn, or bitsandbytes.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Allow QLoRA on ROCm, or a large model on a CPU.")] = False,
    python: Annotated[bool, typer.Option("--python", help="Print TrainingArguments and LoraConfig.")] = False,
    as_json: AsJson = False,
) -> None:
    """Plan a fine-tuning run that fits a GPU."""
    if params is None and config is None:
        raise ValueError("give the model's size with --params, or its config.json with --config")
    if python and as_json:
        raise ValueError("give --python or --json, not both; the JSON has training_arguments too")
    request = TrainingConfig(adapter, lora_r, lora_alpha, lora_dropout, batch_size)
    base_params = None if params is None else parse_params(params)
    caps = _target(arch, vram_gb, assume or [])
    hint = ""
    if arch and request.adapter == "qlora" and not caps.has_bitsandbytes:
        hint = ". If that machine has bitsandbytes, add --assume bitsandbytes"
    try:
        result = resolve(request, caps, base_params=base_params, seq_len=seq_len, model_config=config, force=force)
    except ResolutionError as refusal:
        raise ResolutionError(f"{refusal}{hint}") from None
    if as_json:
        print_json(result.to_dict())
    elif python:
        print_lines(*result.to_python().splitlines())
    else:
        print_plan(result, caps)


def _target(arch: str | None, vram_gb: float | None, assumed: list[str]) -> Capabilities:
    if arch is not None and vram_gb is not None:
        helpers = [name.strip().lower().replace("-", "_") for name in assumed]
        if unknown := [name for name in helpers if name not in IMPORTED_HELPERS]:
            raise ValueError(f"--assume takes {' or '.join(IMPORTED_HELPERS)}, not {unknown[0]!r}")
        return capabilities_of(arch, vram_gb, helpers)
    if arch is not None or vram_gb is not None or assumed:
        raise ValueError("another machine's card needs both --arch and --vram-gb, as in --arch gfx1100 --vram-gb 24")
    machine = survey()
    for problem in diagnose(machine):
        warnings.warn(f"{problem.cause}. `gfxforge doctor` gives the fix", stacklevel=1)
    return machine.capabilities


def print_plan(plan: TrainingPlan, caps: Capabilities) -> None:
    print_lines(
        f"Plan for {plan.config.adapter} on {format_params(plan.base_params)} parameters at sequence length "
        f"{plan.seq_len}, on {caps.device_name}"
    )
    print_table([(field, getattr(plan, field), reason) for field, reason in plan.reasons.items()], indent="  ")
    budget = "" if plan.budget_bytes is None else f" of the {format_gib(plan.budget_bytes)} that can be planned for"
    print_lines(f"Estimated peak memory: {format_gib(plan.estimated_peak_bytes)}{budget}")
    parts = [(name, format_gib(size).rjust(9)) for name, size in plan.memory.parts().items() if size]
    print_table(parts, indent="  ")
    for assumption in plan.assumptions:
        print_lines(f"Assumed: {assumption}")
    if plan.attn_implementation == GFXFORGE:
        print_lines(f'Run `import {BACK_END_MODULE}`, then load the model with `attn_implementation="{GFXFORGE}"`')
    if plan.chunked_loss:
        print_lines(f"Run `{IMPORT_LOSS}`, then set `{SET_LOSS}` before adding the adapter")
    if plan.selector:
        print_lines(f"Run with {plan.selector}")
