"""A stand-in for libamdhip64 with two GPUs, which are emulators. It is called through real C function pointers."""

import ctypes
import itertools
import struct
import threading

import numpy as np

from gfxforge.emulator import Machine
from gfxforge.hardware.arch import get_arch
from gfxforge.runtime.gpu import abi, hip
from gfxforge.runtime.gpu.hip_library import HipDriver
from gfxforge.toolchain import elf_flags

OUT_OF_MEMORY, INVALID_DEVICE, NO_BINARY, UNKNOWN = 2, 101, 209, 999
_NAME, _TEXT = b"hipErrorPretend", b"pretended"
# What 5.2.3 exports in place of the later symbols, or lacks.
IN_HIP_5 = {
    "hipGetDevicePropertiesR0600": "hipGetDeviceProperties",
    "hipDrvGetErrorName": None,
    "hipDrvGetErrorString": None,
    "hipCreateSurfaceObject": "_Z22hipCreateSurfaceObjectPP13__hip_surfacePK15hipResourceDesc",
    "hipDestroySurfaceObject": "_Z23hipDestroySurfaceObjectP13__hip_surface",
}


def symbols(version):
    """By their keys in `abi.FUNCTIONS`."""
    renamed = IN_HIP_5 if version < (6, 0) else {}
    return {key: name for key, function in abi.FUNCTIONS.items() if (name := renamed.get(function.hip, function.hip))}


def properties(version, target, name="Radeon", gib=16, bus=0, integrated=False):
    """hipDeviceProp_t, as the headers of 5.2.3 and of 7.1 lay it out."""
    fields = {"name": name.encode(), "memory": gib << 30, "cus": 32, "bus": bus, "target": target.encode()}
    if version < (6, 0):
        return struct.pack("<256sQ72xi28xi24x256si136x", *fields.values(), integrated)
    name, memory, cus, bus, target = fields.values()
    return struct.pack("<256s32xQ92xi4xi184xi572x256s56x", name, memory, cus, integrated, bus, target)


