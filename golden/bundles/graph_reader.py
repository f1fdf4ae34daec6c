"""Reads hipDNN's JSON graph, and refuses by name whatever gfxforge does not run."""

from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from ...toolchain.documents import convert
from ..files import GoldenError, naming, read_json
from .graph import MAX_ELEMENTS, MAX_SCALE, Graph, Tensor
from .nodes import DTYPES, LENGTHS, NODES, Node

_FOUR_AXES = ("q", "k", "v", "o")


class _NodeType(msgspec.Struct):
    type: str


class _NodeTypes(msgspec.Struct):
    """Read first, because other types of node have other fields."""

    nodes: list[_NodeType]


class _Node(msgspec.Struct):
    inputs: dict[str, object]
    outputs: dict[str, object]
    attributes: dict[str, object] | None = None
    parameters: dict[str, object] | None = None


class _StoredGraph(msgspec.Struct):
    nodes: list[_Node]
    tensors: list[dict[str, object]]


class _Attributes(msgspec.Struct):
    """The attributes that we understand. Any other could change the result, so it is refused if it is set."""

    attn_scale_value: float | None = None
    left_bound: int | None = None
    right_bound: int | None = None
    diagonal_alignment: str | None = None
    causal_mask: bool | None = None
    causal_mask_bottom_right: bool | None = None
    padding_mask: object = None
    generate_stats: object = None
    max_seq_len_kv: object = None
    mma_core_mode: object = None
    implementation: object = None
    is_deterministic_algorithm: object = None
    max_total_seq_len_q: object = None
    max_total_seq_len_kv: object = None


class _StoredTensor(msgspec.Struct):
    uid: int
    data_type: str
    dims: list[int]
    strides: list[int]
    name: object = None
    alignment: object = None


def read_graph(path: Path) -> Graph:
    document = read_json(path)
    with naming(path):
        return _graph(document)


def _refuse_unknown(record: Mapping[str, object], understood: Collection[str]) -> None:
    for key, value in record.items():
        is_set = value is not None if key.endswith("_uid") else bool(value)  # 0 is a valid uid
        if is_set and key not in understood:
            raise GoldenError(f"`{key}` is set, and gfxforge does not run that feature")


def _graph(document: object) -> Graph:
    types = [node.type for node in convert(document, _NodeTypes).nodes]
    kind = next((node for node in NODES if [name.lower() for name in types] == [node.type.lower()]), None)
    if kind is None:
        known = " or ".join(node.type for node in NODES)
        raise GoldenError(f"its nodes are {types}, and gfxforge runs only a single {known}")
    stored = convert(document, _StoredGraph)
    (node,) = stored.nodes
    ports = node.inputs | node.outputs
    both = {"attributes": node.attributes, "parameters": node.parameters}
    if (settings := both[kind.settings_key]) is None:
        raise GoldenError(f"its {kind.type} node has no `{kind.settings_key}`")
    _refuse_unknown(both, [kind.settings_key])
    _refuse_unknown(settings, _Attributes.__struct_fields__)
    _refuse_unknown(ports, [f"{role}_tensor_uid" for role in kind.roles])
    attributes = convert(settings, _Attributes, f"$.nodes[0].{kind.settings_key}")

    tensors = {}
    for role in kind.roles:
        port = f"{role}_tensor_uid"
        if role in kind.required or ports.get(port) is not None:
            tensors[role] = _tensor(kind, role, convert(ports.get(port), int, port), stored.tensors)
    has_lengths = bool(tensors.keys() & set(LENGTHS))
    if attributes.generate_stats and "stats" not in tensors:
        raise GoldenError("`generate_stats` is set without a `stats_tensor_uid`")
    if attributes.padding_mask and not has_lengths:
        raise GoldenError("`padding_mask` is set without sequence lengths")
    square = tensors["q"].dims[2] == tensors["k"].dims[2] and not has_lengths
    return Graph(kind, tensors, _scale(attributes.attn_scale_value), *_band(kind, attributes, square))


def _tensor(node: Node, role: str, uid: int, entries: list[dict[str, object]]) -> Tensor:
    name, dtypes = node.roles[role].name, node.roles[role].dtypes
    uids = [convert(entry.get("uid"), int, f"$.tensors[{index}].uid") for index, entry in enumerate(entries)]
    if uids.count(uid) != 1:
        raise GoldenError(f"`{role}_tensor_uid` is {uid}, and {uids.count(uid)} tensors have that uid")
    index = uids.index(uid)
    _refuse_unknown(entries[index], _StoredTensor.__struct_fields__)
    stored = convert(entries[index], _StoredTensor, f"$.tensors[{index}]")
    data_type, dims, strides = stored.data_type.strip().lower(), stored.dims, stored.strides
    if data_type not in dtypes:
        raise GoldenError(f"{name} has data_type {data_type!r}, and gfxforge runs {', '.join(dtypes)}")
    ranks, count = ((4,), "4") if role in _FOUR_AXES else ((1, 2, 3, 4), "1 to 4")
    if len(dims) not in ranks or min(dims) < 1:
        raise GoldenError(f"{name} has dims {dims}, which must be {count} positive numbers")
    if len(strides) != len(dims) or not all(0 <= stride < 1 << 48 for stride in strides):
        raise GoldenError(f"{name} has strides {strides}, which do not suit its dims {dims}")
    return Tensor(uid, DTYPES[data_type], tuple(dims), tuple(strides))


def _scale(scale: float | None) -> float:
    if scale is None:
        return 1.0  # hipDNN's default. The graphs that we write always give their scale.
    if not abs(scale) <= MAX_SCALE:
        raise GoldenError(f"`attn_scale_value` must be a finite number, not {scale!r}")
    return scale


def _band(node: Node, attributes: _Attributes, square: bool) -> tuple[bool, int, int]:
    """Causal is spelt either with bounds and an alignment, or with one of two older booleans."""
    left, right = (-1 if bound is None else bound for bound in (attributes.left_bound, attributes.right_bound))
    alignment = "TOP_LEFT" if attributes.diagonal_alignment is None else attributes.diagonal_alignment.strip().upper()
    top_left, bottom_right = bool(attributes.causal_mask), bool(attributes.causal_mask_bottom_right)
    if min(left, right) < -1:
        raise GoldenError(f"`left_bound` and `right_bound` must be -1 or more, not {left} and {right}")
    if left >= 0:
        if left < node.left_bound_extra:
            raise GoldenError(f"`left_bound` counts the diagonal's key in a {node.type} node, so it cannot be 0")
        left -= node.left_bound_extra
    if alignment not in ("TOP_LEFT", "BOTTOM_RIGHT"):
        raise GoldenError(f"`diagonal_alignment` must be TOP_LEFT or BOTTOM_RIGHT, not {alignment!r}")
    if top_left and bottom_right:
        raise GoldenError("`causal_mask` and `causal_mask_bottom_right` are both set")
    # Versions of hipDNN settle these two contradictions in different ways.
    if top_left and alignment == "BOTTOM_RIGHT" and not square:
        raise GoldenError("`causal_mask` means top-left, and `diagonal_alignment` is BOTTOM_RIGHT; keep one of them")
    if (top_left or bottom_right) and right > 0:
        raise GoldenError(f"a causal mask means a `right_bound` of 0, and it is {right}; keep one of them")
    if top_left or bottom_right:
        return bottom_right, _reachable(left), 0
    return alignment == "BOTTOM_RIGHT", _reachable(left), _reachable(right)


def _reachable(bound: int) -> int:
    """A bound longer than any sequence, such as the largest int64, is no bound."""
    return bound if bound < MAX_ELEMENTS else -1
