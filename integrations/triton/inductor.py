"""Has `torch.compile` write Triton kernels for CPU tensors, and compile them for the emulated card."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

from .autotuning import trial_time
from .emulation import current, is_active
from .support import target_of

_CONFIG = {
    "cpu_backend": "triton",
    "compile_threads": 1,  # a worker process would have no emulator
    "use_static_cuda_launcher": False,
    # These caches' keys do not hold the architecture.
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "autotune_local_cache": False,
    "autotune_remote_cache": False,
}


@contextmanager
def emulated_inductor() -> Iterator[None]:
    """Importing Inductor takes seconds, so unless it is there already it is set up when first called."""
    wrapper: Any = torch._TorchCompileInductorWrapper
    compile_graph, is_set_up = wrapper.__call__, False

    def set_up() -> None:
        nonlocal is_set_up
        if not is_set_up:
            is_set_up = True
            stack.callback(_forget_compiled)
            _redirect(stack)

    def call(*args: Any, **kwargs: Any) -> Any:
        set_up()
        return compile_graph(*args, **kwargs)

    detection = import_module("torch.utils._triton")
    has_triton = detection.has_triton
    with ExitStack() as stack:
        stack.enter_context(patch.object(wrapper, "__call__", call))
        # Dynamo recognises a program's own kernels only if it finds a GPU. A module may keep this function.
        stack.enter_context(patch.object(detection, "has_triton", lambda: is_active() or has_triton()))
        if "torch._inductor.compile_fx" in sys.modules:
            _forget_compiled()
            set_up()
        yield


def _forget_compiled() -> None:
    """Code for one card must serve neither another nor the CPU."""
    torch.compiler.reset()
    import_module("torch._inductor.utils").clear_caches()
    for name in ("triton_backend", "triton_hash_with_backend"):
        getattr(import_module("torch.utils._triton"), name).cache_clear()


def _redirect(stack: ExitStack) -> None:
    heuristics, helpers, hints = (
        import_module(f"torch._inductor.runtime.{name}") for name in ("triton_heuristics", "triton_helpers", "hints")
    )
    tuner = heuristics.CachingAutotuner
    precompile = tuner._precompile_worker

    def properties(device: torch.device) -> Any:
        card = current().card
        sizes = {"max_threads_per_block": 1024, "warp_size": card.arch.wave_size}
        return hints.DeviceProperties(device.type, device.index, card.cus, card.arch.name, **sizes)

    def precompile_chosen(self: Any) -> None:
        if current().autotune == "first" and self.configs:
            self.configs = self.configs[:1]
        precompile(self)

    def benchmark(fn: Any, **_: object) -> float:
        return trial_time(fn)

    stack.enter_context(import_module("torch._inductor.config").patch(_CONFIG))
    stack.enter_context(import_module("torch._functorch.config").patch(enable_autograd_cache=False))
    for owner, name, replacement in (
        (helpers, "set_driver_to_cpu", lambda: None),
        (hints.DeviceProperties, "create", properties),
        (heuristics, "GPUTarget", lambda *_: target_of(current().arch)),
        (heuristics.benchmarker, "benchmark", benchmark),
        (tuner, "_precompile_worker", precompile_chosen),
    ):
        stack.enter_context(patch.object(owner, name, replacement))
