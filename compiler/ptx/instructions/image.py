"""2D textures and surfaces, as RDNA's image instructions.

A handle is the address of HIP's texture object: the image's descriptor, and at byte 48 the sampler's.
"""

from collections.abc import Sequence

from ....hardware.arch import MissingCapabilityError
from ..ir import V, joined, split
from ..rounding import nearest_half
from ..syntax import Address, Operand, RefusalError
from ..types import S32, U64, Type
from .op import Op, lowers

_SAMPLER_OFFSET = 48
_UNNORMALISED, _TRUNCATES = 1 << 15, 1 << 27  # in a sampler's first word
_LINEAR = 1 << 20  # in its third
_CHANNELS_IN_ORDER = 0o7654
# By a texel's bytes: the first and last format of that size, and the one that moves its bits as they are.
_GFX10_FORMATS = {1: (1, 6, 5), 2: (7, 19, 11), 4: (20, 61, 20), 8: (62, 71, 62), 16: (75, 77, 75)}
_GFX11_FORMATS = _GFX10_FORMATS | {4: (20, 47, 20), 8: (48, 57, 48), 16: (61, 63, 61)}
# Each generation's formats, and the offset and width of that field in the descriptor's second word.
_FORMATS = {"gfx10": (_GFX10_FORMATS, 20, 9), "gfx11": (_GFX11_FORMATS, 20, 8), "gfx12": (_GFX11_FORMATS, 17, 8)}


def _image(op: Op, operand: Operand) -> tuple[V, tuple[Operand, ...]]:
    """The handle, and the coordinates."""
    try:
        op.frame.unit.arch.require("images", op.name)
    except MissingCapabilityError as error:
        raise RefusalError(str(error)) from None
    if not isinstance(operand, Address) or len(operand.rest) > 1:
        raise RefusalError("expected [handle, {x, y}]; a separate sampler is not supported")
    handle = op.frame.read(operand.base, U64).cast("inttoptr", "ptr addrspace(4)")
    return handle, op.frame.elements(operand.rest[0]) if operand.rest else ()


def _words(handle: V, offset: int, count: int) -> list[V]:
    kind = f"<{count} x i32>"
    return _elements(handle.body.emit(kind, f"load {kind}, {handle.offset(offset)}, align 16"), "i32", count)


def _elements(vector: V, kind: str, count: int) -> list[V]:
    return [vector.body.emit(kind, f"extractelement {vector}, i32 {index}") for index in range(count)]


def _vector(values: Sequence[V]) -> V:
    vector = V(values[0].body, f"<{len(values)} x {values[0].kind}>", "poison")
    for index, value in enumerate(values):
        vector = vector.body.emit(vector.kind, f"insertelement {vector}, {value}, i32 {index}")
    return vector


def _two(op: Op, operands: Sequence[Operand], kind: Type) -> list[V]:
    if len(operands) not in (2, 4):  # four are allowed, and the last two mean nothing
        raise RefusalError("expected two coordinates")
    return [op.frame.read(operand, kind) for operand in operands[:2]]


def _size(op: Op, descriptor: list[V]) -> list[V]:
    size = op.body.call(
        "<2 x float>", "amdgcn.image.getresinfo.2d", "i32 3, i32 0", _vector(descriptor), "i32 0, i32 0"
    )
    return [extent.bits() for extent in _elements(size, "float", 2)]


