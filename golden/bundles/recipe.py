"""What a bundle is made from, and the tensors that follow from it."""

from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ..files import GoldenError
from .bundle import Arrays
from .execute import exact_gradients, exact_result, stored_gradients, stored_result
from .graph import MAX_ELEMENTS, Graph, Tensor, default_scale
from .nodes import BACKWARD, DESCALES, DTYPES, FORWARD, LENGTHS

# The types of the inputs and of the output.
STORAGE = {"f16": ("half", "half"), "bf16": ("bfloat16", "bfloat16"), "fp8": ("fp8_e4m3", "bfloat16")}
CAUSAL = ("none", "top_left", "bottom_right")
AMPLITUDES = (2.0**-6, 2.0**6)

_FP8_MAX = np.float32(448)


@dataclass(frozen=True)
class Recipe:
    dtype: str
    q_dims: tuple[int, ...]  # batch, heads, rows, head size
    v_dims: tuple[int, ...]  # batch, KV heads, keys, head size of V
    seed: int = 42
    causal: str = "none"
    window_left: int = -1
    window_right: int = -1
    stats: bool = False
    seq_lens_q: tuple[int, ...] | None = None
    seq_lens_kv: tuple[int, ...] | None = None
    amplitude: float = 1.0  # inputs are uniform between its negative and itself
    scale: float | None = None
    backward: bool = False
    bias_dims: tuple[int, ...] | None = None  # of an additive mask, whose gradient is written too

    def __post_init__(self) -> None:
        rules = [
            ("dtype", self.dtype in STORAGE, f"one of {', '.join(STORAGE)}"),
            ("causal", self.causal in CAUSAL, f"one of {', '.join(CAUSAL)}"),
            ("q_dims", _are_dims(self.q_dims), "B,H,S,D, each from 1 to 2^28"),
            ("v_dims", _are_dims(self.v_dims), "B,H,S,D, each from 1 to 2^28"),
            ("v_dims", self.v_dims[:1] == self.q_dims[:1], "of the same batch size as --q-dims"),
            ("seed", 0 <= self.seed < 2**32, "from 0 to 2^32 - 1"),
            ("window_left", -1 <= self.window_left < MAX_ELEMENTS, "from 0 to 2^28 - 1, or -1 for no bound"),
            ("window_right", -1 <= self.window_right < MAX_ELEMENTS, "from 0 to 2^28 - 1, or -1 for no bound"),
            ("amplitude", AMPLITUDES[0] <= self.amplitude <= AMPLITUDES[1], "from 1/64 to 64"),
            ("scale", self.scale is None or abs(self.scale) <= 64, "from -64 to 64"),
            ("dtype", not (self.backward and self.dtype == "fp8"), "f16 or bf16 with --backward"),
            ("bias_dims", self.bias_dims is None or self.backward, "left out without --backward"),
            ("bias_dims", self.bias_dims is None or _are_dims(self.bias_dims), "B,H,Sq,Sk, where any may be 1"),
        ]
        for name, holds, rule in rules:
            self._require(name, holds, rule)
        if self.grouped:
            for name, (batch, _, padded, _) in (("seq_lens_q", self.q_dims), ("seq_lens_kv", self.v_dims)):
                lengths = getattr(self, name) or ()
                holds = len(lengths) == batch and all(0 <= length <= padded for length in lengths)
                self._require(name, holds, f"{batch} lengths, each from 0 to {padded}")

    def _require(self, name: str, holds: bool, rule: str) -> None:
        if not holds:
            value = getattr(self, name)
            shown = ",".join(map(str, value)) if isinstance(value, tuple) else "left out" if value is None else value
            raise GoldenError(f"--{name.replace('_', '-')} must be {rule}, not {shown}")

    @property
    def grouped(self) -> bool:
        return self.seq_lens_q is not None or self.seq_lens_kv is not None

    @property
    def hipdnn_dtype(self) -> str:
        return "fp16" if self.dtype == "f16" else self.dtype

    @cached_property
    def graph(self) -> Graph:
        batch, heads, rows, head_dim = self.q_dims
        inputs, output = STORAGE[self.dtype]
        shapes = {
            "q": (inputs, self.q_dims),
            "k": (inputs, (*self.v_dims[:3], head_dim)),
            "v": (inputs, self.v_dims),
            "o": (output, (batch, heads, rows, self.v_dims[3])),
        }
        if self.stats or self.backward:
            shapes["stats"] = ("float", (batch, heads, rows, 1))
        if self.grouped:
            shapes["seq_len_q"] = shapes["seq_len_kv"] = ("int32", (batch, 1, 1, 1) if self.backward else (batch + 1,))
        if self.backward:
            shapes |= {f"d{role}": shapes[role] for role in ("q", "k", "v", "o")}
        if self.bias_dims:
            shapes["attn_mask"] = shapes["dbias"] = (inputs, self.bias_dims)
        if self.dtype == "fp8":
            shapes |= dict.fromkeys(DESCALES, ("float", (1,)))
        node = BACKWARD if self.backward else FORWARD
        tensors = {
            role: Tensor.packed(node.roles[role].uid, DTYPES[kind], dims) for role, (kind, dims) in shapes.items()
        }
        return Graph(
            node,
            {role: tensors[role] for role in node.roles if role in tensors},
            scale=default_scale(head_dim) if self.scale is None else self.scale,
            bottom_right=self.causal == "bottom_right",
            left=self.window_left,
            right=self.window_right if self.causal == "none" else 0,
        )

    def arrays(self) -> Arrays:
        """Every tensor as it is stored, in the order of their uids."""
        generator = np.random.RandomState(self.seed)  # its stream is frozen, and is the one that torch draws from
        arrays: Arrays = {}
        for role in ("q", "k", "v", "do", "attn_mask"):
            if (tensor := self.graph.tensors.get(role)) is None:
                continue
            words = generator.randint(0, 2**32, tensor.dims, np.uint32)
            draws = ((words & 0xFFFFFF).astype(np.float32) / np.float32(2**23) - 1) * np.float32(self.amplitude)
            if self.dtype == "fp8":
                arrays[role], arrays[f"descale_{role}"] = _quantise(draws)
            else:
                arrays[role] = _half_open(draws.astype(tensor.dtype), self.amplitude)
        lengths = dict(zip(LENGTHS, (self.seq_lens_q, self.seq_lens_kv), strict=True)) if self.grouped else {}
        arrays |= {role: np.array(values, np.int32) for role, values in lengths.items()}
        results = stored_result(self.graph, exact_result(self.graph, arrays))
        if self.backward:
            results |= stored_gradients(self.graph, exact_gradients(self.graph, arrays))
        else:
            arrays |= {role: np.cumsum([0, *arrays[role]], dtype=np.int32) for role in lengths}
        for role, result in results.items():
            if role != "stats" and not np.isfinite(result).all():
                raise GoldenError(f"{self.graph.name(role)} overflows {self.dtype}; lower --amplitude or --scale")
            result[result == 0] = 0  # the sign of a zero can depend on the order in which BLAS sums
        return {role: (arrays | results)[role] for role in self.graph.tensors}


def _are_dims(dims: tuple[int, ...]) -> bool:
    return len(dims) == 4 and all(1 <= dim <= MAX_ELEMENTS for dim in dims)


def _half_open(rounded: NDArray[np.generic], amplitude: float) -> NDArray[np.generic]:
    """A draw that rounds up to the top of the range wraps to the bottom, as in torch."""
    rounded[rounded == rounded.dtype.type(amplitude)] = -amplitude
    return rounded


def _quantise(draws: NDArray[np.float32]) -> tuple[NDArray[np.generic], NDArray[np.float32]]:
    descale = max(np.abs(draws).max() / _FP8_MAX, np.finfo(np.float32).tiny)
    codes = np.clip(draws / descale, -_FP8_MAX, _FP8_MAX).astype(ml_dtypes.float8_e4m3fn)
    return codes, np.array([descale], np.float32)
