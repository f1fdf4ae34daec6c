"""The state in which waves start, as LLVM's AMDGPU user guide defines it from the kernel descriptor."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...toolchain.code_object import KernelInfo
from ..arrays import Array
from ..decode.syntax import PRIVATE_APERTURE, SHARED_APERTURE
from ..decode.target import Target
from ..faults import MismatchError
from .registers import EXEC, TTMP
from .waves import Waves

Triple = tuple[int, int, int]

# The base in the scratch buffer's descriptor. No buffer is mapped so low.
SCRATCH_BUFFER = 1 << 36
_DYNAMIC_STACK_BYTES = 16 << 10
_POINTERS = ("global_buffer", "dynamic_shared_pointer")
# Each gets an empty buffer, so that a kernel which uses one is told by name.
_ABSENT = {
    "hidden_heap_v1": "malloc's heap",
    "hidden_multigrid_sync_arg": "a cooperative launch's state",
    "hidden_printf_buffer": "a buffered printf's buffer",
}


@dataclass(frozen=True)
class Descriptor:
    lds_bytes: int
    scratch_bytes: int
    rsrc3: int
    rsrc1: int
    rsrc2: int
    properties: int
    preload: int

    @classmethod
    def parse(cls, data: bytes) -> "Descriptor":
        return cls(*struct.unpack_from("<II36xIIIHH", data))

    @property
    def stack_bytes(self) -> int:
        return self.scratch_bytes + (_DYNAMIC_STACK_BYTES if self.properties >> 11 & 1 else 0)


@dataclass(frozen=True)
class Geometry:
    grid: Triple
    block: Triple
    lds_bytes: int
    dynamic_lds_bytes: int

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]

    @property
    def dimensions(self) -> int:
        return max((axis + 1 for axis in range(3) if self.grid[axis] * self.block[axis] > 1), default=1)

    def position(self, flat: int) -> Triple:
        return flat % self.grid[0], flat // self.grid[0] % self.grid[1], flat // (self.grid[0] * self.grid[1])


def pack_arguments(
    info: KernelInfo,
    geometry: Geometry,
    args: Sequence[object],
    address_of: Callable[[Array, str], int],
    hostcalls: int,
) -> Array:
    """The kernel's argument segment. Scalar loads may read a little past the last argument."""
    explicit = info.explicit_args
    if len(args) != len(explicit):
        raise MismatchError(f"{info.name} takes {len(explicit)} arguments, but {len(args)} were given")
    size = max([info.kernarg_bytes, *(arg.offset + arg.size for arg in info.args)])
    segment = bytearray(size + 64 + -size % 64)
    for position, (slot, value) in enumerate(zip(explicit, args, strict=True)):
        name = f"argument {position}" + (f" ({slot.name})" if slot.name else "")
        if value is None or isinstance(value, np.ndarray):
            if slot.size != 8:
                raise MismatchError(f"{name} of {info.name} is a value of {slot.size} bytes, not a pointer")
            data = struct.pack("<Q", 0 if value is None else address_of(value, name))
        elif isinstance(value, np.generic | bytes):
            data = value if isinstance(value, bytes) and not isinstance(value, np.generic) else value.tobytes()
            if slot.value_kind in _POINTERS and isinstance(value, np.inexact):
                raise MismatchError(f"{name} of {info.name} is a pointer, not a {value.dtype}")
        else:
            raise MismatchError(
                f"{name} of {info.name} is a {type(value).__name__}; pass an array, a NumPy scalar, bytes or None"
            )
        if len(data) != slot.size:
            raise MismatchError(f"{name} of {info.name} has {slot.size} bytes, but {len(data)} were given")
        segment[slot.offset : slot.offset + slot.size] = data
    hidden = {
        "hidden_hostcall_buffer": hostcalls,
        "hidden_grid_dims": geometry.dimensions,
        "hidden_dynamic_lds_size": geometry.dynamic_lds_bytes,
        "hidden_shared_base": SHARED_APERTURE >> 32,
        "hidden_private_base": PRIVATE_APERTURE >> 32,
    }
    for axis, groups, threads in zip("xyz", geometry.grid, geometry.block, strict=True):
        hidden |= {f"hidden_block_count_{axis}": groups, f"hidden_group_size_{axis}": threads}
    for slot in info.args:
        if slot.value_kind in _ABSENT:
            name = f"{_ABSENT[slot.value_kind]} (the emulator provides none)"
            hidden[slot.value_kind] = address_of(np.empty(0, np.uint8), name)
        if slot.value_kind in hidden:
            segment[slot.offset : slot.offset + slot.size] = hidden[slot.value_kind].to_bytes(slot.size, "little")
    return np.frombuffer(bytes(segment), np.uint8)


