"""One call of attention with any choice of options, forward and backward, held to float64."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gfxforge import ops
from gfxforge.compiler import language as gl
from gfxforge.golden import reference
from gfxforge.golden.cases import Draws
from gfxforge.golden.reference import compare
from tests.ops.parts import same_document

BUILT_IN = {
    "lengths": ("fixed", "padded", "packed", "packed and padded"),
    "band": ("none", "causal", "window"),
    "tensor": ("none", "booleans", "bias", "16-bit bias"),
    "score": ("plain", "soft-cap", "ALiBi", "both"),
    "dropout": (0.0, 0.3),
    "sinks": (False, True),
    "through_lse": (False, True),
    "ratio": (1, 3, 4),
}
# What needs objects of its own.
OTHER_OBJECTS = (
    {"dtype": gl.bf16, "head_dims": (128, 104)},
    {"functions": True, "lengths": "padded"},
    {"head_dims": (37, 21)},
    {"dtype": gl.bf16, "head_dims": (192, 128), "longest": 70},
    {"dtype": gl.bf16, "head_dims": (512, 264), "longest": 50},
)
CELLS = 5, 48


def capped(score, cap):
    return gl.tanh(score * gl.reciprocal(cap)) * cap


def check_gradients(d_out, q, k, v, *starts, device, d_lse=None, same_as=None, kernel=None, **options):
    """`same_as` are options that tell the reference what the functions among `options` do."""
    forward, backward, want_forward, want_backward = (
        getattr(module, f"{'varlen_' if starts else ''}attention{suffix}")
        for module in (ops, reference)
        for suffix in ("", "_backward")
    )
    plain = {name: value for name, value in options.items() if "mod" not in name and name != "block_mask"}
    plain = {name: value for name, value in plain.items() if "max_seqlen" not in name} | (same_as or {})
    out, lse = forward(q, k, v, *starts, **options, return_lse=True, device=device)
    want = want_forward(q, k, v, *starts, **plain)
    assert compare.row_error(out, want).error <= compare.LIMITS[q.dtype.name], compare.row_error(out, want)
    assert compare.lse_error(lse, want).error <= compare.LSE_LIMIT, compare.lse_error(lse, want)

    tables = [name for name in ("mask", "sinks") if options.get(name) is not None and options[name].dtype != bool]
    wanted = {f"{name}_gradient": True for name in tables}
    got = backward(d_out, q, k, v, out, lse, *starts, d_lse=d_lse, **wanted, **options, device=device, kernel=kernel)
    want = want_backward(d_out, q, k, v, *starts, d_lse=d_lse, **plain)
    names, inputs = ["dq", "dk", "dv", *(f"d_{name}" for name in tables)], [q, k, v, *map(options.get, tables)]
    for name, gradient, tensor in zip(names, got, inputs, strict=True):
        assert (gradient.shape, gradient.dtype) == (tensor.shape, tensor.dtype)
        miss = compare.gradient_error(gradient, want, name)
        assert miss.error <= compare.GRADIENT_LIMITS[q.dtype.name], f"{name}: {miss}"
    return got


@dataclass
class Draw:
    lengths: str
    band: str
    tensor: str
    score: str
    dropout: float
    sinks: bool
    through_lse: bool
    ratio: int
    seed: int
    dtype: gl.DType = gl.f16
    head_dims: tuple[int, int] = (64, 48)
    functions: bool = False
    longest: int = 150

    def check(self, device, kernel=None):
        draws = Draws(self.seed)
        random, packed, heads = draws.random, "packed" in self.lengths, 2 * self.ratio
        rooms = random.integers(1, [[self.longest // self.ratio], [self.longest]], (2, 3))
        if packed:
            rooms[random.integers(2), random.integers(3)] = 0
        else:
            rooms = rooms[:, :1].repeat(2, 1)
        sequences, (tokens, keys) = rooms.shape[1], rooms.max(1)
        used = random.integers(rooms // 2 * (random.random(rooms.shape) < 0.8), rooms + 1)
        used = used if "padded" in self.lengths else rooms
        starts = [np.cumsum([0, *each]) for each in rooms] if packed else []

        def tensor(side, count, width, dtype=self.dtype):
            """Padding, and the tokens after the last sequence, hold NaN."""
            entries = [draws.normal(dtype, room, count, width) for room in rooms[side]]
            for entry, length in zip(entries, used[side], strict=True):
                entry[length:] = np.nan
            if packed:
                return np.concatenate([*entries, np.full((2 + side, count, width), np.nan, entries[0].dtype)])
            return np.stack(entries).swapaxes(1, 2)

        (depth, width), options, same_as = self.head_dims, {}, {}
        tensors = tensor(0, heads, width), tensor(0, heads, depth), tensor(1, 2, depth), tensor(1, 2, width)
        if self.through_lse:
            options["d_lse"] = tensor(0, heads, 1, None)
        if "padded" in self.lengths:
            options |= {"q_lens": used[0], "kv_lens": used[1].astype(np.int32)}
        options["causal" if self.band == "causal" else "diagonal"] = ("top_left", "bottom_right")[random.integers(2)]
        if self.band == "window":
            options["window"] = tuple(map(int, random.integers(0, 70, 2)))
        if self.score in ("soft-cap", "both"):
            options["softcap"] = 2.0
        if self.score in ("ALiBi", "both"):
            options["alibi_slopes"] = draws.uniform(0, 0.1, heads)
        if self.dropout:
            options |= {"dropout": self.dropout, "seed": int(random.integers(1 << 64, dtype=np.uint64))}
        if self.sinks:
            options["sinks"] = draws.normal(None, *((sequences, heads), (heads,), (sequences, 1))[random.integers(3)])
        if self.tensor != "none" and not packed:
            shape = [size if random.random() < 0.7 else 1 for size in (sequences, heads, tokens, keys)]
            visible = random.random(shape) < 0.9
            visible[..., 32:64], visible[..., 64:96] = random.permutation([False, True])
            bias = draws.normal(self.dtype if self.tensor == "16-bit bias" else None, *shape)
            options["mask"] = (
                visible if self.tensor == "booleans" else np.where(visible, bias, -np.inf).astype(bias.dtype)
            )
        if self.functions:
            same_as = self._with_functions(options, random, (sequences, heads, tokens, keys), packed)
        try:
            check_gradients(*tensors, *starts, **options, same_as=same_as, device=device, kernel=kernel)
        except AssertionError as error:
            raise AssertionError(f"{self} on {device}: {error}") from None

    def _with_functions(self, options, random, shape, packed):
        """A score function that is a soft cap, and a block mask and a mask function that are part of a tensor."""
        for name in ("softcap", "alibi_slopes"):
            options.pop(name, None)
        options["score_mod"] = partial(capped, cap=1.5)
        if packed:
            return {"softcap": 1.5}
        sequences, heads, tokens, keys = shape
        documents = np.sort(random.integers(3, size=(sequences, keys), dtype=np.int32))
        cells = random.integers(3, size=(sequences, heads, gl.cdiv(tokens, CELLS[0]), gl.cdiv(keys, CELLS[1])))
        entry, head, query, key = np.ogrid[:sequences, :heads, :tokens, :keys]
        cell = cells[entry, head, query // CELLS[0], key // CELLS[1]]
        shown = (cell == 1) | (
            (cell == 2) & (documents[entry, key] == documents[entry, np.minimum(query * 7, keys - 1)])
        )
        options["mask_mod"] = partial(same_document, documents=documents)
        options["block_mask"] = ops.BlockGrid(cells.astype(np.uint8), CELLS)
        if (mask := options.get("mask", np.True_)).dtype == bool:
            return {"softcap": 1.5, "mask": mask & shown}
        options["mask"] = np.broadcast_to(mask, shape).copy()
        return {"softcap": 1.5, "mask": np.where(shown, mask, -np.inf).astype(mask.dtype)}


def draws(seed, count, **fixed):
    """Each option goes through its choices in an order of its own, so a few draws meet every choice."""
    random = np.random.default_rng(seed)
    orders = {
        name: np.concatenate([random.permutation(len(each)) for _ in range(count)]) for name, each in BUILT_IN.items()
    }
    return [
        Draw(**{name: BUILT_IN[name][order[index]] for name, order in orders.items()} | fixed, seed=1000 * seed + index)
        for index in range(count)
    ]
