"""Writing a paged KV cache, and reading an fp8 one back."""

from ..kernels.spec import require_one_of
from ..runtime import Device
from .plans import cache as plans
from .repeats import Repeats
from .tensors import Table, Tensor, TensorT
from .tracing import traced

_repeats = Repeats()


def append_kv(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Table,
    *,
    positions: Table | None = None,
    cos: Table | None = None,
    sin: Table | None = None,
    rope: str = "half",
    k_scale: Table = 1.0,
    v_scale: Table = 1.0,
    device: str | Device | None = None,
) -> None:
    """Stores k and v [tokens, Hkv, D] at `slots` (page × page size + row) of the caches. A negative slot is skipped.

    So are the rows beyond the last slot. With `positions`, `cos` and `sin`, K is rotated first. An fp8 cache stores
    value / scale, saturating.
    """
    require_one_of("rope", rope, ("half", "interleaved"))
    tables = plans.Tables(positions, cos, sin, k_scale, v_scale)
    if traced(k):
        from . import torch_ops

        torch_ops.append_kv((k, v, k_cache, v_cache), slots, tables, rope, device)
    elif _repeats.launch((rope, device), tensors := (k, v, k_cache, v_cache, slots), tables) is None:
        _repeats.remember((rope, device), tensors, tables, plans.append_kv(*tensors, tables, rope, device))


def dequantize_kv(cache: Tensor, out: TensorT, scale: Table = 1.0, *, device: str | Device | None = None) -> TensorT:
    """Fills and returns `out` (f16 or bf16): an fp8 cache [pages, page, Hkv, D] times one scale or one per head."""
    if traced(cache):
        from . import torch_ops

        torch_ops.dequantize_kv(cache, out, scale, device)
    else:
        plans.dequantize_kv(cache, out, scale, device)
    return out
