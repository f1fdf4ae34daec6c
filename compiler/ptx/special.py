"""Special registers, and the lanes of a warp. A warp is 32 lanes, so a wave of 64 holds two."""

from collections.abc import Callable

from .ir import Body, V, joined, split
from .syntax import RefusalError

WARP = 32
# Offsets among the hidden arguments of code object version 5.
_BLOCK_COUNTS, _GROUP_SIZES, _DYNAMIC_LDS = 0, 12, 120


def wave_lane(body: Body) -> V:
    return body.call("i32", "amdgcn.mbcnt.hi", "i32 -1", body.call("i32", "amdgcn.mbcnt.lo", "i32 -1", "i32 0"))


def lane(body: Body) -> V:
    return wave_lane(body) & WARP - 1


def from_lane(value: V, source: V) -> V:
    """The value that lane `source` of this warp holds."""
    address = (source | wave_lane(value.body) & WARP) << 2
    return joined(
        [value.body.call("i32", "amdgcn.ds.bpermute", address, word) for word in split(value, value.width // 32)]
    )


def _hidden(body: Body, offset: int, kind: str) -> V:
    pointer = body.call("ptr addrspace(4)", "amdgcn.implicitarg.ptr").offset(offset)
    return body.emit(kind, f"load {kind}, {pointer}, !invariant.load !{{}}")


def _warp_index(body: Body) -> V:
    x, y, z, width, height = (
        special_register(body, f"%{name}") for name in ["tid.x", "tid.y", "tid.z", "ntid.x", "ntid.y"]
    )
    return (z * height + y) * width + x >> 5


_BY_AXIS: dict[str, Callable[[Body, int], V]] = {
    "%tid": lambda body, axis: body.call("i32", f"amdgcn.workitem.id.{'xyz'[axis]}"),
    "%ctaid": lambda body, axis: body.call("i32", f"amdgcn.workgroup.id.{'xyz'[axis]}"),
    "%ntid": lambda body, axis: _hidden(body, _GROUP_SIZES + 2 * axis, "i16").resized(32),
    "%nctaid": lambda body, axis: _hidden(body, _BLOCK_COUNTS + 4 * axis, "i32"),
}
_PLAIN: dict[str, Callable[[Body], V]] = {
    "%laneid": lane,
    "%warpid": _warp_index,
    "%lanemask_eq": lambda body: 1 << lane(body),
    "%lanemask_lt": lambda body: (1 << lane(body)) - 1,
    "%lanemask_le": lambda body: (2 << lane(body)) - 1,
    "%lanemask_ge": lambda body: -1 << lane(body),
    "%lanemask_gt": lambda body: -2 << lane(body),
    "%dynamic_smem_size": lambda body: _hidden(body, _DYNAMIC_LDS, "i32"),
    **dict.fromkeys(("%clock", "%clock64"), lambda body: body.call("i64", "readcyclecounter")),
}


def special_register(body: Body, name: str) -> V:
    stem, _, axis = name.partition(".")
    if stem in _BY_AXIS and axis in ("x", "y", "z"):
        return _BY_AXIS[stem](body, "xyz".index(axis))
    if name not in _PLAIN:
        raise RefusalError(f"{name} is not declared, and is no special register that is supported")
    return _PLAIN[name](body)
