"""The C functions, structures and constants that HIP and CUDA's driver share. Tests compare them with the headers."""

from ctypes import CDLL, POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

SUCCESS = 0
CAPTURE_MODE_RELAXED = 2
MEMORY_TYPE_HOST = 1
RESOURCE_TYPE_ARRAY = 0
READ_AS_INTEGER = 1
NORMALIZED_COORDINATES = 2
FILTER_MODES = {"point": 0, "linear": 1}
ADDRESS_MODES = {"wrap": 0, "clamp": 1, "mirror": 2, "border": 3}
ARRAY_FORMATS = {
    "uint8": 0x01,
    "uint16": 0x02,
    "uint32": 0x03,
    "int8": 0x08,
    "int16": 0x09,
    "int32": 0x0A,
    "float16": 0x10,
    "float32": 0x20,
}


class ArrayDescriptor(Structure):
    _fields_ = (
        ("Width", c_size_t),
        ("Height", c_size_t),
        ("Depth", c_size_t),
        ("Format", c_int),
        ("NumChannels", c_uint),
        ("Flags", c_uint),
    )


def _copy_side(side: str) -> list[tuple[str, type[c_int | c_size_t | c_void_p]]]:
    return [
        (f"{side}XInBytes", c_size_t),
        (f"{side}Y", c_size_t),
        (f"{side}MemoryType", c_int),
        (f"{side}Host", c_void_p),
        (f"{side}Device", c_void_p),
        (f"{side}Array", c_void_p),
        (f"{side}Pitch", c_size_t),
    ]


class Copy2D(Structure):
    _fields_ = (*_copy_side("src"), *_copy_side("dst"), ("WidthInBytes", c_size_t), ("Height", c_size_t))


class ResourceDescriptor(Structure):
    """`res` is a union, of which only the first member, an array's handle, is used."""

    _fields_ = (("resType", c_int), ("res", c_void_p * 16), ("flags", c_uint))


class TextureDescriptor(Structure):
    _fields_ = (
        ("addressMode", c_int * 3),
        ("filterMode", c_int),
        ("flags", c_uint),
        ("maxAnisotropy", c_uint),
        ("mipmapFilterMode", c_int),
        ("mipmapLevelBias", c_float),
        ("minMipmapLevelClamp", c_float),
        ("maxMipmapLevelClamp", c_float),
        ("borderColor", c_float * 4),
        ("reserved", c_int * 12),
    )


class Function(NamedTuple):
    """One call's names in the two libraries, None where one has no need of it. Each returns a status."""

    hip: str | None
    cuda: str | None
    parameters: tuple[Any, ...]


_Handle = c_void_p  # a module, function, stream, array or context
_Address = c_uint64  # on the device; texture and surface objects too
_Int, _Size, _HandleOut, _AddressOut = POINTER(c_int), POINTER(c_size_t), POINTER(_Handle), POINTER(_Address)
_Resource = POINTER(ResourceDescriptor)

