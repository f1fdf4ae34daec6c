"""Registers our kernel for `aten::scaled_dot_product_attention` with torch's dispatcher, and takes it out again.

torch implements the op as a composite that picks a back end, and with none it decomposes into matrix products. So the
op itself is the lowest place that every call passes. `__torch_function__`, autocast, `torch.vmap` and the JIT's tracer
all come before it. The one way around it, the fast path of torch's own layers, gets a kernel too.
"""

import threading
from contextlib import ExitStack

import torch
import torch._dynamo

from ...runtime import select_device
from .. import report
from . import flops, multi_head, sdpa

# ROCm's tensors have CUDA's keys. A kernel under CPU or CUDA itself would stop torch's tracers decomposing the op.
_KERNELS = {"AutogradCPU": sdpa.kernel, "AutogradCUDA": sdpa.kernel, "BackendSelect": sdpa.backend_select}

_lock = threading.RLock()
_undo: ExitStack | None = None


def enable(*, float32_as: object = None) -> None:
    """Routes torch's attention to our kernels wherever they apply. `float32_as` is a 16-bit type or its name."""
    global _undo
    half = next((each for each in sdpa.HALVES if float32_as in (each, str(each).removeprefix("torch."))), None)
    if half is None and float32_as is not None:
        raise ValueError(f"float32_as must be None, 'float16' or 'bfloat16', not {float32_as!r}")
    report.start()
    if sdpa.serves_cpu():
        select_device(None)  # a wrong name should fail here, not quietly hand every call back
    with _lock, ExitStack() as undo:
        if half is not sdpa.float32_as:
            disable()  # compiled graphs hold the old choice
        if _undo is None:
            _register(undo)
            undo.callback(setattr, sdpa, "float32_as", None)
            sdpa.float32_as = half
            flops.register()
            _separate_compiled_code(undo)
            _undo = undo.pop_all()


def disable() -> None:
    """Undoes `enable`."""
    global _undo
    with _lock:
        if _undo is not None:
            _undo.close()
            _undo = None


def _register(undo: ExitStack) -> None:
    op = sdpa.OP
    keys = (*_KERNELS, "CPU", "CUDA", "Autograd", "CompositeExplicitAutograd")
    if (
        any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys)
        or sdpa.COMPOSITE in op.py_kernels
    ):
        raise ValueError(f"another library has replaced {op.name()}, and enable() would bypass it")
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    for key, kernel in _KERNELS.items():
        # Dynamo would try to compile the kernel when an uncompiled frame under `torch.compile` calls it.
        library.impl(op, torch.compiler.disable(kernel), key, with_keyset=True)
    library.impl(multi_head.OP, torch.compiler.disable(multi_head.backend_select), "BackendSelect", with_keyset=True)

    # Under inference mode, `torch.compile` asks for the op's decomposition without going through the dispatcher.
    op.py_impl(sdpa.COMPOSITE)(sdpa.decomposition)
    undo.callback(op._dispatch_cache.clear)
    undo.callback(op.py_kernels.pop, sdpa.COMPOSITE)


def _separate_compiled_code(undo: ExitStack) -> None:
    """Dynamo's graph is the same with us and without, so neither its guards nor the keys of torch's caches differ."""
    config = torch.compiler.config
    tag = f"{config.cache_key_tag}+{sdpa.GRAPH_VERSION}{'-cpu' if sdpa.serves_cpu() else ''}"
    tag += f"-{sdpa.float32_as}" if sdpa.float32_as else ""
    # Plain assignment holds for this thread alone in newer versions of torch.
    entry = config._config["cache_key_tag"]  # type: ignore[attr-defined]
    undo.callback(setattr, entry, "env_value_force", entry.env_value_force)
    entry.env_value_force = tag
    undo.callback(_forget_compiled_code)
    _forget_compiled_code()


def _forget_compiled_code() -> None:
    # After the wider `torch.compiler.reset`, torch 2.6 may free a back end that a compiled function still uses.
    torch._dynamo.reset_code_caches()
