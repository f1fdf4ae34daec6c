"""vLLM's CPU platform ignores the back end that the user selects. On the emulator, ours run there too."""

from typing import Any

from vllm.config import get_current_vllm_config


def honour_our_names(platform: Any, names: tuple[str, ...]) -> None:
    """Any other selection stays with the platform."""
    own_attention, own_prefill = platform.get_attn_backend_cls, platform.get_mla_prefill_backend_cls

    def attention(selected_backend: Any, attn_selector_config: Any, **others: object) -> object:
        if getattr(selected_backend, "name", None) not in names:
            return own_attention(selected_backend, attn_selector_config, **others)
        needs = attn_selector_config._asdict()
        if reasons := selected_backend.get_class().validate_configuration(device_capability=None, **needs):
            raise ValueError(f"{selected_backend.name} cannot serve this model: {'; '.join(reasons)}")
        return selected_backend.get_path()

    def prefill(mla_selector_config: object) -> object:
        selected = get_current_vllm_config().attention_config.mla_prefill_backend
        return selected.get_class() if getattr(selected, "name", None) in names else own_prefill(mla_selector_config)

    platform.get_attn_backend_cls, platform.get_mla_prefill_backend_cls = staticmethod(attention), staticmethod(prefill)
