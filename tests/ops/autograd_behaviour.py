"""What autograd must do on any device. A subclass gives `device`, and `place`, which is where tensors go."""

import io
from functools import partial

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from gfxforge import ops
from gfxforge.compiler import language as gl
from gfxforge.ops import launching, torch_ops
from gfxforge.ops.custom_op import split
from gfxforge.ops.plans.dense import Tables
from tests.ops.torch_gradients import assert_close, assert_gradients, assert_same_bits, attend, gradients, normal

DROPOUT = 0.25
STARTS = [0, 7, 7, 20]


def qkv(place, dtype=torch.float16):
    """With shared KV heads, and the queries' heads inside their tokens."""
    return normal(2, 20, 4, 64, dtype=dtype, place=place).transpose(1, 2), *normal(
        2, 2, 2, 24, 64, dtype=dtype, place=place
    )


def with_tables(place):
    return *qkv(place), normal(4, 20, 24, place=place), normal(4, dtype=torch.float32, place=place)


class Layer(torch.nn.Module):
    """Everything that has a gradient."""

    def __init__(self, device, **options):
        super().__init__()
        self.options = {"causal": "top_left", "softcap": 3.0, "return_lse": True, "device": device, **options}

    def forward(self, q, k, v, mask, sinks):
        return ops.attention(q, k, v, mask=mask, sinks=sinks, **self.options)


def packed(q, k, v, starts, longest=13, **options):
    """On [head, token, column], as gradients are judged."""
    q, k, v = (each.transpose(0, 1) for each in (q, k, v))
    return ops.varlen_attention(q, k, v, starts, starts, causal="top_left", max_seqlen_q=longest, **options).transpose(
        0, 1
    )


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | options)


def seeded(function, inputs, seed=0):
    torch.manual_seed(seed)
    return gradients(function, inputs)


