"""The programs on this machine that gfxforge can serve, and what to type for each. None of them is imported."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..integrations import comfyui, vllm
from ..toolchain.host import COPY_COMMAND, command_line

_ENABLE = "import gfxforge.ops; gfxforge.ops.enable()"
# The distribution, the program's name, the oldest version that we serve, and what to type.
_PACKAGES = (
    ("vllm", "vLLM", vllm.OLDEST_VLLM, f"vllm serve MODEL --attention-backend {vllm.ATTENTION}  # or {vllm.MLA}"),
    (
        "transformers",
        "Transformers",
        "4.53",
        'import gfxforge.integrations.transformers; from_pretrained(MODEL, attn_implementation="gfxforge")',
    ),
    ("diffusers", "Diffusers", "0", _ENABLE),
    ("torch", "PyTorch", "2.6", _ENABLE),
)


@dataclass(frozen=True)
class Program:
    name: str
    version: str | None
    usage: str


def installed_programs() -> list[Program]:
    programs = []
    for package, name, oldest, usage in _PACKAGES:
        if version := _version(package):
            is_served = _numbers(version) >= _numbers(oldest)
            upgrade = command_line("pip", "install", f"{package}>={oldest}")
            programs.append(Program(name, version, usage if is_served else upgrade))
    return programs + _comfyui()


def _comfyui() -> list[Program]:
    """It is a folder, not a package. Its front end is one, and shows that it runs in this environment."""
    places = [os.environ.get("COMFYUI_PATH"), ".", "ComfyUI", "~/ComfyUI", "~/comfy/ComfyUI"]
    folders = dict.fromkeys(Path(os.path.expanduser(place)).resolve() for place in places if place)  # noqa: PTH111
    programs = []
    for folder in folders:
        with suppress(OSError):
            found = re.search(r'__version__ = "(.*)"', (folder / "comfyui_version.py").read_text("utf-8", "replace"))
            node = folder / "custom_nodes" / comfyui.NODE.name
            usage = f"# nothing: it has {node}" if node.exists() else _copy_node(node.parent)
            programs.append(Program("ComfyUI", found and found[1], usage))
    if not programs and _version("comfyui-frontend-package"):
        programs.append(Program("ComfyUI", None, _copy_node(Path("ComfyUI/custom_nodes"))))
    return programs


def _copy_node(folder: Path) -> str:
    return command_line(COPY_COMMAND, str(comfyui.NODE), f"{folder}{os.sep}")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except (metadata.PackageNotFoundError, OSError, ValueError):
        return None


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
