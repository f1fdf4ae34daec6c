"""`generate` on a GPU, where a static cache makes Transformers compile each step and capture it in a graph."""

import pytest
import torch

from gfxforge.integrations.transformers import NAME, masks
from gfxforge.integrations.transformers.conformance import LIMIT, logit_error
from gfxforge.integrations.transformers.conformance.tiny import build, tiny_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_a_left_padded_batch(model_type, cache, monkeypatch):
    torch.manual_seed(0)
    tokens, padding = torch.randint(8, 128, (2, 9)).cuda(), torch.tensor([[0] * 3 + [1] * 6, [1] * 9]).cuda()
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
    config = tiny_config(model_type)
    with monkeypatch.context() as patch:
        patch.setattr(masks, "eager_mask", None)
        got = build(config, NAME).cuda().generate(tokens, attention_mask=padding, cache_implementation=cache, **options)
    padding = torch.nn.functional.pad(padding, (0, 8), value=1)
    with torch.no_grad():
        want = build(config, "eager").cuda()(got.sequences, padding, (padding.cumsum(1) - 1).clamp(min=0)).logits
    assert logit_error(torch.stack(got.logits, 1), want[:, 8:-1]) < LIMIT
