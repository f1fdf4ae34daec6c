"""A stand-in for libamdhip64 with two GPUs, which are emulators. It is called through real C function pointers."""

import ctypes
import itertools
import struct
import threading

import numpy as np

from gfxforge.emulator import Machine
from gfxforge.hardware.arch import get_arch
from gfxforge.runtime.gpu import abi, hip
from gfxforge.runtime.gpu.driver import Driver

OUT_OF_MEMORY, INVALID_DEVICE, UNKNOWN = 2, 101, 999
_NAME, _TEXT = b"hipErrorPretend", b"pretended"


class FakeHip:
    """Each method is the function of that key in `abi.FUNCTIONS`. `failing[key]` is a status to return instead."""

    def __init__(self, targets=("gfx90a:sramecc+:xnack-", "gfx1100")):
        self.targets = targets
        self.machines = [Machine(get_arch(target)) for target in targets]
        self.calls, self.failing, self.surprises = [], {}, []
        self.memory, self.objects = {}, {}
        self.capturing = False
        self.thread = threading.local()
        self._ids = itertools.count(1 << 40)
        self._callbacks = {f.hip: self._callback(key, f) for key, f in abi.FUNCTIONS.items() if f.hip}

    def open(self, index):
        return hip.HipDevice(Driver(self, hip.HIP), index)

    def __getitem__(self, symbol):
        return ctypes.CDLL(None)._FuncPtr(ctypes.cast(self._callbacks[symbol], ctypes.c_void_p).value)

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
        name = self.targets[index].encode()
        ctypes.memmove(out + hip.ARCH_NAME_OFFSET, name, len(name))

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
        self._keep(out, (self.current, self.machines[self.current].load(code)))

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
        inward = copy.srcMemoryType == abi.MEMORY_TYPE_HOST
        array = self.objects[copy.dstArray if inward else copy.srcArray]
        assert copy.srcMemoryType + copy.dstMemoryType == abi.MEMORY_TYPE_HOST + hip.HIP.memory_type_array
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
