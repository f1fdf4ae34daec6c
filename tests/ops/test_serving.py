"""What the serving operations do whatever the family."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from gfxforge.compiler.ir.dtypes import bf16, e4m3, e4m3fnuz, e5m2, e5m2fnuz, f16
from gfxforge.golden.cases import Draws, PagedCase, poisoned
from gfxforge.golden.reference.compare import LIMITS, row_error
from gfxforge.hardware.arch import FAMILY_SAMPLES
from gfxforge.ops import append_kv, unified_attention
from gfxforge.ops.aliasing import Output
from gfxforge.ops.plans import cache, forward, paged
from gfxforge.ops.tensors import View, signature
from tests.ops.dense_behaviour import SEEDED
from tests.ops.paged_behaviour import TILED, WAYS, check, counting, every_way, run

DEVICE = "emulator:gfx942"


def case(dtype=f16, **changes):
    return PagedCase.of(dtype, [3, 1], [20, 37], **{"heads": 4, "kv_heads": 2, "head_dim": 64} | changes)


@pytest.mark.parametrize("arch", ["gfx1100", "gfx942"])
@pytest.mark.parametrize(
    ("stored", "way"), [(e4m3, "paged"), (e5m2, "split"), (e4m3fnuz, "decode"), (e5m2fnuz, "scalar")]
)
def test_fp8_caches(arch, stored, way):
    check(f"emulator:{arch}", case(cache=stored), **WAYS[way])


@every_way
def test_fp8_output_is_divided_by_its_scale(way):
    check(DEVICE, case(out=e4m3fnuz, output_scale=np.array(0.004, np.float32)), **way)


@pytest.mark.parametrize("arch", ["gfx1032", "gfx1201"])
@pytest.mark.parametrize(("head_dim", "way"), [(256, "paged"), (256, "split"), (264, "split")])
def test_large_heads(arch, head_dim, way):
    check(f"emulator:{arch}", case(head_dim=head_dim), **TILED[way])


def test_odd_sizes_and_strides_fall_back_to_the_scalar_kernel():
    odd = case(bf16, head_dim=50)
    odd.arguments["v"] = np.ascontiguousarray(odd.arguments["v"].T).T
    check(DEVICE, odd)


@pytest.mark.parametrize("arch", FAMILY_SAMPLES, ids=str)
@pytest.mark.parametrize("page", [65536, 131072, 262144])
def test_a_page_offset_does_not_wrap(arch, page):
    stored = np.zeros((page + 1, 256, 1, 64), np.float16)  # pages that are never touched take no memory
    stored[page] = 7
    for way in TILED.values():
        far = counting([3], page_size=256)
        far.arguments |= {"k": stored, "v": stored, "block_table": np.array([[page]], np.int32)}
        assert run(f"emulator:{arch}", far, way) == [[7]]


def test_a_grid_taller_than_one_launch(monkeypatch):
    monkeypatch.setattr(forward, "_TALLEST_GRID", 2)
    check(DEVICE, PagedCase.of(f16, [2, 1, 5], [9, 9, 9], heads=7, kv_heads=1, head_dim=64), segments=2)


def test_vllms_call():
    """As `TritonAttentionImpl.forward` of vLLM 0.16.0 makes it."""
    batch = case(bf16, head_dim=128, cache=e4m3fnuz, sinks=Draws().normal(bf16, 4))
    batch.arguments["k"], batch.arguments["v"] = np.stack([batch.arguments[name] for name in "kv"], 1).swapaxes(0, 1)
    batch.arguments |= {f"{name}_descale": np.broadcast_to(np.float32(1.5), (2, 2)) for name in "kv"}
    own = dict.fromkeys(["softmax_segm_output", "softmax_segm_max", "softmax_segm_expsum"], np.zeros(1))
    check(DEVICE, batch, seq_threshold_3D=32, num_par_softmax_segments=16, mm_prefix_range=None, **own)


@pytest.mark.parametrize(
    "keywords",
    [
        dict.fromkeys(["rswa_prefix_lens", "rswa_window", "k_scale_cache", "v_scale_cache"])
        | {"kv_quant_mode": 0, "chunk_lookback": -1, "use_td": False, "mm_prefix_clamp_sliding_window": False},
        {"q_scales": None, "shuffled_kv_cache": False, "skip_reduce": False},
    ],
    ids=["vllm 0.36", "aiter"],
)
def test_the_keywords_of_newer_callers(keywords):
    check(DEVICE, case(), **keywords)


def test_vllms_window_with_no_causal_mask_has_two_sides():
    batch = case(causal=False, window_size=(1, 1))
    ours = {"window_size": (1, 0), "kv_quant_mode": 0}
    out = unified_attention(out=batch.out, **batch.arguments | ours, device=DEVICE)
    assert row_error(out, batch.reference()).error <= LIMITS["float16"]


@pytest.mark.parametrize(("arch", "stored", "way"), [("gfx942", e4m3fnuz, "paged"), ("gfx1201", e4m3, "split")])
def test_fp8_queries_are_descaled(arch, stored, way):
    batch = case(bf16, cache=stored, sinks=Draws().normal(bf16, 4))
    batch.arguments |= {"q": (batch.arguments["q"] * 4).astype(stored.numpy), "q_descale": np.float32([0.25])}
    check(f"emulator:{arch}", batch, **WAYS[way])


def test_descales_mean_nothing_to_a_16_bit_cache():
    check(DEVICE, case(k_descale=np.float32([9]), v_descale=3.0))


def test_freed_pages_behind_a_window_are_not_read():
    windowed = counting([40], window_size=(3, 0))
    windowed.arguments["block_table"][0, :2] = -1
    assert run(DEVICE, windowed, {}) == [[38.5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": np.zeros((4, 4, 32), np.float16)}, "k must have the shape"),
        ({"q": np.zeros((3, 4, 64), np.float16)}, "out must have the shape"),
        ({"q": np.zeros((4, 4, 64), np.float32)}, "q must be float16, bfloat16"),
        ({"v": np.zeros((6, 16, 2, 64), np.uint8)}, "v must be float16; not uint8"),
        ({"cu_seqlens_q": [0, 3]}, "cu_seqlens_q must have the shape"),
        ({"cu_seqlens_q": [0, 3, 5]}, "cu_seqlens_q must lie between 0 and 4"),
        ({"cu_seqlens_q": [0, 4, 3]}, "steps of cu_seqlens_q"),
        ({"cu_seqlens_q": None}, "cu_seqlens_q must be"),
        ({"seqused_k": [20, 49]}, "seqused_k must lie between 0 and 48"),
        ({"block_table": [[0, 1, 2], [3, 4, 6]]}, "block_table must lie between 0 and 5, but holds 6"),
        ({"block_table": [[0, 1, 2]]}, "block_table has 1 rows"),
        ({"q_descale": 1.0}, "q_descale must be None"),
        ({"mm_prefix_range": np.zeros((2, 1, 2))}, "mm_prefix_range must be None"),
        ({"rswa_window": 4, "rswa_prefix_lens": [1, 1]}, "rswa_window and rswa_prefix_lens must be None"),
        ({"chunk_lookback": 0}, "chunk_lookback must be -1"),
        ({"kv_quant_mode": 3}, "kv_quant_mode must be 0 or 1"),
        ({"k_scale_cache": np.ones((6, 16, 2))}, "k_scale_cache must be None"),
        ({"v_scale_cache": np.ones((6, 16, 2))}, "v_scale_cache must be None"),
        ({"q_scales": np.ones((4, 4, 4))}, "q_scales must be None"),
        ({"shuffled_kv_cache": True}, "shuffled_kv_cache must be False"),
        ({"skip_reduce": True}, "skip_reduce must be False"),
        ({"causal": np.array([True, False])}, "causal must be one bool"),
        ({"causal": [False, False]}, "causal must be one bool"),
        ({"q": np.zeros((4, 4, 64), e4m3.numpy)}, "no kernel can take these fp8 queries: cache is f16"),
        ({"qq_bias": np.zeros((2, 2), np.float32)}, "qq_bias has the shape"),
        ({"output_scale": 0.0}, "output_scale must not be zero"),
        ({"output_scale": np.zeros(1, np.float32)}, "output_scale must not be zero"),
        ({"output_scale": [1e-42]}, "its magnitude must lie between"),
        ({"output_scale": np.float32([np.nan])}, "output_scale must not be nan"),
        ({"kernel": "fast"}, "kernel must be one of"),
        ({"segments": 0}, "segments must lie"),
    ],
)
def test_bad_input_leaves_out_untouched(changes, message):
    batch = case()
    with pytest.raises(ValueError, match=message):
        unified_attention(out=batch.out, **batch.arguments | changes, device=DEVICE)
    assert np.isnan(batch.out).all()


@every_way
def test_bad_tables_that_the_host_cannot_see_reach_nothing_out_of_bounds(monkeypatch, way):
    """The emulator would fault."""
    monkeypatch.setattr(paged, "on_host", lambda table: None)
    tables = {"cu_seqlens_q": [-5, 2, 1 << 40], "seqused_k": [1 << 33, 20], "block_table": [[-1, 99, 1 << 30]] * 2}
    batch = case(**tables)
    batch.arguments["k"][...] = batch.arguments["v"][...] = 2
    assert (np.array(run(DEVICE, batch, way)) == 2).all()


@every_way
def test_bf16_values_near_the_largest_do_not_overflow(way):
    batch = case(bf16, head_dim=128, sinks=np.zeros(4, np.float32))
    batch.arguments["v"][...] = 3e38
    check(DEVICE, batch, **way)


def test_an_out_that_overlaps_itself_is_refused():
    batch = case()
    out = as_strided(batch.out, strides=(128, 64, 2))
    with pytest.raises(ValueError, match="the elements of out overlap"):
        unified_attention(out=out, **batch.arguments, device=DEVICE)


@given(shape=st.lists(st.integers(1, 4), min_size=1, max_size=3), data=st.data())
@settings(max_examples=200, **SEEDED)
def test_overlap_is_found_exactly(shape, data):
    def view():
        strides = [2 * data.draw(st.integers(-9, 9).filter(bool)) for _ in shape]
        return as_strided(memory[100 + data.draw(st.integers(0, 20)) :], shape, strides)

    memory = np.arange(256, dtype=np.int16)
    out, other = view(), view()
    views = View.of("out", signature(out)), View.of("other", signature(other))
    if len(set(out.flat)) < out.size:
        with pytest.raises(ValueError, match="overlap"):
            Output(*views)
    else:
        assert Output(*views).overlapped(out, other) == ["other"] * bool(set(out.flat) & set(other.flat))


@pytest.mark.parametrize("shift", [0, 1])
def test_out_may_share_memory_with_q(shift):
    """Each token is a workgroup of its own, and more of them than the emulator runs at once."""
    batch = PagedCase.of(f16, [1] * 80, [2] * 80, heads=1, kv_heads=1, head_dim=64)
    want, memory = batch.reference(), np.concatenate([batch.arguments["q"], batch.out[:1]])
    out = unified_attention(out=memory[shift:][:80], **batch.arguments | {"q": memory[:80]}, device=DEVICE)
    assert row_error(out, want).error <= LIMITS["float16"]


def test_an_out_inside_the_cache_is_refused():
    batch = case()
    out = batch.arguments["v"].reshape(-1)[: batch.out.size].reshape(batch.out.shape)
    with pytest.raises(ValueError, match="out shares memory with v"):
        unified_attention(out=out, **batch.arguments, device=DEVICE)


NEW, ANGLES = np.ones((3, 2, 8), np.float16), np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"slots": [0, 1, 8]}, "slots must lie between 0 and 7, but holds 8"),
        ({"slots": [0, 1, 2, 3]}, "slots must have the shape"),
        ({"slots": 0}, "slots must have"),
        ({"v": NEW[:2]}, "v must have the shape"),
        ({"k": NEW[..., :4]}, "k_cache must have the shape"),
        ({"positions": [0, 1, 2]}, "RoPE needs all of"),
        ({"positions": [0, 1, 4], "cos": ANGLES, "sin": ANGLES}, "positions must lie between 0 and 3"),
        ({"positions": [0, 1, 2], "cos": ANGLES.repeat(2, 1), "sin": ANGLES.repeat(2, 1)}, "cos has 8 pairs"),
        ({"rope": "neox"}, "rope must be one of"),
        ({"k_scale": 0}, "must not be zero"),
    ],
)
def test_a_bad_append_leaves_the_caches_untouched(changes, message):
    caches = poisoned(f16, 2, 2, 4, 2, 8)
    with pytest.raises(ValueError, match=message):
        append_kv(
            **{"k": NEW, "v": NEW, "slots": [0, 1, 2]} | changes, k_cache=caches[0], v_cache=caches[1], device=DEVICE
        )
    assert np.isnan(caches).all()


@pytest.mark.parametrize("rope", [{}, {"positions": [0] * 5 + [99] * 3, "cos": ANGLES, "sin": 0 * ANGLES}])
def test_rows_beyond_the_slots_are_padding(rope):
    """vllm-project/vllm#13922."""
    caches, new = np.zeros((2, 2, 4, 2, 8), np.float16), np.arange(1, 9, dtype=np.float16).repeat(16).reshape(8, 2, 8)
    append_kv(new, new, *caches, [7, 0, 1, 2, 3], **rope, device=DEVICE)
    assert caches[..., 0, 0].reshape(2, 8).tolist() == [[2, 3, 4, 5, 0, 0, 0, 1]] * 2


