"""The committed tiers are what the generator writes, and they tell a wrong kernel from a right one."""

# needs: //golden/data:all_files

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gfxforge.golden import reference
from gfxforge.golden.bundles import execute
from gfxforge.golden.bundles.bundle import bundles_under
from gfxforge.golden.bundles.tiers import TIERS
from tests.golden.commands import configure, contents, golden, succeed, take_tensors

DATA = Path(__file__).parents[2] / "golden/data"
REGENERATE = "run `gfxforge golden generate golden/data --tier all` and `gfxforge golden push golden/data`"


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiers")
    succeed("generate", root, "--tier", "all")
    yield root
    shutil.rmtree(root)


@pytest.mark.parametrize("pattern", ["golden.lock", "*.json", "*.dvc"])
def test_this_machine_generates_the_committed_bytes(fresh, pattern):
    assert contents(fresh, pattern) == contents(DATA, pattern), REGENERATE


def test_no_two_recipes_share_a_folder(fresh):
    assert len(bundles_under(fresh)) == sum(len(tier.recipes) for tier in TIERS.values())


def test_the_store_holds_the_smoke_tier_and_nothing_else(tmp_path):
    shutil.copytree(DATA / "smoke", tmp_path / "smoke", ignore=shutil.ignore_patterns("*.bin"))
    configure(tmp_path, {"store": DATA.absolute() / "store"})
    succeed("pull", tmp_path)
    assert sum(map(len, contents(tmp_path / "smoke").values())) < 4_000_000
    assert set(take_tensors(tmp_path).values()) == set(contents(DATA / "store").values())


def test_smoke_has_every_feature(fresh):
    configs = [json.loads(text)["config"] for text in contents(fresh / "smoke", "*.meta.json").values()]

    def seen(*keys):
        return {tuple(config[key] for key in keys) for config in configs}

    assert seen("dtype") == {("fp16",), ("bf16",), ("fp8",)}
    assert seen("causal") == {("none",), ("top_left",), ("bottom_right",)}
    assert {json.loads(text)["direction"] for text in contents(fresh / "smoke", "*.meta.json").values()} == {
        "forward",
        "backward",
    }
    assert seen("stats") == seen("group_mode") == {(True,), (False,)}
    assert seen("head_dim_qk", "head_dim_v") >= {(128, 128), (192, 128)}
    assert seen("gqa_ratio") >= {(1,), (2,), (3,)}


def mistaken(**changes):
    """The reference, with some of its keywords replaced by what a function makes of them."""

    def attention(q, k, v, **keywords):
        wrong = {name: change(keywords[name]) for name, change in changes.items() if keywords.get(name) is not None}
        return reference.attention(q, k, v, **keywords | wrong)

    return attention


def empty_rows_are_not_zero(q, k, v, **keywords):
    right = reference.attention(q, k, v, **keywords)
    return replace(right, out=right.out + 1e-3 * (right.row_scale == 0))


MISTAKES = {
    "always top-left": mistaken(causal=lambda _: "top_left"),
    "always bottom-right": mistaken(causal=lambda _: "bottom_right"),
    "left window one short": mistaken(window=lambda window: (max(window[0] - 1, -1), window[1])),
    "right window one short": mistaken(window=lambda window: (window[0], max(window[1] - 1, -1))),
    "padded keys count": mistaken(kv_lens=lambda _: None),
    "padded rows count": mistaken(q_lens=lambda _: None),
    "no descale of V": mistaken(descale=lambda descale: (*descale[:2], 1.0)),
    "scale 1% off": mistaken(scale=lambda scale: scale * 1.01),
    "scores clipped": lambda *inputs, **keywords: reference.attention(*inputs, softcap=3000.0, **keywords),
    "first KV head for all": lambda q, k, v, **keywords: reference.attention(q, k[:, :1], v[:, :1], **keywords),
    "empty rows are not zero": empty_rows_are_not_zero,
}


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("mistake", MISTAKES)
def test_every_tier_catches(fresh, monkeypatch, tier, mistake):
    def wrong_result(graph, arrays, _):
        inputs = arrays["q"], arrays["k"], arrays["v"]
        return execute.stored_result(graph, MISTAKES[mistake](*inputs, **execute.attention_keywords(graph, arrays)))

    monkeypatch.setattr(execute, "_device_result", wrong_result)
    bundles = bundles_under(fresh / tier / "SdpaFwd")
    ours = [bundle for bundle in bundles if not bundle.name.startswith(("Small", "Medium", "Gqa"))]
    assert any(execute.check_bundle(bundle, "mistaken").state == "failed" for bundle in ours)


BACKWARD_MISTAKES = {
    "always top-left": ("causal", lambda _: "top_left"),
    "always bottom-right": ("causal", lambda _: "bottom_right"),
    "left window one short": ("window", lambda window: (max(window[0] - 1, -1), window[1])),
    "padded keys count": ("kv_lens", lambda _: None),
    "padded rows count": ("q_lens", lambda _: None),
    "scale 1% off": ("scale", lambda scale: scale * 1.01),
    "bias negated": ("mask", lambda mask: None if mask is None else -mask),
}


@pytest.mark.parametrize("tier", ["smoke", "quick"])
@pytest.mark.parametrize("mistake", BACKWARD_MISTAKES)
def test_backward_bundles_catch(fresh, monkeypatch, tier, mistake):
    def wrong_gradients(graph, arrays, _):
        keywords, (name, change) = execute.attention_keywords(graph, arrays), BACKWARD_MISTAKES[mistake]
        keywords |= {name: change(keywords[name])} if name in keywords else {}
        inputs = (arrays[role] for role in ("do", "q", "k", "v"))
        return execute.stored_gradients(graph, reference.attention_backward(*inputs, **keywords))

    monkeypatch.setattr(execute, "_device_result", wrong_gradients)
    bundles = bundles_under(fresh / tier / "SdpaBackward")
    assert any(execute.check_bundle(bundle, "mistaken").state == "failed" for bundle in bundles)


def test_an_unknown_tier(tmp_path):
    run = golden("generate", tmp_path / "new", "--tier", "full")
    assert (run.status, list(tmp_path.iterdir())) == (2, [])
    assert "smoke, quick, standard or all" in run.err
