"""hipDNN's JSON graph of one SDPA node."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..files import GoldenError
from ..reference.dense import head_groups
from .nodes import BACKWARD, DESCALES, DTYPES, LENGTHS, Node

MAX_ELEMENTS = 1 << 28
MAX_SCORES = 1 << 33
MAX_SCALE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Tensor:
    uid: int
    dtype: np.dtype[np.generic]
    dims: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    @classmethod
    def packed(cls, uid: int, dtype: np.dtype[np.generic], dims: tuple[int, ...]) -> "Tensor":
        return cls(uid, dtype, dims, tuple(math.prod(dims[axis + 1 :]) for axis in range(len(dims))))

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def extent(self) -> int:
        """The elements in its file, which has gaps if the strides leave any."""
        return 1 + sum((dim - 1) * stride for dim, stride in zip(self.dims, self.strides, strict=True))

    @property
    def data_type(self) -> str:
        return next(name for name, dtype in DTYPES.items() if dtype == self.dtype)


@dataclass(frozen=True)
class Graph:
    """Row i sees the keys from `diagonal - left` to `diagonal + right`, where -1 is no bound."""

    node: Node
    tensors: Mapping[str, Tensor]  # by role
    scale: float
    bottom_right: bool
    left: int
    right: int

    def __post_init__(self) -> None:
        for role, tensor in self.tensors.items():
            if max(tensor.size, tensor.extent) > MAX_ELEMENTS:
                raise GoldenError(f"{self.name(role)} {list(tensor.dims)} is over the limit of 2^28 elements")
        batch, heads, rows, head_dim = self.tensors["q"].dims
        _, kv_heads, keys, head_dim_v = self.tensors["v"].dims
        if batch * heads * rows * keys > MAX_SCORES:
            raise GoldenError(f"{batch} × {heads} × {rows} × {keys} scores are over the limit of 2^33")
        head_groups(heads, kv_heads)
        wanted_dims: dict[str, tuple[int, ...]] = {
            "v": (batch, kv_heads, keys, head_dim_v),
            "k": (batch, kv_heads, keys, head_dim),
            "o": (batch, heads, rows, head_dim_v),
        }
        wanted_dims |= {f"d{role}": self.tensors[role].dims for role in ("q", "k", "v", "o")}
        if "attn_mask" in self.tensors:
            wanted_dims["dbias"] = dims = self.tensors["attn_mask"].dims
            if any(dim not in (1, full) for dim, full in zip(dims[::-1], (keys, rows, heads, batch), strict=False)):
                raise GoldenError(f"Bias has dims {list(dims)}, which do not broadcast to {[batch, heads, rows, keys]}")
        elif "dbias" in self.tensors:
            raise GoldenError("`dbias_tensor_uid` is set without an `attn_mask_tensor_uid`")
        for role, dims in wanted_dims.items():
            if role in self.tensors and self.tensors[role].dims != dims:
                raise GoldenError(f"{self.name(role)} has dims {list(self.tensors[role].dims)}, not {list(dims)}")
        if "stats" in self.tensors and self.tensors["stats"].dims not in (
            (batch, heads, rows, 1),
            (batch, heads, rows),
        ):
            raise GoldenError(f"LSE has dims {list(self.tensors['stats'].dims)}, not {[batch, heads, rows, 1]}")
        if self.backward and len({self.tensors[role].dtype for role in self.node.required if role != "stats"}) > 1:
            raise GoldenError("Q, K, V, O and their gradients must have one data_type")
        wanted_sizes = dict.fromkeys(DESCALES, (1,)) | dict.fromkeys(LENGTHS, (batch, batch + 1))
        for role, sizes in wanted_sizes.items():
            if role in self.tensors and (size := self.tensors[role].size) not in sizes:
                raise GoldenError(f"{self.name(role)} has {size} elements, not {' or '.join(map(str, sizes))}")

    @property
    def backward(self) -> bool:
        return self.node is BACKWARD

    def name(self, role: str) -> str:
        return self.node.roles[role].name


def _settings(graph: Graph) -> dict[str, object]:
    settings = {
        **graph.node.settings,
        "attn_scale_value": graph.scale,
        "diagonal_alignment": "BOTTOM_RIGHT" if graph.bottom_right else "TOP_LEFT",
    }
    left, right = graph.left + graph.node.left_bound_extra if graph.left >= 0 else -1, graph.right
    if graph.backward:  # its generator writes null for no bound, and the forward one -1
        bounds = {"left_bound": left if left >= 0 else None, "right_bound": right if right >= 0 else None}
        return settings | bounds | {"padding_mask": "seq_len_q" in graph.tensors}
    if max(left, right) >= 0:
        settings |= {"left_bound": left, "right_bound": right}
    return settings | {"generate_stats": "stats" in graph.tensors or None}


def graph_text(graph: Graph) -> str:
    uids = {role: tensor.uid for role, tensor in graph.tensors.items()}
    node = {
        "type": graph.node.type,
        "compute_data_type": "float",
        "name": "",
        "inputs": {f"{port}_tensor_uid": uids.get(port) for port in graph.node.inputs},
        "outputs": {f"{port}_tensor_uid": uids.get(port) for port in graph.node.outputs},
        graph.node.settings_key: _settings(graph),
    }
    tensors = [
        {
            "uid": tensor.uid,
            "name": graph.name(role),
            "dims": tensor.dims,
            "strides": tensor.strides,
            "data_type": tensor.data_type,
            "virtual": False,
        }
        for role, tensor in graph.tensors.items()
    ]
    document = {
        "nodes": [node],
        "tensors": tensors,
        "io_data_type": graph.tensors["o"].data_type,
        "compute_data_type": "float",
        "intermediate_data_type": "float",
        "name": "",
    }
    return json.dumps(document) + "\n"


def default_scale(head_dim: int) -> float:
    return 1 / math.sqrt(head_dim)
