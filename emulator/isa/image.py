"""Loads, stores, samples and gathers on 2D images of one level."""

from collections.abc import Callable, Iterator

import numpy as np

from ..arrays import Array
from ..decode.instruction import Instruction, Reader, Step
from ..faults import Trap, unsupported
from ..state.images import ADDRESS_MODES, LINEAR, TRUNCATES, UNNORMALISED, Image
from ..state.waves import Waves
from .registry import decodes
from .vmem import take_cache_policy

_SUBTEXELS = 256  # a filter's weights have eight bits

# Takes the image, the sampler's words and each address register of the active lanes. Gives [n, 4] words.
_Read = Callable[[Image, list[int], list[Array]], Array]


class _Operands:
    def __init__(self, i: Instruction, addresses: int, kind: str = "u32", whole: int = 0) -> None:
        """The first `whole` addresses are words even where `a16` makes the others halves."""
        take_cache_policy(i)
        if i.modifiers.pop("dim", "") != "SQ_RSRC_IMG_2D":
            raise unsupported("images that are not 2D")
        self.mask = i.number("dmask")
        self.channels = [k for k in range(4) if self.mask >> k & 1]
        names = (
            i.operands[1].removeprefix("[").removesuffix("]").split(",") if i.operands[1][0] == "[" else [i.operands[1]]
        )
        words = [f"v{i.operand(name).first + k}" for name in names for k in range(i.operand(name).size)]
        places = [(word, "u32", 0) for word in words[:whole]]
        if i.flag("a16"):
            places += [(word, kind.replace("32", "16"), half) for word in words[whole:] for half in range(2)]
        else:
            places += [(word, kind, 0) for word in words[whole:]]
        self.addresses: list[Reader] = [i.source(*place) for place in places[:addresses]]
        self._descriptors = [i.registers(index) for index in range(2, len(i.operands))]
        self._generation = i.target.generation

    def each_image(self, w: Waves) -> Iterator[tuple[Image, list[int], Array, list[Array]]]:
        """Each image and sampler in use, with the [waves, lanes] that use them and those lanes' addresses."""
        active = w.agreed(w.exec, "which lanes access an image")
        registers = np.concatenate([w.s[each.first : each.first + each.size, :, 0] for each in self._descriptors]).T
        words = w.agreed(registers[:, None], "an image's descriptor", np.asarray(w.exec.any(axis=1))[:, None])[:, 0]
        addresses = [w.agreed(read(w), "an image coordinate", w.exec) for read in self.addresses]
        for chosen in np.unique(words[active.any(axis=1)], axis=0):
            lanes = active & (words == chosen).all(axis=1, keepdims=True)
            image = Image.described_by(chosen[:8], w.memory, self._generation)
            yield image, chosen[8:].tolist(), lanes, [values[lanes] for values in addresses]


def _reading(i: Instruction, operands: _Operands, channels: list[int], read: _Read) -> Step:
    first = i.registers(0, written=True).first

    def step(w: Waves) -> None:
        words = np.zeros((w.count, w.lanes, len(channels)), np.uint32)
        for image, sampler, lanes, addresses in operands.each_image(w):
            words[lanes] = read(image, sampler, addresses)[:, channels]
        w.set_vectors(first, words)

    return step


@decodes(r"image_get_resinfo", "vmem")
def _size(i: Instruction) -> Step:
    i.queues = ("load",)
    i.ignore("unorm")
    operands = _Operands(i, 1)
    return _reading(i, operands, operands.channels, lambda image, *_: np.array([[*image.texels.shape[1::-1], 0, 1]]))


@decodes(r"image_load", "vmem")
def _load(i: Instruction) -> Step:
    i.queues = ("load",)
    i.ignore("unorm")
    operands = _Operands(i, 2)
    return _reading(i, operands, operands.channels, lambda image, _, at: image.as_words(image.fetch(*at)))


@decodes(r"image_store", "vmem")
def _store(i: Instruction) -> Step:
    i.queues = ("store",)
    i.ignore("unorm")
    operands, data = _Operands(i, 2), i.registers(0)

    def step(w: Waves) -> None:
        words = w.agreed(w.get_vectors(data.first, data.size), "an image store", w.exec)
        for image, _, lanes, (x, y) in operands.each_image(w):
            if image.format.number != "uint" or operands.channels != list(range(image.format.channels)):
                raise unsupported("image stores that convert, or leave channels out")
            if not image.texels.flags.writeable:
                raise Trap("bounds", "a store to an image that is read-only")
            inside = image.contains(x, y)
            values = np.minimum(words[lanes][inside], np.iinfo(image.texels.dtype).max)
            w.memory.store(image.texels, (y[inside], x[inside]), values)

    return step


def _wrapped(index: Array, size: int, mode: int) -> Array:
    if mode not in ADDRESS_MODES.values():
        raise unsupported(f"the address mode {mode}")
    turn = index % (2 * size)
    choices = {"wrap": index % size, "mirror": np.minimum(turn, 2 * size - 1 - turn), "clamp": index.clip(0, size - 1)}
    return next((indices for name, indices in choices.items() if ADDRESS_MODES[name] == mode), index)


@decodes(r"image_(sample|gather4)_lz(_o|)", "vmem")
def _sample(i: Instruction, name: str, displaced: str) -> Step:
    i.queues = ("sample",)
    unnormalised, operands = i.flag("unorm"), _Operands(i, 2 + bool(displaced), "f32", int(bool(displaced)))

    def read(image: Image, sampler: list[int], addresses: list[Array]) -> Array:
        spreads = name == "gather4" or bool(sampler[2] >> LINEAR & 1)
        corners, weights = [], []
        for axis, coordinate in enumerate(addresses[-2:]):
            size = image.texels.shape[1 - axis]
            position = coordinate.astype(np.float64) * (1 if unnormalised or sampler[0] >> UNNORMALISED & 1 else size)
            fixed = np.nan_to_num(position).clip(-(2.0**30), 2.0**30) * _SUBTEXELS - (_SUBTEXELS // 2) * spreads
            fixed = np.floor(fixed if sampler[0] >> TRUNCATES & 1 else fixed + 0.5).astype(np.int64)
            index = fixed // _SUBTEXELS
            if displaced:
                index += (addresses[0] << 26 - 8 * axis).view(np.int32) >> 26
            corners.append([_wrapped(index + k, size, sampler[0] >> 3 * axis & 7) for k in range(2)])
            weights.append((fixed % _SUBTEXELS / _SUBTEXELS)[:, None])
        if not spreads:
            return image.as_words(image.fetch(corners[0][0], corners[1][0]))
        a, b, c, d = (image.fetch(corners[0][x], corners[1][y]) for x, y in ((0, 1), (1, 1), (1, 0), (0, 0)))
        if name == "gather4":
            return np.stack([image.as_words(texel)[:, operands.channels[0]] for texel in (a, b, c, d)], axis=1)
        across, down = weights
        return image.as_words((d * (1 - across) + c * across) * (1 - down) + (a * (1 - across) + b * across) * down)

    return _reading(i, operands, [0, 1, 2, 3] if name == "gather4" else operands.channels, read)
