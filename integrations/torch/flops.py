"""Lets torch's `FlopCounterMode` count our attention as it counts its own fused back ends, with no regard to masks."""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch.utils.flop_counter import register_flop_formula

from ...ops import torch_attention  # noqa: F401 (it defines the ops)

_Shape = Sequence[int]


def _forward(q: _Shape, k: _Shape, v: _Shape, *others: object, **named: object) -> int:
    return 2 * math.prod(q[:3]) * k[2] * (q[3] + v[3])


def _backward(d_out: _Shape, q: _Shape, k: _Shape, v: _Shape, *others: object, **named: object) -> int:
    return 2 * math.prod(q[:3]) * k[2] * (3 * q[3] + 2 * v[3])


@cache
def register() -> None:
    register_flop_formula(torch.ops.gfxforge.attention)(_forward)
    register_flop_formula(torch.ops.gfxforge.attention_backward)(_backward)
