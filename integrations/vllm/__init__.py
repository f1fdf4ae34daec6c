"""The entry point of `vllm.general_plugins`. It only adds names, which do nothing until the user selects one."""

import logging
from enum import Enum
from functools import cache

ATTENTION, MLA = "GFXFORGE", "GFXFORGE_MLA"
OLDEST_VLLM = "0.35"


@cache
def register() -> None:
    """vLLM calls this in each of its processes."""
    try:
        from vllm.platforms import current_platform
        from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum
        from vllm.v1.attention.backends.registry import AttentionBackendEnum

        add, add_prefill = AttentionBackendEnum.register, MLAPrefillBackendEnum.register
    except (ImportError, AttributeError):  # an error here would stop a vLLM that has no use for us
        logging.getLogger("gfxforge").warning("gfxforge's attention back ends need vLLM %s or later", OLDEST_VLLM)
        return
    _make_picklable(add(ATTENTION, f"{__name__}.attention.GfxforgeBackend"))
    _make_picklable(add(MLA, f"{__name__}.mla.GfxforgeMLABackend"))
    _make_picklable(add_prefill(MLA, f"{__name__}.mla.GfxforgePrefillBackend"))
    if current_platform.is_cpu():
        from .cpu import honour_our_names

        honour_our_names(type(current_platform), (ATTENTION, MLA))


def _make_picklable(member: Enum) -> None:
    """A spawned engine unpickles its configuration before it loads any plugin."""
    vars(member)["__reduce_ex__"] = lambda _protocol: (_registered, (type(member), member.name))


def _registered(kind: type[Enum], name: str) -> Enum:
    register()
    return kind[name]
