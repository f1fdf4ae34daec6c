"""attn-gym's functions match PyTorch. Each runs on one architecture, or on all with GFXFORGE_WHOLE_GYM=1."""

import os
from itertools import cycle, product, zip_longest

import pytest
from attn_gym import masks, mods

from tests.ops import flex_gym
from tests.ops.flex_reference import check, check_gradients, inputs

ARCHS = ["gfx1032", "gfx1201", "gfx942"]
# A score function shares its kernel with a mask, since compiling takes the time.
PAIRS = [
    tuple(filter(None, pair)) for pair in zip_longest([*flex_gym.MASK_MODS, *flex_gym.BLOCK_MASKS], flex_gym.SCORE_MODS)
]
if os.environ.get("GFXFORGE_WHOLE_GYM") == "1":
    CASES, TRAINED = list(product([(name,) for name in flex_gym.NAMES], ARCHS)), PAIRS
else:
    CASES, TRAINED = list(zip(PAIRS, cycle(ARCHS))), [("generate_doc_mask_mod", "generate_tanh_softcap with approx")]


def test_no_function_is_left_out():
    offered = {name for name in (*vars(masks), *vars(mods)) if name.startswith("generate_") or name.endswith("_mod")}
    assert len(offered) > 20 and offered <= set(flex_gym.NAMES)


@pytest.mark.parametrize(("names", "arch"), CASES, ids=[" and ".join(names) + f" on {arch}" for names, arch in CASES])
def test_matches_pytorch(names, arch):
    options = {key: value for name in names for key, value in flex_gym.options(name).items()}
    check(*inputs(flex_gym.BATCH, flex_gym.HEADS, q_len=flex_gym.LENGTH), **options, device=f"emulator:{arch}")


@pytest.mark.parametrize("names", TRAINED, ids=" and ".join)
def test_gradients_match_pytorch(names):
    options = {key: value for name in names for key, value in flex_gym.options(name).items()}
    tensors = inputs(flex_gym.BATCH, flex_gym.HEADS, q_len=flex_gym.LENGTH)
    check_gradients(*tensors, **options, device="emulator:gfx942")