def by_backward(function, inputs):
    """A reentrant checkpoint does not work with `torch.autograd.grad`."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    torch.manual_seed(0)
    out = function(*leaves)
    torch.rand(1, device=out.device)  # the generator moves on before the backward pass
    out.backward(normal(*out.shape, place=out.device))
    return [each.grad for each in leaves]


def assert_compiled_checkpoint_keeps_its_mask(layer, place):
    """On a GPU, torch gives a recomputed draw a generator of its own. With V the identity, O shows the mask."""
    run = compiled(lambda *inputs: checkpoint(layer, *inputs, use_reentrant=False))
    (q, k, d_out), v = normal(3, 1, 1, 64, 64, place=place), torch.eye(64, device=place).half()[None, None]
    weights = run(q, k, v.requires_grad_())
    assert 0.2 < (weights == 0).float().mean() < 0.3
    assert_close(torch.autograd.grad(weights, v, d_out), [weights.double().mT @ d_out.double()], v.dtype)


def saving_our_op():
    def policy(context, op, *args, **kwargs):
        is_ours = op is torch.ops.gfxforge.attention.default
        return CheckpointPolicy.MUST_SAVE if is_ours else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


def tapered(score, head, slopes):
    return gl.tanh(score) * slopes[head].load()


class AutogradBehaviour:
    def test_every_gradient(self, device, place):
        assert_gradients(Layer(device), partial(attend, causal=True, softcap=3.0, return_lse=True), with_tables(place))

    def test_the_lse_alone(self, device, place):
        q, k, v = qkv(place)
        assert_gradients(
            lambda q, k: ops.attention(q, k, v, return_lse=True, device=device)[1],
            lambda q, k: attend(q, k, v.double(), return_lse=True)[1],
            (q, k),
        )

    @pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
    def test_only_a_bias_that_the_batch_shares_needs_a_gradient(self, device, place, dtype):
        """It is summed over the batch. pytorch/pytorch#188302."""
        tensors, bias = qkv(place), normal(1, 4, 20, 24, dtype=dtype, place=place)
        got = gradients(partial(ops.scaled_dot_product_attention, *tensors, enable_gqa=True, device=device), [bias])
        want = gradients(partial(attend, *(each.double() for each in tensors)), [bias], torch.float64)
        assert got[0].dtype == dtype
        assert_close(got, want, torch.float16)

    def test_packed_sequences(self, device, place):
        def reference(*tensors):
            pieces = zip(*(each.tensor_split(STARTS[1:-1], 1) for each in tensors), strict=True)
            return torch.cat([attend(*piece, causal=True) for piece in pieces], 1)

        tensors, starts = normal(3, 2, 20, 64, place=place), torch.tensor(STARTS, device=place)
        got = assert_gradients(partial(packed, starts=starts, device=device), reference, tensors)
        one_graph, tensors = compiled(packed, dynamic=True), [each.clone() for each in tensors]
        with torch._dynamo.config.patch(error_on_recompile=True):
            for longest in (13, 14):
                run = partial(one_graph, starts=starts, longest=longest, device=device)
                assert_same_bits(gradients(run, tensors), got)

    def test_the_same_backward_twice_gives_the_same_bits(self, device, place):
        """Dao-AILab/flash-attention#414."""
        want = seeded(Layer(device, dropout=DROPOUT), with_tables(place))
        torch.use_deterministic_algorithms(True)
        try:
            for _ in range(2):
                assert_same_bits(seeded(Layer(device, dropout=DROPOUT), with_tables(place)), want)
        finally:
            torch.use_deterministic_algorithms(False)

    def test_a_retained_graph_runs_again(self, device, place):
        q, k, v = qkv(place)
        out = ops.attention(q.requires_grad_(), k, v, dropout=DROPOUT, device=device)
        assert_same_bits(*(torch.autograd.grad(out, q, out.detach(), retain_graph=True) for _ in range(2)))

    def test_dropout_follows_torchs_generator(self, device, place):
        tensors = qkv(place)
        dropped = partial(ops.scaled_dot_product_attention, dropout_p=DROPOUT, enable_gqa=True, device=device)
        torch.manual_seed(5)
        seed = torch_ops.draw_seed(tensors[0])
        kept = ops.dropout_mask((2, 4, 20, 24), DROPOUT, seed, device=device) / (1 - DROPOUT)
        torch.manual_seed(5)
        first = assert_gradients(dropped, partial(attend, kept=kept), tensors)
        assert not torch.equal(gradients(dropped, tensors)[0], first[0])
        assert_same_bits(seeded(dropped, tensors, 5), first)

    @pytest.mark.parametrize(
        "options",
        [{"use_reentrant": True}, {"use_reentrant": False}, {"use_reentrant": False, "context_fn": saving_our_op}],
        ids=["reentrant", "not reentrant", "selective"],
    )
    def test_dropout_with_and_without_checkpointing(self, device, place, options):
        """allenai/OLMo-core#828."""

        def layer(*inputs):
            return Layer(device, dropout=DROPOUT, return_lse=False)(*inputs) * 2

        want = by_backward(layer, with_tables(place))
        assert_same_bits(by_backward(partial(checkpoint, layer, **options), with_tables(place)), want)

    @pytest.mark.parametrize("dynamic", [False, True])
    def test_torch_compile(self, device, place, dynamic):
        layer = Layer(device, dropout=DROPOUT)
        one_graph = compiled(layer, dynamic=dynamic)
        for seed in (1, 2):
            assert_same_bits(seeded(one_graph, with_tables(place), seed), seeded(layer, with_tables(place), seed))

    def test_a_compiled_checkpoint_drops_the_same_weights_twice(self, device, place):
        assert_compiled_checkpoint_keeps_its_mask(partial(ops.attention, dropout=DROPOUT, device=device), place)

    @pytest.mark.parametrize("strict", [False, True])
    def test_an_exported_program_trains(self, device, place, strict):
        layer, inputs = Layer(device, dropout=DROPOUT, return_lse=False), tuple(x.clone() for x in with_tables(place))
        torch.export.save(torch.export.export(layer, inputs, strict=strict), saved := io.BytesIO())
        program = torch.export.load(io.BytesIO(saved.getvalue()))
        assert_same_bits(seeded(program.module(), inputs), seeded(layer, inputs))

    def test_autocast_changes_nothing(self, device, place):
        want = gradients(Layer(device), with_tables(place))
        with torch.autocast(place, torch.bfloat16):
            assert_same_bits(gradients(Layer(device), with_tables(place)), want)

    @pytest.mark.parametrize("return_lse", [False, True])
    def test_opcheck_of_the_forward_op(self, device, place, return_lse):
        q, k, v, mask, sinks = (each.clone().requires_grad_() for each in with_tables(place))
        tables = split(Tables(mask, sinks, seed=torch.tensor([7], device=place)))
        arguments = q, k, v, *tables, None, [-1, 0], None, 3.0, return_lse, device, None, None, None, DROPOUT
        torch.library.opcheck(torch.ops.gfxforge.attention, arguments)

    @pytest.mark.parametrize("tables_too", [False, True])
    def test_opcheck_of_the_backward_op(self, device, place, tables_too):
        q, k, v, mask, sinks = inputs = with_tables(place)
        out, lse = Layer(device)(*inputs)
        tensors = out * 2, q, k, v, out, lse, lse * 2 if tables_too else None, *split(Tables(mask, sinks))
        settings = tables_too, tables_too, [-1, 0], False, None, 3.0, 0.0, [20, 24], device, None
        torch.library.opcheck(torch.ops.gfxforge.attention_backward, (*tensors, *settings))

    def test_attention_backward_in_a_graph(self, device, place):
        def both(q, k, v, mask):
            options = {"mask": mask, "dropout": DROPOUT, "seed": 2**64 - 3, "device": device}
            out, lse = ops.attention(q, k, v, return_lse=True, **options)
            return ops.attention_backward(out * 2, q, k, v, out, lse, mask_gradient=True, **options)

        assert_same_bits(compiled(both)(*with_tables(place)[:4]), both(*with_tables(place)[:4]))

    @pytest.mark.parametrize(
        "view",
        [
            lambda ones: ones[:1, :1, :1, :1].expand(2, 4, 20, 64),
            lambda ones: ones[..., 1:65],
            lambda ones: ones[..., ::2],
            lambda ones: torch._neg_view(-ones)[..., :64],
        ],
        ids=["a sum's", "unaligned", "strided", "negated"],
    )
    def test_any_view_of_d_out_takes_the_wide_kernels(self, device, place, view, monkeypatch):
        names, find = [], launching.find_kernel
        monkeypatch.setattr(launching, "has_stand_ins", lambda: True)  # so that a GPU's plan looks them up again
        monkeypatch.setattr(launching, "find_kernel", lambda on, spec: names.append(spec.name) or find(on, spec))
        q, k, v = qkv(place)
        out = ops.attention(q.requires_grad_(), k, v, device=device)
        got = torch.autograd.grad(out, q, view(out.new_ones(2, 4, 20, 128)), retain_graph=True)
        assert_same_bits(got, torch.autograd.grad(out, q, torch.ones_like(out)))
        assert len(names) == 5 and not any("narrow" in name for name in names)

    def test_a_function_in_the_tile_language(self, device, place):
        tensors, slopes = qkv(place), torch.tensor([1.0, 2.0, -3.0, 0.5], device=place)

        def ours(q, k, v):
            return ops.attention(q, k, v, score_mod=partial(tapered, slopes=slopes), device=device)

        def reference(q, k, v):
            scores = q @ k.repeat_interleave(2, 1).mT / 8
            return attend(q, k, v, scores.tanh() * slopes[:, None, None] - scores)

        got = assert_gradients(ours, reference, tensors)
        assert_same_bits(gradients(compiled(ours, fullgraph=False), tensors), got)
        out = ours(tensors[0].requires_grad_(), *tensors[1:])
        slopes += 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out.sum().backward()

    def test_flex_attention_keeps_the_block_mask_of_its_forward_pass(self, device, place):
        q, k, v = qkv(place)
        mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 20, 24, place, 8)

        def ours(q, k, v):
            out, lse = ops.flex_attention(q, k[:1], v[:1], None, mask, None, True, True, device=device)
            if torch.is_grad_enabled():
                mask.kv_num_blocks.zero_()
            return out, lse[..., None]

        with torch.inference_mode():  # what this call keeps must serve training too
            ours(q, k, v)
        assert_gradients(ours, lambda q, k, v: attend(q, k[:1], v[:1], causal=True, return_lse=True), (q, k, v))
