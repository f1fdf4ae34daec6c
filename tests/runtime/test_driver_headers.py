"""Our ctypes declarations against HIP's and CUDA's own headers, which Triton's wheel carries."""

# needs: triton
import ctypes
import importlib.util
import re
from functools import cache
from pathlib import Path

import pytest

from gfxforge.runtime.gpu import abi, cuda, hip_library

SCALARS = {"char": ctypes.c_char, "int": ctypes.c_int, "unsigned": ctypes.c_uint, "float": ctypes.c_float}
SCALARS |= {"size_t": ctypes.c_size_t, "long": ctypes.c_uint64}


@cache
def header(api):
    backends = Path(importlib.util.find_spec("triton").origin).with_name("backends")
    names = ("hip_runtime_api.h", "driver_types.h", "texture_types.h", "surface_types.h")
    files = (
        [backends / "amd/include/hip" / name for name in names]
        if api == "hip"
        else [backends / "nvidia/include/cuda.h"]
    )
    return re.sub(
        r"/\*.*?\*/|//[^\n]*|__dparm\(\w+\)", "", "".join(file.read_text() for file in files), flags=re.DOTALL
    )


def constant(api, name):
    if match := re.search(rf"(?:#define {name}\s+|\b{name}\s*=\s*)(\w+)", header(api)):
        return int(match[1], 0)
    before = re.search(rf"(\w+)(?:\s*=\s*\w+)?,\s*{name}\b", header(api))[1]
    return constant(api, before) + 1


def c_type(api, spelling):
    """The ctypes type that is laid out as a C type is. All pointers are alike."""
    if "*" in spelling:
        return ctypes.c_void_p
    name = spelling.split()[-1]
    if name in SCALARS:
        return SCALARS[name]
    if alias := re.search(rf"typedef ([\w\s*]+?)\s*\b{name};", header(api)):
        return c_type(api, alias[1])
    before = header(api)[: re.search(rf"\}}\s*{name}[;,]", header(api)).start()]
    definition = before[before.rindex("typedef") :]
    return ctypes.c_int if definition.startswith("typedef enum") else record(api, definition.partition("{")[2])


def record(api, body, base=ctypes.Structure):
    nested = {}
    while inner := re.search(r"(struct|union)\s*\{([^{}]*)\}", body):
        name = f"nested{len(nested)}"
        nested[name] = ctypes.Union if inner[1] == "union" else ctypes.Structure, inner[2]
        body = body.replace(inner[0], f"{name} ", 1)

    def build(base, text):
        fields = []
        for kind, name, length, bits in re.findall(r"([\w\s*]+?)\s*\b(\w+)(?:\[(\d+)\])?\s*(?::\s*(\d+))?;", text):
            member = build(*nested[kind.strip()]) if kind.strip() in nested else c_type(api, kind)
            fields.append((name, member, int(bits)) if bits else (name, member * int(length) if length else member))
        return type("Record", (base,), {"_fields_": fields})

    return build(base, body)


def layout(structure):
    return [(name, getattr(structure, name).offset, getattr(structure, name).size) for name, *_ in structure._fields_]


def shape(kind):
    """What matters to a call: the size and, for a pointer to a known thing, that thing's size."""
    target = getattr(kind, "_type_", None)
    return ctypes.sizeof(kind), ctypes.sizeof(target) if isinstance(target, type) else None


@pytest.mark.parametrize(
    ("api", "key"), [(api, key) for key in abi.FUNCTIONS for api in ("hip", "cuda") if getattr(abi.FUNCTIONS[key], api)]
)
def test_prototype(api, key):
    function = abi.FUNCTIONS[key]
    symbol = getattr(function, api)
    renamed = re.search(rf"#define (\w+)\s+(?:\w+\()?{symbol}\b", header(api))
    assert renamed or not re.search(rf"#define {symbol}\s+(?:\w+\()?{symbol}(_v\d|R\d+)", header(api)), "superseded"
    name = renamed[1] if renamed else symbol
    declared = re.search(rf"(?:hipError_t|CUresult CUDAAPI)\s+{name}\s*\(([^)]*)\)", header(api))[1]
    theirs = [re.sub(r"\w+\s*$", "", parameter) for parameter in declared.split(",") if parameter != "void"]
    assert len(theirs) == len(function.parameters)
    for spelling, ours in zip(theirs, function.parameters, strict=True):
        size, target = shape(ours)
        assert size == ctypes.sizeof(c_type(api, spelling)), spelling
        if target is not None and "hipResourceDesc" not in spelling:
            assert target == ctypes.sizeof(c_type(api, spelling.rpartition("*")[0])), spelling