def test_an_fp8_append_refuses_a_table_with_a_zero_scale():
    with pytest.raises(ValueError, match="v_scale must not be zero"):
        append_kv(NEW, NEW, *poisoned(e4m3, 2, 2, 4, 2, 8), [0, 1, 2], v_scale=np.float32([0]), device=DEVICE)


def test_caches_may_interleave_but_not_overlap():
    memory = np.zeros((2, 4, 2, 16), np.float16)
    with pytest.raises(ValueError, match="k_cache shares memory with v_cache"):
        append_kv(NEW, NEW, memory[..., :8], memory[..., 4:12], [0, 1, 2], device=DEVICE)
    append_kv(NEW, 2 * NEW, memory[..., :8], memory[..., 8:], [0, 1, 2], device=DEVICE)
    assert memory[0, 0, 0].tolist() == [1] * 8 + [2] * 8


@pytest.mark.parametrize("columns", [8, 4])
def test_v_may_be_the_first_columns_of_k(columns):
    memory, new = np.zeros((2, 4, 2, 8), np.float16), NEW * np.arange(8, dtype=np.float16)
    append_kv(new, new[..., :columns], memory, memory[..., :columns], [0, 1, 2], device=DEVICE)
    assert (memory[0, :3] == new).all() and memory.sum() == new.sum()