def dispatch_packet(descriptor: Descriptor, geometry: Geometry, kernarg_address: int) -> Array:
    sizes = (groups * threads for groups, threads in zip(geometry.grid, geometry.block, strict=True))
    fields = (geometry.dimensions, *geometry.block, *sizes, descriptor.scratch_bytes, geometry.lds_bytes)
    return np.frombuffer(struct.pack("<2x4H2x5I8xQ16x", *fields, kernarg_address), np.uint8)


def user_registers(descriptor: Descriptor, kernarg: Array, kernarg_address: int, packet_address: int) -> list[int]:
    """The first scalar registers, which every wave of a launch shares."""

    def pair(value: int) -> list[int]:
        return [value & 0xFFFFFFFF, value >> 32]

    optional = (
        [*pair(SCRATCH_BUFFER), 0xFFFFFFFF, 0],
        pair(packet_address),
        pair(0),  # the queue
        pair(kernarg_address),
        pair(0),  # the dispatch's id
        pair(0),  # flat scratch
        [descriptor.scratch_bytes],
    )
    words = [word for bit, group in enumerate(optional) if descriptor.properties >> bit & 1 for word in group]
    first, length = descriptor.preload >> 7, descriptor.preload & 127
    preloaded: list[int] = kernarg.view(np.uint32)[first : first + length].tolist()
    return words + preloaded


def start_waves(
    w: Waves, target: Target, descriptor: Descriptor, geometry: Geometry, user: list[int], groups: Sequence[Triple]
) -> None:
    per_group = w.count // len(groups)
    wave = (np.arange(w.rows) % per_group)[:, None]
    ids = w.twinned(np.array(groups, np.uint32).repeat(per_group, axis=0)).T[..., None]
    w.s[: len(user)] = np.array(user, np.uint32)[:, None, None]

    rsrc2 = descriptor.rsrc2
    if target.generation >= 12:
        w.s[TTMP + 6] = 0  # no clusters
        w.s[TTMP + 7] = ids[1] | ids[2] << 16
        w.s[TTMP + 8] = wave << 25
        w.s[TTMP + 9] = ids[0]
    system = [ids[axis] for axis in range(3) if rsrc2 >> 7 + axis & 1]
    if rsrc2 >> 10 & 1:
        system.append((wave == 0) << 31 | wave << (20 if target.generation >= 10 else 6) | per_group)
    if rsrc2 & 1:
        system.append(0)  # the wave's offset in scratch
    for register, values in enumerate(system, rsrc2 >> 1 & (63 if target.generation == 12.5 else 31)):
        w.s[register] = values

    thread = wave * w.lanes + np.arange(w.lanes)
    present = thread < geometry.threads
    width, height, _ = geometry.block
    axes = (rsrc2 >> 11 & 3) + 1
    position: list[Array] = [thread % width, thread // width % height, thread // (width * height)][:axes]
    if target.packed_ids:
        position = [np.sum([values << 10 * axis for axis, values in enumerate(position)], axis=0)]
    for register, values in enumerate(position):
        np.copyto(w.v[register], values, "unsafe", present)
    masks = np.packbits(present, axis=1, bitorder="little").view(np.uint32)
    w.s[EXEC : EXEC + w.lanes // 32, :, 0] = masks.T