@lowers("tex tld4")
def _sample(op: Op) -> None:
    """A texture has one level, so a level or a gradient changes nothing."""
    op.need("2d")
    gathers = op.name == "tld4"
    channels = 1 << "rgba".index(op.need("r g b a")) if gathers else 15
    skipped = 0 if gathers else {"level": 1, "grad": 2}.get(op.take("base level grad"), 0)
    result = op.type(
        "f16x2" if op.need("v4" if gathers else "v2 v4") == "v2" else "f32 s32 u32" + " f16" * (not gathers)
    )
    kind = op.type("f32" if gathers else "f32 s32")
    target, place, *rest = op.expect(2 + skipped, 3 + skipped)
    handle, coordinates = _image(op, place)
    x, y = _two(op, coordinates, kind)
    sampler = _words(handle, _SAMPLER_OFFSET, 4)
    # NVIDIA's point sample is the texel that the coordinate lies in. AMD's would round the coordinate first.
    sampler[0] = sampler[0] | (sampler[2] & _LINEAR).eq(0).choose(0 if gathers else _TRUNCATES, 0)
    if kind is S32:
        x, y, sampler[0] = x.cast("sitofp", "float") + 0.5, y.cast("sitofp", "float") + 0.5, sampler[0] | _UNNORMALISED
    # A channel that the texture lacks is zero on NVIDIA, where HIP's descriptor makes the fourth a one.
    descriptor = _words(handle, 0, 8)
    descriptor[3] = (descriptor[3] & 0o7000).eq(0o1000).choose(descriptor[3] & ~0o7000, descriptor[3])
    offsets = [_two(op, op.frame.elements(operand), S32) for operand in rest[skipped:]]
    packed = [across & 63 | (down & 63) << 8 for across, down in offsets]
    intrinsic = f"amdgcn.image.{'gather4' if gathers else 'sample'}.lz{'.o' * len(packed)}.2d"
    arguments: list[V | str] = [
        f"i32 {channels}",
        *packed,
        x,
        y,
        _vector(descriptor),
        _vector(sampler),
        "i1 0, i32 0, i32 0",
    ]
    values = _elements(op.body.call("<4 x float>", intrinsic, *arguments), "float", 4)
    if result.element.name == "f16":
        values = split(joined([nearest_half(value) for value in values]), 4 // result.lanes)
    if not gathers:
        op.frame.unit.approximate.add(f"{op.word}, if its texture is filtered")
    _write(op, target, values, result)


def _write(op: Op, target: Operand, values: Sequence[V], kind: Type) -> None:
    if len(targets := op.frame.elements(target)) != len(values):
        raise RefusalError(f"expected {len(values)} destination(s)")
    for each, value in zip(targets, values, strict=True):
        op.frame.write(each, value, kind, wider=True)


@lowers("txq suq")
def _query(op: Op) -> None:
    axis = op.need("width height") == "height"
    handle, _ = _image(op, op.expect(2)[1])
    op.put(_size(op, _words(handle, 0, 8))[axis], op.type("b32"))


@lowers("suld sust")
def _surface(op: Op) -> None:
    """These move bytes, so the descriptor is given a format that converts nothing."""
    op.need("b")
    op.need("2d")
    op.take("ca cg cs cv wb wt")
    count, kind, edge = int(op.take("v2 v4", "v1")[1]), op.type("b8 b16 b32 b64"), op.need("trap clamp zero")
    size, (data, place) = count * kind.width // 8, op.expect(2)[:: 1 if op.name == "suld" else -1]
    handle, coordinates = _image(op, place)
    formats, offset, width = _FORMATS[op.frame.unit.arch.isa]
    if size not in formats:
        raise RefusalError("a texel has at most 16 bytes")
    first, last, raw = formats[size]
    (byte, y), descriptor, field = _two(op, coordinates, S32), _words(handle, 0, 8), (1 << width) - 1 << offset
    # An image instruction moves one whole texel, so an access of another size would silently move other bytes.
    stored = (descriptor[1] & field) >> offset
    illegal = (stored < first) | (stored > last) | (byte & size - 1).ne(0)
    descriptor[1], descriptor[3] = descriptor[1] & ~field | raw << offset, descriptor[3] & ~0xFFF | _CHANNELS_IN_ORDER
    position = [byte.shifted_right(size.bit_length() - 1, True), y]
    if edge != "zero":
        extents = _size(op, descriptor)
        if edge == "trap":
            illegal |= ~(position[0].below(extents[0]) & position[1].below(extents[1]))
        position = [at.call("smin", extent - 1).call("smax", 0) for at, extent in zip(position, extents, strict=True)]
    op.body.trap_if(illegal)
    words = max(size // 4, 1)
    moved = "float" if words == 1 else f"<{words} x float>"
    arguments: list[V | str] = [f"i32 {(1 << words) - 1}", *position, _vector(descriptor), "i32 0, i32 0"]
    if op.name == "suld":
        whole = op.body.call(moved, "amdgcn.image.load.2d", *arguments).cast("bitcast", f"i{32 * words}")
        _write(op, data, split(whole.resized(8 * size), count), kind)
    elif len(sources := op.frame.elements(data)) == count:
        whole = joined([op.frame.read(source, kind, wider=True) for source in sources]).resized(32 * words)
        op.body.call("void", "amdgcn.image.store.2d", whole.cast("bitcast", moved), *arguments)
    else:
        raise RefusalError(f"expected {count} value(s)")