@pytest.mark.parametrize(
    ("dtype", "v", "options"),
    [
        (np.float16, 2 * NEW, {}),
        (np.float16, NEW, {"positions": [1, 2, 3], "cos": ANGLES, "sin": ANGLES}),
        (e4m3.numpy, NEW, {"v_scale": 2.0}),
    ],
)
def test_one_cache_is_refused_two_values(dtype, v, options):
    memory = np.zeros((2, 4, 2, 8), dtype)
    with pytest.raises(ValueError, match="k_cache shares memory with v_cache"):
        append_kv(NEW, v, memory, memory, [0, 1, 2], **options, device=DEVICE)


def test_tokens_may_move_within_a_cache():
    caches = np.arange(2 * 256 * 16, dtype=np.uint16).view(np.float16).reshape(2, 1, 256, 2, 8)
    wanted = np.roll(caches, 1, axis=2)
    append_kv(*caches[:, 0], *caches, (np.arange(256) + 1) % 256, device=DEVICE)
    assert (caches == wanted).all()


def test_a_bad_slot_that_the_host_cannot_see_is_skipped(monkeypatch):
    monkeypatch.setattr(cache, "on_host", lambda table: None)
    caches = np.zeros((2, 2, 4, 2, 8), np.float16)
    append_kv(NEW, NEW, *caches, [8, 1 << 32, 5], device=DEVICE)
    assert caches.sum() == caches[:, 1, 1].sum() == 32


def test_the_last_token_wins_a_slot():
    caches, new = np.zeros((2, 1, 1, 2, 8), np.float16), NEW * np.float16([1, 2, 3])[:, None, None]
    append_kv(new, new, *caches, [0, 0, 0], device=DEVICE)
    assert (caches == 3).all()
