"""Bundles with a backward graph, against hipDNN's form and against torch, with the files read by no code of ours."""

import hashlib
import json

import numpy as np
import pytest
import torch

from tests.golden.commands import contents, editing, generate, golden, pointer, succeed, tensor

K, OUT, Q, DK, DQ, DV, V, DO, LSE, BIAS, DBIAS = *range(10), 15
EVERYTHING = "--backward --causal bottom_right --window-left 3 --seq-lens-q 5,2 --seq-lens-kv 9,4 --bias-dims 1,4,1,9"


def unpinned(folder, options=EVERYTHING):
    graph = generate(folder, options)
    pointer(graph).unlink()
    return graph


def test_inputs_are_hipdnns_own(tmp_path):
    """From the pointer of its SdpaBackward case golden_1_1_128_128_fp16_causal (ROCm/rocm-libraries, MIT)."""
    graph = generate(tmp_path, "--backward --q-dims 1,1,128,128 --v-dims 1,1,128,128 --causal bottom_right")
    assert {uid: hashlib.md5(tensor(graph, uid).read_bytes()).hexdigest() for uid in (K, Q, V, DO)} == {
        K: "1f80f2a2b77140eb52d6a180b20a96a5",
        Q: "eb61b4f6cb5c576e206b01ce1de276c9",
        V: "9b2dfff7f279e7320c2edd1a9c42de94",
        DO: "eef9640dad028b3af625d6074486baca",
    }


def test_the_graph_has_every_key_that_hipdnns_reader_needs(tmp_path):
    document = json.loads(generate(tmp_path, EVERYTHING).read_text())
    (node,) = document["nodes"]
    unused = dict.fromkeys(["scale", "seed", "offset", "dropout_mask", "dropout_scale", "dropout_scale_inv"])
    inputs = {"q": Q, "k": K, "v": V, "o": OUT, "do": DO, "stats": LSE, "attn_mask": BIAS, **unused}
    ports = {"inputs": inputs | {"seq_len_q": 10, "seq_len_kv": 11}}
    ports["outputs"] = {"dq": DQ, "dk": DK, "dv": DV, "dbias": DBIAS}
    assert node["type"] == "SdpaBackwardAttributes"
    for side, uids in ports.items():
        assert node[side] == {f"{port}_tensor_uid": uid for port, uid in uids.items()}
    assert node["parameters"] == dict.fromkeys(["alibi_mask", "causal_mask", "causal_mask_bottom_right"], False) | {
        "padding_mask": True,
        "dropout_probability": None,
        "attn_scale_value": 0.25,
        "left_bound": 4,
        "right_bound": 0,
        "diagonal_alignment": "BOTTOM_RIGHT",
    }
    assert [each["dims"] for each in document["tensors"] if each["uid"] in (10, 11)] == [[2, 1, 1, 1]] * 2


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_the_gradients_are_torchs(tmp_path, name, dtype):
    graph = unpinned(tmp_path, f"{EVERYTHING} --dtype {name}")
    dims = {each["uid"]: each["dims"] for each in json.loads(graph.read_text())["tensors"]}

    def read(uid):
        return torch.frombuffer(bytearray(tensor(graph, uid).read_bytes()), dtype=dtype).view(dims[uid]).float()

    q, k, v, bias = leaves = [read(uid).requires_grad_() for uid in (Q, K, V, BIAS)]
    keep = torch.zeros(2, 1, 5, 9, dtype=torch.bool)
    for entry, (rows, keys) in enumerate([(5, 9), (2, 4)]):
        keep[entry, 0, :rows, :keys] = torch.ones(rows, keys).tril(keys - rows).triu(keys - rows - 3)
    mask = bias.masked_fill(~keep, -torch.inf)
    torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).backward(read(DO))
    for uid, leaf in zip((DQ, DK, DV, DBIAS), leaves, strict=True):
        torch.testing.assert_close(read(uid), leaf.grad, rtol=torch.finfo(dtype).eps / 2, atol=1e-6)
        tensor(graph, uid).write_bytes(leaf.grad.to(dtype).view(torch.uint8).numpy().tobytes())
    succeed("check", graph)


@pytest.mark.parametrize(("uid", "name"), [(DQ, "dQ"), (DK, "dK"), (DV, "dV"), (DBIAS, "dBias"), (OUT, "O")])
def test_a_tensor_that_is_one_percent_off_fails_by_name(tmp_path, uid, name):
    graph = unpinned(tmp_path)
    (np.fromfile(tensor(graph, uid), np.float16) * np.float16(1.01)).tofile(tensor(graph, uid))
    run = golden("check", graph, "--json")
    (bundle,) = json.loads(run.out)["bundles"]
    assert (run.status, [each["tensor"] for each in bundle["tensors"] if not each["passed"]]) == (1, [name])


def test_a_row_with_one_key_stores_no_rounding_noise(tmp_path):
    graph = generate(tmp_path, "--backward --dtype bf16 --causal top_left --window-left 0 --q-dims 2,4,9,200")
    assert not np.fromfile(tensor(graph, DQ), np.uint16).any()
    succeed("check", graph)


@pytest.mark.parametrize(
    ("part", "key", "value", "named"),
    [
        ("parameters", "dropout_probability", 0.1, "`dropout_probability` is set"),
        ("parameters", "left_bound", 0, "cannot be 0"),
        ("inputs", "sink_token_tensor_uid", 0, "`sink_token_tensor_uid` is set"),
        ("inputs", "attn_mask_tensor_uid", None, "without an `attn_mask_tensor_uid`"),
        ("inputs", "stats_tensor_uid", None, "stats_tensor_uid"),
        ("inputs", "do_tensor_uid", K, "dO has dims [2, 2, 9, 16], not [2, 4, 5, 16]"),
        ("inputs", "attn_mask_tensor_uid", K, "do not broadcast to [2, 4, 5, 9]"),
        (None, "parameters", None, "has no `parameters`"),
        (None, "attributes", {"causal_mask": True}, "`attributes` is set"),
    ],
)
def test_what_is_not_run_is_refused_by_name(tmp_path, part, key, value, named):
    graph = unpinned(tmp_path)
    with editing(graph) as document:
        (document["nodes"][0][part] if part else document["nodes"][0])[key] = value
    run = golden("check", graph)
    assert run.status == 2
    assert named in run.err


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--backward --dtype fp8", "f16 or bf16 with --backward"),
        ("--bias-dims 1,1,5,9", "left out without --backward"),
        ("--backward --bias-dims 5,9", "--bias-dims must be B,H,Sq,Sk"),
        ("--backward --bias-dims 1,2,5,9", "do not broadcast"),
        (
            "--backward --dtype f16 --amplitude 64 --scale 0.05 --q-dims 2,4,50,1 --v-dims 2,1,50,400",
            "overflows",
        ),
    ],
)
def test_bad_options_are_named_and_nothing_is_written(tmp_path, options, named):
    run = golden("generate", tmp_path, "--name", "A", "--q-dims", "2,4,5,16", "--v-dims", "2,2,9,16", *options.split())
    assert (run.status, contents(tmp_path)) == (2, {})
    assert named in run.err


def test_a_forward_bundle_replaces_a_backward_one_whole(tmp_path):
    generate(tmp_path / "again", EVERYTHING)
    generate(tmp_path / "again")
    generate(tmp_path / "once")
    assert contents(tmp_path / "again") == contents(tmp_path / "once")
