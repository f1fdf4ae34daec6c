"""The generator and the CPU executor against torch's math SDPA, with the files read by no code of ours."""

import itertools

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.golden.commands import editing, generate, golden, pointer, succeed, tensor

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}
ROWS, KEYS = 13, 21
DIMS = [(3, 6, ROWS, 192), (3, 2, KEYS, 192), (3, 2, KEYS, 128)]
RAGGED = [(ROWS, 4), (2, KEYS), (7, 0)]
CASES = list(itertools.product(TYPES, ["none", "top_left", "bottom_right"], [-1, 2], [-1, 3], [None, RAGGED]))


def read(graph, uid, dtype):
    return torch.frombuffer(bytearray(tensor(graph, uid).read_bytes()), dtype=dtype)


def make(folder, dtype, causal, left, right, lengths):
    options = f"--dtype {dtype} --q-dims 3,6,{ROWS},192 --v-dims 3,2,{KEYS},128 --amplitude 2 --stats"
    options += f" --causal {causal} --window-left {left} --window-right {right}"
    if lengths:
        options += " --seq-lens-q {} --seq-lens-kv {}".format(
            *(",".join(map(str, side)) for side in zip(*lengths, strict=True))
        )
    return generate(folder, options)


def torch_result(graph, dtype, causal, left, right, lengths, precision):
    q, k, v = (
        read(graph, uid, TYPES[dtype]).view(dims).to(precision)
        * (read(graph, 7 + uid, torch.float32) if dtype == "fp8" else 1)
        for uid, dims in enumerate(DIMS)
    )
    keep = torch.zeros(3, 1, ROWS, KEYS, dtype=torch.bool)
    for entry, (rows, keys) in enumerate(lengths or [(ROWS, KEYS)] * 3):
        diagonal = keys - rows if causal == "bottom_right" else 0
        band = torch.ones(rows, keys, dtype=torch.bool)
        band = band if causal == "none" else band.tril(diagonal)
        band = band if right < 0 else band.tril(diagonal + right)
        keep[entry, 0, :rows, :keys] = band if left < 0 else band.triu(diagonal - left)
    with sdpa_kernel(SDPBackend.MATH):
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, keep, enable_gqa=True)
    scores = q @ k.repeat_interleave(3, dim=1).mT / 192**0.5
    return out.flatten(), scores.masked_fill(~keep, -torch.inf).logsumexp(-1).flatten()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_combination_of_options(tmp_path, case):
    graph = make(tmp_path, *case)
    out_type = torch.float16 if case[0] == "f16" else torch.bfloat16
    out, lse = torch_result(graph, *case, torch.float64)
    info = torch.finfo(out_type)
    half_a_place = {"rtol": info.eps / 2, "atol": info.smallest_normal * info.eps / 2 + 1e-14}
    torch.testing.assert_close(read(graph, 3, out_type).double(), out, **half_a_place)
    torch.testing.assert_close(read(graph, 4, torch.float32).double(), lse, rtol=2**-24, atol=1e-14)

    # hipDNN's own bundles hold what torch gives in float32.
    out, lse = torch_result(graph, *case, torch.float32)
    pointer(graph).unlink()
    tensor(graph, 3).write_bytes(out.to(out_type).view(torch.uint8).numpy().tobytes())
    tensor(graph, 4).write_bytes(lse.numpy().tobytes())
    succeed("check", graph)


@pytest.mark.parametrize("lengths", [None, RAGGED])
def test_a_bottom_right_window_that_is_not_causal(tmp_path, lengths):
    graph = make(tmp_path, "f16", "bottom_right", 2, -1, lengths)
    pointer(graph).unlink()
    with editing(graph) as document:
        document["nodes"][0]["attributes"]["right_bound"] = 3
    assert golden("check", graph).status == 1

    q, k, v = (read(graph, uid, torch.float16).view(dims).float() for uid, dims in enumerate(DIMS))
    out, lse = torch.zeros(3, 6, ROWS, 128), torch.full((3, 6, ROWS), -torch.inf)
    for entry, (rows, keys) in enumerate(lengths or [(ROWS, KEYS)] * 3):
        for row in range(rows):
            seen = [key for key in range(keys) if -2 <= key - (row + keys - rows) <= 3]
            keys_seen, values = (each[entry, :, seen].repeat_interleave(3, dim=0) for each in (k, v))
            scores = q[entry, :, row, None] @ keys_seen.mT / 192**0.5
            out[entry, :, row], lse[entry, :, row] = (scores.softmax(-1) @ values)[:, 0], scores.logsumexp(-1)[:, 0]
    tensor(graph, 3).write_bytes(out.half().numpy().tobytes())
    tensor(graph, 4).write_bytes(lse.numpy().tobytes())
    succeed("check", graph)
