"""Transformers' masks as lengths and offsets, against its own dense ones."""

# needs: objects

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModel, AutoModelForCausalLM
from transformers import masking_utils as hf

from gfxforge.integrations.transformers import NAME, attention_forward, masked
from gfxforge.integrations.transformers.conformance import LIMIT, logit_error
from gfxforge.integrations.transformers.conformance.tiny import build, tiny_config
from gfxforge.integrations.transformers.masks import LazyMask, make_mask
from tests.ops.dense_behaviour import SEEDED


@pytest.fixture(autouse=True)
def on_the_emulator(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", "emulator:gfx942")
    torch.manual_seed(0)


def assert_as_eager(**arguments):
    """V is the identity, so the output shows each row's weights."""
    batch, queries, keys = arguments["batch_size"], arguments["q_length"], arguments["kv_length"]
    q, k = torch.zeros(batch, 2, queries, 16).half(), torch.zeros(batch, 1, keys, 16).half()
    want, mask = hf.eager_mask(**arguments), make_mask(**arguments, dtype=torch.float16)
    got = attention_forward(None, q, k, torch.eye(keys, 16).half().expand_as(k), mask)[0][:, :, 1, :keys]
    torch.testing.assert_close(got.float(), want[:, 0].softmax(-1), atol=2e-3, rtol=0)
    is_described = isinstance(mask, LazyMask) and mask.dense is None
    assert torch.equal(mask == 0, want == 0)
    return is_described


@st.composite
def paddings(draw, length):
    counts = draw(st.lists(st.integers(0, length), min_size=2, max_size=2))
    on_the_right = torch.arange(length) < torch.tensor(counts)[:, None]
    anywhere = torch.tensor(draw(st.lists(st.booleans(), min_size=2 * length, max_size=2 * length))).view(2, length)
    return draw(st.sampled_from([None, on_the_right, on_the_right.flip(1), anywhere]))


@given(data=st.data())
@settings(max_examples=150, **SEEDED)
def test_padding_windows_and_caches_need_no_dense_mask(data):
    queries, past, dropped = (data.draw(st.sampled_from(each)) for each in ([1, 2, 5], [0, 0, 1, 6], [0, 0, 3]))
    window, is_causal = data.draw(st.sampled_from([None, 1, 3, 20])), data.draw(st.integers(0, 3)) > 0
    spare = data.draw(st.sampled_from([0, 0, 4])) if is_causal else 0  # a static cache's empty slots
    if is_causal:
        function = hf.sliding_window_causal_mask_function(window) if window else hf.causal_mask_function
    else:
        function = hf.sliding_window_bidirectional_mask_function(window) if window else hf.bidirectional_mask_function
    q_offset = dropped + past
    assert assert_as_eager(
        batch_size=2,
        q_length=queries,
        kv_length=past + queries + spare,
        q_offset=torch.tensor(q_offset) if spare and data.draw(st.booleans()) else q_offset,
        kv_offset=dropped,
        mask_function=function,
        attention_mask=data.draw(paddings(q_offset + queries)),
    )


POSITIONS = torch.tensor([[0, 1, 2, 3, 0, 1, 2], [5, 6, 0, 0, 1, 2, 3]])
IDS, SQUARE = hf.find_packed_sequence_indices(POSITIONS), {"batch_size": 2, "q_length": 7, "kv_length": 7}


@pytest.mark.parametrize(
    "inner",
    [hf.causal_mask_function, hf.sliding_window_causal_mask_function(2), hf.bidirectional_mask_function],
    ids=["causal", "window", "bidirectional"],
)
def test_packed_sequences_become_offsets(inner):
    parts = hf.remap_positions_for_packed_sequence(inner, POSITIONS), hf.packed_sequence_mask_function(IDS)
    assert assert_as_eager(**SQUARE, mask_function=hf.and_masks(*parts))


@pytest.mark.parametrize(
    "function",
    [
        hf.chunked_causal_mask_function(3, torch.tensor([0, 1])),
        hf.or_masks(hf.causal_mask_function, hf.blockwise_overlay(IDS - 1)),
        hf.packed_sequence_mask_function(POSITIONS),  # its sequences are not in one piece
        hf.packed_sequence_mask_function(POSITIONS % 2 == 0),
        hf.remap_positions_for_packed_sequence(hf.causal_mask_function, POSITIONS),
        hf.and_masks(hf.causal_mask_function, lambda b, h, q, k: (q - k) % 2 == 0),
        lambda b, h, q, k: k <= q - 1,
        lambda b, h, q, k: (k <= q) != (k > q - 2),
        lambda b, h, q, k: IDS[b, q] == IDS.flip(1)[b, k],
    ],
    ids=["chunks", "blocks", "scattered", "booleans", "remapped", "dilated", "strict", "unequal", "two tables"],
)
def test_any_other_function_gets_eagers_mask(function):
    assert not assert_as_eager(**SQUARE, mask_function=function, allow_is_causal_skip=False)


def test_a_mask_that_was_changed_is_obeyed():
    mask, (q, k) = make_mask(**SQUARE, dtype=torch.float16), torch.zeros(2, 2, 1, 7, 16).half()
    mask[..., 1:] = -torch.inf
    out, _ = attention_forward(None, q, k, torch.eye(7, 16).half().expand_as(k), mask)
    assert (out[..., 0] == 1).all()


@pytest.mark.parametrize(
    ("padding", "reaches"),
    [([[1, 1, 1], [1, 1, 0]], "kv_lens"), ([[1, 1, 1], [0, 1, 1]], "starts"), ([[1, 1, 1], [1, 0, 1]], "flags")],
)
def test_how_padding_reaches_the_kernels(padding, reaches):
    pattern = make_mask(batch_size=2, q_length=3, kv_length=3, attention_mask=torch.tensor(padding).bool()).pattern
    assert getattr(pattern, reaches) is not None
    assert (pattern.flags is None) == (reaches != "flags")


class Memory(TorchDispatchMode):
    """The most bytes that torch's results have held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        for storage in (each.untyped_storage() for each in tree_leaves(result) if isinstance(each, torch.Tensor)):
            self.live[torch.multiprocessing.reductions.StorageWeakRef(storage)] = storage.nbytes()
        self.live = {storage: size for storage, size in self.live.items() if not storage.expired()}
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def peak_bytes(model, length, side, monkeypatch):
    """The kernels are stood in for, since these lengths would take the emulator minutes. They allocate only results."""
    for name in ("attention", "varlen_attention"):
        monkeypatch.setattr(masked, name, lambda q, *_, **__: torch.zeros_like(q))
    padding = torch.arange(length) < torch.tensor([[length], [length // 3]])
    padding = {"right": padding, "left": padding.flip(1), "middle": padding.roll(5, 1)}[side]
    with torch.no_grad(), Memory() as memory:
        model(torch.ones(2, length, dtype=torch.long), attention_mask=padding)
    return memory.peak


@pytest.mark.parametrize("side", ["left", "right", "middle"])
@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_peak_memory_is_linear_in_a_padded_batchs_length(model_type, side, monkeypatch):
    def growth(implementation):
        model = build(tiny_config(model_type), implementation, AutoModel)
        return peak_bytes(model, 1024, side, monkeypatch) / peak_bytes(model, 256, side, monkeypatch)

    assert growth(NAME) <= 4 < 8 < growth("eager")


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_generating_from_a_left_padded_batch_builds_no_mask(model_type, cache, monkeypatch):
    tokens, padding = torch.randint(8, 128, (2, 9)), torch.tensor([[0] * 3 + [1] * 6, [1] * 9])
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}

    def run(implementation):
        model = build(tiny_config(model_type), implementation, AutoModelForCausalLM)
        return model.generate(tokens, attention_mask=padding, cache_implementation=cache, **options)

    want = run("eager")
    monkeypatch.setattr(LazyMask, "values_as_eager", None)
    monkeypatch.setattr("gfxforge.integrations.transformers.masks.eager_mask", None)
    got = run(NAME)
    assert torch.equal(got.sequences, want.sequences)
    assert logit_error(torch.cat(got.logits), torch.cat(want.logits)) < LIMIT


@pytest.mark.parametrize(
    "inputs",
    [{"attention_mask": torch.tensor([[0] * 3 + [1] * 4, [1] * 7])}, {"position_ids": POSITIONS}],
    ids=["padded", "packed"],
)
def test_a_compiled_model_is_one_graph_with_no_mask(inputs, monkeypatch):
    tokens, config = torch.randint(8, 128, (2, 7)), tiny_config("gemma2")
    with torch.no_grad():
        want = build(config, "eager")(tokens, **inputs, use_cache=False).logits
        monkeypatch.setattr("gfxforge.integrations.transformers.masks.eager_mask", None)
        compiled = torch.compile(build(config, NAME), backend="aot_eager", fullgraph=True)
        assert logit_error(compiled(tokens, **inputs, use_cache=False).logits, want) < LIMIT


def test_a_compiled_step_takes_a_static_caches_mask_from_outside():
    """As `generate` does on a GPU. One graph serves every position."""
    graphs, (q, k) = [], torch.zeros(2, 2, 1, 8, 16).half()
    step = torch.compile(attention_forward, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    for position in (3, 4, 5):
        padding = torch.arange(position + 1) >= torch.tensor([[0], [2]])
        sizes = {"batch_size": 2, "q_length": 1, "kv_length": 8, "q_offset": torch.tensor(position)}
        mask = make_mask(**sizes, attention_mask=padding, dtype=torch.float16).contiguous()
        out, _ = step(None, q[:, :, :1], k, torch.eye(8, 16).half().expand_as(k), mask)
        assert torch.equal(out[:, 0, 0, : position + 2] > 0, torch.nn.functional.pad(padding, (0, 1)))
    assert len(graphs) == 1


def test_the_mask_does_not_follow_the_callers_buffer():
    padding = torch.arange(7) >= torch.tensor([[0], [2]])
    mask, want = make_mask(**SQUARE, attention_mask=padding), hf.eager_mask(**SQUARE, attention_mask=padding)
    padding.fill_(True)
    assert torch.equal(mask, want)


@pytest.mark.parametrize("model_type", ["llama", "bloom"])
def test_an_exported_model_takes_other_padding(model_type):
    tokens, right = torch.randint(8, 128, (2, 7)), torch.arange(7) < torch.tensor([[7], [4]])
    model, inputs = build(tiny_config(model_type), NAME), {"use_cache": False, "attention_mask": right.flip(1)}
    with torch.no_grad():
        exported = torch.export.export(model, (tokens,), inputs | {"attention_mask": right}).module()
        assert logit_error(exported(tokens, **inputs).logits, model(tokens, **inputs).logits) < LIMIT