@pytest.mark.parametrize(
    ("ours", "names"),
    [
        (abi.ArrayDescriptor, ("HIP_ARRAY3D_DESCRIPTOR", "CUDA_ARRAY3D_DESCRIPTOR")),
        (abi.Copy2D, ("hip_Memcpy2D", "CUDA_MEMCPY2D")),
        (abi.ResourceDescriptor, ("HIP_RESOURCE_DESC", "CUDA_RESOURCE_DESC")),
        (abi.TextureDescriptor, ("HIP_TEXTURE_DESC", "CUDA_TEXTURE_DESC")),
    ],
)
def test_structure(ours, names):
    assert layout(ours) == layout(c_type("hip", names[0])) == layout(c_type("cuda", names[1]))


def test_hips_own_structures():
    properties, resource = c_type("hip", "hipDeviceProp_t"), c_type("hip", "hipResourceDesc")
    offsets = [getattr(properties, name).offset for name in hip_library.Layout._fields[1:]]
    assert (ctypes.sizeof(properties), *offsets) == hip_library.LAYOUT
    assert resource.res.offset == abi.ResourceDescriptor.res.offset
    assert ctypes.sizeof(resource) <= ctypes.sizeof(abi.ResourceDescriptor)


def test_constants():
    formats = {"float16": "HALF", "float32": "FLOAT"}
    formats |= {f"{u}int{n}": f"{'UN' * len(u)}SIGNED_INT{n}" for u in ("", "u") for n in (8, 16, 32)}
    alike = {"TRSF_READ_AS_INTEGER": abi.READ_AS_INTEGER, "TRSF_NORMALIZED_COORDINATES": abi.NORMALIZED_COORDINATES}
    alike |= {"RESOURCE_TYPE_ARRAY": abi.RESOURCE_TYPE_ARRAY}
    alike |= {f"AD_FORMAT_{formats[dtype]}": code for dtype, code in abi.ARRAY_FORMATS.items()}
    alike |= {f"TR_FILTER_MODE_{name.upper()}": code for name, code in abi.FILTER_MODES.items()}
    alike |= {f"TR_ADDRESS_MODE_{name.upper()}": code for name, code in abi.ADDRESS_MODES.items()}
    in_hip = {f"HIP_{name}": value for name, value in alike.items()} | {
        "hipSuccess": abi.SUCCESS,
        "hipStreamCaptureModeRelaxed": abi.CAPTURE_MODE_RELAXED,
        "hipMemoryTypeHost": abi.MEMORY_TYPE_HOST,
        "hipMemoryTypeArray": hip_library.HIP.memory_type_array,
        "hipResourceTypeArray": abi.RESOURCE_TYPE_ARRAY,
    }
    in_cuda = {f"CU_{name}": value for name, value in alike.items()} | {
        "CUDA_SUCCESS": abi.SUCCESS,
        "CU_STREAM_CAPTURE_MODE_RELAXED": abi.CAPTURE_MODE_RELAXED,
        "CU_MEMORYTYPE_HOST": abi.MEMORY_TYPE_HOST,
    }
    for name, value in vars(cuda).items():
        if name.isupper() and isinstance(value, int):
            in_cuda[("CUDA_" if name.startswith(("ERROR", "ARRAY3D")) else "CU_") + name] = value
    assert {name: constant("hip", name) for name in in_hip} == in_hip
    assert {name: constant("cuda", name) for name in in_cuda} == in_cuda
