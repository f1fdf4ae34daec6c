"""Makes `torch.cuda` show the emulated card, as a ROCm build of torch shows a real one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import torch
import triton

from ...toolchain.host import memory_bytes
from .emulation import current
from .placement import placed_on_cpu, require_first_device

_HIP_VERSION = "7.0.0"  # there is no HIP. Programs parse this, and 7.0 is the first that has gfx950


class _Event:
    """Launches end before they return, so there is never anything to wait for."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def record(self, stream: object = None) -> None:
        pass

    wait = synchronize = record

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> NoReturn:
        raise ValueError("an event would time the emulator and not the card; triton.testing.do_bench simulates a time")


class _Stream(nullcontext[None]):
    cuda_stream = 0
    device = torch.device("cuda", 0)

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def synchronize(self, other: object = None) -> None:
        pass

    wait_event = wait_stream = synchronize

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()

    def query(self) -> bool:
        return True


class _DeviceGuard(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()
        require_first_device(device)


def _memory_bytes() -> int:
    """Tests size themselves by this. It is an eighth of the host's, since the checks take several times a tensor's."""
    return memory_bytes() // 8


def _properties(device: Any = None) -> SimpleNamespace:
    require_first_device(device)
    card, driver = current().card, triton.runtime.driver.active
    known, (major, minor) = driver.utils.get_device_properties(0), driver.get_device_capability()
    return SimpleNamespace(
        name=f"AMD {card.name}",
        gcnArchName=card.arch.name,
        major=major,
        minor=minor,
        multi_processor_count=card.cus,
        warp_size=card.arch.wave_size,
        total_memory=_memory_bytes(),
        is_integrated=int(card.arch.integrated),
        L2_cache_size=round(card.l2_mib * 2**20),
        max_threads_per_block=1024,
        max_threads_per_multi_processor=known["max_threads_per_sm"],
        regs_per_multiprocessor=known["max_num_regs"],
        shared_memory_per_block=card.arch.lds_bytes,
        shared_memory_per_multiprocessor=card.arch.lds_bytes_per_cu,
    )


def _is_available() -> bool:
    return True


_is_available.emulated = True  # type: ignore[attr-defined]

_REPLACEMENTS: dict[str, object] = {
    "is_available": _is_available,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "set_device": require_first_device,
    "device": _DeviceGuard,
    "device_of": lambda tensor: nullcontext(),
    "init": lambda: None,
    "synchronize": lambda device=None: require_first_device(device),
    "get_device_properties": _properties,
    "get_device_name": lambda device=None: _properties(device).name,
    "get_device_capability": lambda device=None: (_properties(device).major, _properties(device).minor),
    "get_arch_list": lambda: [current().arch.name],
    "mem_get_info": lambda device=None: (_memory_bytes(), _memory_bytes()),
    "is_current_stream_capturing": lambda: False,
    "Event": _Event,
    "Stream": _Stream,
    "stream": lambda stream: nullcontext(),
    "set_stream": lambda stream: None,
    "current_stream": _Stream,
    "default_stream": _Stream,
    # Random tensors come from the CPU's generator.
    "manual_seed": lambda seed: torch.default_generator.manual_seed(int(seed)),
    "manual_seed_all": lambda seed: torch.default_generator.manual_seed(int(seed)),
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
}


@contextmanager
def emulated_cuda() -> Iterator[None]:
    with ExitStack() as stack:
        if torch.cuda.is_available is not _is_available:  # or else an outer block has done it
            stack.enter_context(patch.multiple(torch.cuda, **_REPLACEMENTS))  # type: ignore[call-overload]
            stack.enter_context(patch.multiple(torch.version, hip=_HIP_VERSION, cuda=None))
            stack.enter_context(placed_on_cpu())
        yield