class FakeHip:
    """Each method is the function of that key in `abi.FUNCTIONS`. `failing[key]` is a status to return instead.

    `chips` are what runs the code, if an override hides that behind the `targets`. `described` goes to `properties`.
    """

    def __init__(self, targets=("gfx90a:sramecc+:xnack-", "gfx1100"), release=(7, 1), chips=None, **described):
        self.targets, self.release, self.described = targets, release, described
        self.machines = [Machine(get_arch(chip)) for chip in chips or targets]
        self.calls, self.failing, self.surprises = [], {}, []
        self.memory, self.objects = {}, {}
        self.capturing = False
        self.thread = threading.local()
        self._ids = itertools.count(1 << 40)
        self.callbacks = {name: self._callback(key, abi.FUNCTIONS[key]) for key, name in symbols(release).items()}
        for name, text in zip(abi.HIP_5_ERROR_DESCRIPTIONS, (_NAME, _TEXT), strict=True):
            address = ctypes.cast(text, ctypes.c_void_p).value
            self.callbacks[name] = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(lambda _, address=address: address)

    def open(self, index):
        return hip.HipDevice(HipDriver(self), index)

    def __getitem__(self, symbol):
        if symbol not in self.callbacks:
            raise AttributeError(symbol)
        return ctypes.CDLL(None)._FuncPtr(ctypes.cast(self.callbacks[symbol], ctypes.c_void_p).value)

    def _callback(self, key, function):
        def call(*args):
            self.calls.append(key)
            try:
                return self.failing.get(key) or getattr(self, key)(*args) or 0
            except Exception as error:  # it cannot cross the C call
                self.surprises.append(error)
                return UNKNOWN

        parameters = [ctypes.c_void_p if kind is ctypes.c_char_p else kind for kind in function.parameters]
        return ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(call)

    @property
    def current(self):
        return getattr(self.thread, "device", 0)

    def _keep(self, out, value):
        out[0] = handle = next(self._ids)
        self.objects[handle] = value

    def _bytes_at(self, address, size):
        (found,) = (
            data[address - start :][:size]
            for start, (data, _) in self.memory.items()
            if start <= address <= start + len(data) - size
        )
        return found.ctypes.data

    def error_name(self, status, out):
        out[0] = _NAME

    def error_text(self, status, out):
        out[0] = _TEXT

    def clear_error(self):
        pass

    def synchronize(self, stream):
        pass

    def device_count(self, out):
        out[0] = len(self.targets)

    def device_properties(self, out, index):
        data = properties(self.release, self.targets[index], **self.described)
        ctypes.memmove(out, data, len(data))

    def version(self, out):
        out[0] = self.release[0] * 10_000_000 + self.release[1] * 100_000

    driver_version = version

    def get_device(self, out):
        out[0] = self.current

    def set_device(self, index):
        self.thread.device = index

    def is_capturing(self, stream, out):
        out[0] = self.capturing

    def swap_capture_mode(self, mode):
        mode[0], self.thread.mode = getattr(self.thread, "mode", 0), mode[0]

    def load_module(self, out, image):
        sections_at, size, count = struct.unpack("<40xQ10xHH2x", ctypes.string_at(image, 64))
        code = ctypes.string_at(image, sections_at + size * count)
        # HIP goes by the ELF header. The emulator goes by the metadata, and so takes only the chip's own code.
        if get_arch(elf_flags.target_of(int.from_bytes(code[48:52], "little"))) != get_arch(self.targets[self.current]):
            return NO_BINARY
        return self._keep(out, (self.current, self.machines[self.current].load(code)))

    def get_function(self, out, module, name):
        index, loaded = self.objects[module]
        self._keep(out, (index, loaded.kernel(ctypes.string_at(name).decode())))

    def launch(self, function, x, y, z, bx, by, bz, shared, stream, parameters, extra):
        index, kernel = self.objects[function]
        if index != self.current:
            return INVALID_DEVICE
        self.stream = stream
        args = [ctypes.string_at(parameters[i], arg.size) for i, arg in enumerate(kernel.info.explicit_args)]
        return kernel.launch((x, y, z), (bx, by, bz), args, shared)

    def allocate(self, out, size):
        assert self.thread.mode == abi.CAPTURE_MODE_RELAXED
        padded = np.full(size + 256, 0xCD, np.uint8)
        data = padded[-padded.ctypes.data % 256 :][:size]
        mapping = self.machines[self.current].map(data, boundary=0)  # which keeps the alignment
        out[0] = address = mapping.address
        self.memory[address] = data, mapping

    def free(self, address):
        self.memory.pop(address)[1].close()

    def copy_in(self, address, source, size, stream):
        ctypes.memmove(self._bytes_at(address, size), source, size)

    def copy_out(self, target, address, size, stream):
        ctypes.memmove(target, self._bytes_at(address, size), size)

    def create_array(self, out, descriptor):
        layout = descriptor.contents
        (dtype,) = (name for name, code in abi.ARRAY_FORMATS.items() if code == layout.Format)
        self._keep(out, np.zeros((layout.Height, layout.Width, layout.NumChannels), dtype))

    def copy_2d(self, descriptor, stream):
        copy = descriptor.contents
        host, on_gpu = (0, 2) if self.release < (6, 0) else (1, 10)  # hipMemoryType
        inward = copy.srcMemoryType == host
        array = self.objects[copy.dstArray if inward else copy.srcArray]
        assert {copy.srcMemoryType, copy.dstMemoryType} == {host, on_gpu}
        assert (copy.Height, copy.WidthInBytes) == (len(array), array[0].nbytes)
        assert (copy.srcPitch if inward else copy.dstPitch) == copy.WidthInBytes
        ends = (array.ctypes.data, copy.srcHost) if inward else (copy.dstHost, array.ctypes.data)
        ctypes.memmove(*ends, array.nbytes)

    def create_texture(self, out, resource, sampler, view):
        copy = abi.TextureDescriptor.from_buffer_copy(sampler.contents)
        self._keep(out, (self.objects[resource.contents.res[0]], copy))

    def create_surface(self, out, resource):
        self._keep(out, self.objects[resource.contents.res[0]])

    def destroy_array(self, handle):
        del self.objects[handle]

    destroy_texture = destroy_surface = destroy_array
