"""One attention layer of Qwen3-30B-A3B as a server runs it: append with RoPE, prefill, then decode.

python examples/qwen3.py emulator:gfx1250
"""

import sys
from typing import Any

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e4m3fnuz

from gfxforge.golden import compare, paged_reference
from gfxforge.ops import append_kv, unified_attention
from gfxforge.runtime import Device, open_device

HEADS, KV_HEADS, PAGE, ROPE_THETA = 32, 4, 16, 1e6
PROMPTS = (64, 128)  # tokens of the two sequences
CONTEXT = 512  # that each has reached when it decodes


def serve(device: Device, head_dim: int, cache_type: Any, **choices: Any) -> dict[str, float]:
    """The worst row's error in each phase."""
    random = np.random.default_rng(0)
    table = random.permutation(2 * CONTEXT // PAGE).astype(np.int32).reshape(2, -1)
    k_cache, v_cache = np.zeros((2, table.size, PAGE, KV_HEADS, head_dim), cache_type)
    angles = np.outer(np.arange(CONTEXT), ROPE_THETA ** -np.linspace(0, 1, head_dim // 2, endpoint=False))
    rope = {"cos": np.cos(angles).astype(np.float32), "sin": np.sin(angles).astype(np.float32)}
    scale = 0.05  # an fp8 cache holds value / scale; a 16-bit one ignores it

    def append(before: tuple[int, ...], after: tuple[int, ...]) -> None:
        positions = np.concatenate([np.arange(start, stop) for start, stop in zip(before, after, strict=True)])
        pages = table[np.repeat([0, 1], np.subtract(after, before)), positions // PAGE]
        k, v = random.standard_normal((2, len(positions), KV_HEADS, head_dim)).astype(bfloat16)
        scales = {"k_scale": scale, "v_scale": scale, "device": device}
        append_kv(k, v, k_cache, v_cache, pages * PAGE + positions % PAGE, positions=positions, **rope, **scales)  # type: ignore[arg-type]

    def attend(q_lens: tuple[int, ...], kv_lens: tuple[int, ...]) -> float:
        q = random.standard_normal((sum(q_lens), HEADS, head_dim)).astype(bfloat16)
        batch = np.cumsum([0, *q_lens]), max(q_lens), np.array(kv_lens), max(kv_lens)
        rest = *batch, head_dim**-0.5, True, (-1, -1), table, 0.0, None, scale, scale
        out = unified_attention(q, k_cache, v_cache, np.empty_like(q), *rest, device=device, **choices)
        return compare.row_error(out, paged_reference.unified_attention(q, k_cache, v_cache, *rest)).error

    append((0, 0), PROMPTS)
    prefill = attend(PROMPTS, PROMPTS)
    append(PROMPTS, (CONTEXT, CONTEXT))
    return {"prefill": prefill, "decode": attend((1, 1), (CONTEXT, CONTEXT))}


def main(name: str) -> None:
    device, limit = open_device(name), compare.LIMITS["bfloat16"]
    for head_dim in (128, 64):
        for cache_type in (bfloat16, float8_e4m3fnuz if device.arch.has("fp8_fnuz") else float8_e4m3fn):
            for phase, error in serve(device, head_dim, cache_type).items():
                print(f"head size {head_dim}, {np.dtype(cache_type)} cache, {phase}: error {error:.1e} of {limit}")
                if not error <= limit:
                    sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "emulator:gfx1250")