FUNCTIONS = {
    "error_name": Function("hipDrvGetErrorName", "cuGetErrorName", (c_int, POINTER(c_char_p))),
    "error_text": Function("hipDrvGetErrorString", "cuGetErrorString", (c_int, POINTER(c_char_p))),
    "clear_error": Function("hipGetLastError", None, ()),
    "version": Function("hipRuntimeGetVersion", None, (_Int,)),
    "driver_version": Function("hipDriverGetVersion", None, (_Int,)),
    "memory_info": Function("hipMemGetInfo", None, (_Size, _Size)),
    "init": Function(None, "cuInit", (c_uint,)),
    "device_count": Function("hipGetDeviceCount", "cuDeviceGetCount", (_Int,)),
    "device_properties": Function("hipGetDevicePropertiesR0600", None, (c_void_p, c_int)),
    "device_at": Function(None, "cuDeviceGet", (_Int, c_int)),
    "device_name": Function(None, "cuDeviceGetName", (c_char_p, c_int, c_int)),
    "device_attribute": Function(None, "cuDeviceGetAttribute", (_Int, c_int, c_int)),
    "get_device": Function("hipGetDevice", None, (_Int,)),
    "set_device": Function("hipSetDevice", None, (c_int,)),
    "retain_context": Function(None, "cuDevicePrimaryCtxRetain", (_HandleOut, c_int)),
    "get_context": Function(None, "cuCtxGetCurrent", (_HandleOut,)),
    "set_context": Function(None, "cuCtxSetCurrent", (_Handle,)),
    "load_module": Function("hipModuleLoadData", None, (_HandleOut, c_char_p)),
    "compile_module": Function(None, "cuModuleLoadDataEx", (_HandleOut, c_char_p, c_uint, _Int, _HandleOut)),
    "get_function": Function("hipModuleGetFunction", "cuModuleGetFunction", (_HandleOut, _Handle, c_char_p)),
    "parameter_info": Function(None, "cuFuncGetParamInfo", (_Handle, c_size_t, _Size, _Size)),
    "get_attribute": Function(None, "cuFuncGetAttribute", (_Int, c_int, _Handle)),
    "set_attribute": Function(None, "cuFuncSetAttribute", (_Handle, c_int, c_int)),
    "launch": Function(
        "hipModuleLaunchKernel", "cuLaunchKernel", (_Handle, *[c_uint] * 7, _Handle, _HandleOut, _HandleOut)
    ),
    "synchronize": Function("hipStreamSynchronize", "cuStreamSynchronize", (_Handle,)),
    "is_capturing": Function("hipStreamIsCapturing", "cuStreamIsCapturing", (_Handle, _Int)),
    "swap_capture_mode": Function("hipThreadExchangeStreamCaptureMode", "cuThreadExchangeStreamCaptureMode", (_Int,)),
    "allocate": Function("hipMalloc", "cuMemAlloc_v2", (_AddressOut, c_size_t)),
    "free": Function("hipFree", "cuMemFree_v2", (_Address,)),
    "copy_in": Function("hipMemcpyHtoDAsync", "cuMemcpyHtoDAsync_v2", (_Address, c_void_p, c_size_t, _Handle)),
    "copy_out": Function("hipMemcpyDtoHAsync", "cuMemcpyDtoHAsync_v2", (c_void_p, _Address, c_size_t, _Handle)),
    "copy_2d": Function("hipMemcpyParam2DAsync", "cuMemcpy2DAsync_v2", (POINTER(Copy2D), _Handle)),
    "create_array": Function("hipArray3DCreate", "cuArray3DCreate_v2", (_HandleOut, POINTER(ArrayDescriptor))),
    "destroy_array": Function("hipArrayDestroy", "cuArrayDestroy", (_Handle,)),
    "create_texture": Function(
        "hipTexObjectCreate", "cuTexObjectCreate", (_AddressOut, _Resource, POINTER(TextureDescriptor), c_void_p)
    ),
    "destroy_texture": Function("hipTexObjectDestroy", "cuTexObjectDestroy", (_Address,)),
    # HIP's takes a hipResourceDesc, which for an array is laid out like the start of ours.
    "create_surface": Function("hipCreateSurfaceObject", "cuSurfObjectCreate", (_AddressOut, _Resource)),
    "destroy_surface": Function("hipDestroySurfaceObject", "cuSurfObjectDestroy", (_Address,)),
}
# No launch needs these, so they are looked up when they are first called.
QUERIES = ("error_name", "error_text", "version", "driver_version", "memory_info")
HIP_5_ERROR_DESCRIPTIONS = ("hipGetErrorName", "hipGetErrorString")  # each takes a status and returns a string


def exports(library: CDLL, symbol: str) -> bool:
    try:
        library[symbol]
    except AttributeError:
        return False
    return True
