"""The host's side of ROCm's hostcall buffer, through which kernels print.

The layouts are those of `hostcall_impl.cl` and `services.cl` in ROCm's device libraries.
"""

import itertools
import sys
from contextlib import ExitStack

import numpy as np

from ..faults import unsupported
from ..printf import formatted
from .memory import Memory

_PRINTF = 2
_SERVICES = {1: "calls of host functions", 3: "malloc", 4: "the address sanitizer"}
_HEADER = np.dtype([("next", "u8"), ("lanes", "u8"), ("service", "u4"), ("control", "u4")])
_READY_STACK = 4  # its word in the buffer
_BEGIN, _END = 1, 2  # in a message's descriptor, which then has a length at bit 5 and an id at bit 8


class Hostcalls:
    """A wave takes a packet off the free stack, fills it, puts it on the ready stack and rings the doorbell."""

    def __init__(self, memory: Memory, mappings: ExitStack, waves: int, *, silent: bool) -> None:
        self.complaint = ""  # the first message to standard error, which is what a failed assertion prints
        self._silent = silent
        self._messages: dict[int, bytes] = {}
        self._ids = itertools.count(1)
        # Zero ends a stack, so packet 0 is not used. The bits above the index count a packet's uses.
        self._index_mask = (1 << waves.bit_length()) - 1
        self._headers = np.zeros(waves + 1, _HEADER)
        self._headers["next"][1:] = np.arange(waves)
        self._payloads = np.zeros((waves + 1, 64, 8), np.uint64)
        self._buffer = np.zeros(6, np.uint64)
        parts = [self._headers, self._payloads, np.zeros(8, np.uint64), self._buffer]
        headers, payloads, doorbell, buffer = mapped = [
            mappings.enter_context(memory.map(part, "the hostcall buffer")) for part in parts
        ]
        for mapping in mapped:
            mapping.may_race = False
        doorbell.on_write = self._serve
        self._buffer[:] = headers.address, payloads.address, doorbell.address, waves, 0, self._index_mask
        self.address = buffer.address

    def _serve(self) -> None:
        ready, pointer = [], int(self._buffer[_READY_STACK])
        self._buffer[_READY_STACK] = 0
        while pointer:
            ready.append(pointer & self._index_mask)
            pointer = int(self._headers["next"][ready[-1]])
        for packet in reversed(ready):
            _, lanes, service, _ = self._headers[packet].item()
            if service != _PRINTF:
                raise unsupported(_SERVICES.get(service, f"hostcall service {service}"))
            for lane in range(64):
                if lanes >> lane & 1:
                    self._receive(self._payloads[packet, lane])
            self._headers["control"][packet] = 0

    def _receive(self, slot: np.ndarray[tuple[int], np.dtype[np.uint64]]) -> None:
        """A message comes up to seven words at a time, and the reply is the descriptor for the next ones."""
        descriptor = int(slot[0])
        number = next(self._ids) if descriptor & _BEGIN else descriptor >> 8
        message = self._messages.pop(number, b"") + slot[1 : 1 + (descriptor >> 5 & 7)].tobytes()
        if not descriptor & _END:
            self._messages[number], slot[0] = message, number << 8 | descriptor & 0xFE
            return
        text, is_error = formatted(message[8:]), message[0] & 1
        slot[0] = len(text)
        line = text.decode(errors="backslashreplace")
        if is_error:
            self.complaint = self.complaint or line.strip()
        if not self._silent:
            print(line, end="", file=sys.stderr if is_error else sys.stdout)
