"""ONNX's own test cases for its Attention operator, read from the installed wheel and put in our terms."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

_NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
_PORTS = ("q", "k", "v", "mask", "past_k", "past_v", "kv_lens")
# The first chooses an output of intermediate scores, which a fused kernel never has.
_ATTRIBUTES = {"qk_matmul_output_mode", "is_causal", "q_num_heads", "kv_num_heads", "scale", "softcap"}

# An `_expanded` case is the same data, with the operator written out in simpler ones.
NAMES = sorted(path.name for path in _NODE_TESTS.glob("test_attention_*") if "_expanded" not in path.name)


@dataclass
class Case:
    inputs: list  # q, k and v
    keywords: dict
    want: np.ndarray


def _heads_first(array, heads):
    return array if array.ndim == 4 else array.reshape(*array.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def load(name):
    folder = _NODE_TESTS / name

    def read(file):
        return numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / file))

    [node] = onnx.load(folder / "model.onnx").graph.node
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    assert attributes.keys() <= _ATTRIBUTES
    ports = [_PORTS[index] for index, connected in enumerate(node.input) if connected]
    given = {port: read(f"input_{index}.pb") for index, port in enumerate(ports)}

    q, want = (_heads_first(array, attributes.get("q_num_heads")) for array in (given["q"], read("output_0.pb")))
    k, v = (_heads_first(given[port], attributes.get("kv_num_heads")) for port in "kv")
    past = given["past_k"].shape[2] if "past_k" in given else 0
    if past:
        k, v = np.concatenate([given["past_k"], k], axis=2), np.concatenate([given["past_v"], v], axis=2)

    keywords = {key: attributes[key] for key in ("scale", "softcap") if key in attributes}
    if attributes.get("is_causal"):  # ONNX's diagonal starts at the first new key
        keywords |= {"window": (-1, past)} if past else {"causal": "top_left"}
    if "kv_lens" in given:
        keywords["kv_lens"] = given["kv_lens"]
    if (mask := given.get("mask")) is not None:  # it hides the keys that it is too short for
        padding = [(0, 0)] * (mask.ndim - 1) + [(0, k.shape[2] - mask.shape[-1])]
        keywords["mask"] = np.pad(mask, padding, constant_values=False if mask.dtype == bool else -np.inf)
    return Case([q, k, v], keywords, want)
