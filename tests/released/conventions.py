"""A small release for each launch convention, made when its identifier was new.

`python -m tests.released.conventions` adds those that are missing. It never replaces one.
"""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from gfxforge import ops
from gfxforge.compiler.dtypes import bf16, e4m3, f16
from gfxforge.golden.cases import PagedCase, poisoned
from gfxforge.golden.verify.checks import check_object
from gfxforge.golden.verify.gate import verification_of
from gfxforge.hardware.arch import get_arch
from gfxforge.kernels.catalogue import spec_named
from gfxforge.kernels.conventions import CONVENTIONS
from gfxforge.ops import launching
from gfxforge.runtime.emulated import EmulatorDevice
from gfxforge.runtime.manifest import Entry
from tests.runtime.zips import release_files, zipped

FOLDER = Path(__file__).with_name("objects")
ARCH = get_arch("gfx1100")
BACKWARD = "dq_wmma_f16_d64_t16x32x2x1x1x2q", "dkv_wmma_f16_d64_t16x32x2x1x1x2q"


def dense(spec, device):
    q, k, v = poisoned(f16, 2, 6, 37, 64), poisoned(f16, 2, 2, 45, 64), poisoned(f16, 2, 2, 45, 48)
    options = {"causal": "bottom_right", "window": (9, 0), "scale": 0.3, "softcap": 5.0, "kv_lens": np.array([45, 7])}
    ops.attention(q, k, v, **options, mask=np.ones((37, 45), bool), device=device, kernel=spec)


def paged(spec, device, **choices):
    options = {"window_size": (9, 0), "softcap": 5.0, "sinks": np.ones(6, np.float32)}
    case = PagedCase.of(f16, [37, 1], [45, 7], heads=6, kv_heads=2, head_dim=48, page_size=12, **options)
    ops.unified_attention(out=case.out, **case.arguments, device=device, kernel=spec, **choices)


def backward(device):
    q, k, v = poisoned(f16, 2, 6, 37, 64), poisoned(f16, 2, 2, 45, 64), poisoned(f16, 2, 2, 45, 48)
    out, lse, wanted = poisoned(f16, 2, 6, 37, 48), np.zeros((2, 6, 37, 1), np.float32), ("mask", "sinks")
    options = {"mask": np.ones((37, 45), np.float32), "sinks": np.ones(6, np.float32), "dropout": 0.25, "seed": 1}
    options |= {f"{name}_gradient": True for name in wanted}
    for name in BACKWARD:
        ops.attention_backward(out, q, k, v, out, lse, **options, device=device, kernel=spec_named(name))


def attention(spec, device):
    backward(device)
    dense(spec, device)
    paged(spec_named("scalar_f16_d128"), device, segments=3)


def append(spec, device):
    new, caches = poisoned(bf16, 5, 2, 136), [poisoned(e4m3, 3, 7, 2, 136) for _ in "kv"]
    rotation = {"positions": np.arange(5), "cos": np.ones((9, 24), np.float32), "sin": np.ones((9, 24), np.float32)}
    ops.append_kv(new, new, *caches, np.arange(5), **rotation, k_scale=0.5, device=device)


def dequant(spec, device):
    ops.dequantize_kv(poisoned(e4m3, 3, 7, 2, 136), poisoned(bf16, 3, 7, 2, 136), 0.5, device=device)


def gemm(spec, device):
    ops.gemm(poisoned(f16, 130, 40), poisoned(f16, 40, 72), device=device, kernel=spec)


# For each kind: a call, and the kernels that it launches. The tilings divide both rows and columns among workgroups.
SAMPLES = {
    "attention": (
        attention,
        [
            "attention_wmma_f16_d64_t16x32x2x1x1x2",
            "scalar_f16_d128",
            "reduce_f16",
            "mask_blocks",
            *BACKWARD,
            "dmask_wmma_f16",
            "dsinks",
        ],
    ),
    "append": (append, ["append_bf16_kve4m3"]),
    "dequant": (dequant, ["dequant_e4m3_bf16"]),
    "gemm": (gemm, ["gemm_wmma_f16"]),
}


def path_of(convention):
    return FOLDER / f"{convention.identifier}.zip"


def launches_of(convention):
    """What today's host passes to each kernel in the sample call. Nothing runs."""
    (call, names), launches = SAMPLES[convention.kind], {}

    def launch(name, grid, block, args, shared_bytes):
        launches[name] = {"grid": list(grid), "block": list(block), "arguments": ", ".join(map(_described, args))}

    with mock.patch.object(
        launching, "find_kernel", lambda _, spec: SimpleNamespace(launch=partial(launch, spec.name))
    ):
        call(spec_named(names[0]), EmulatorDevice(ARCH))
    return {name: launches[name] for name in names}


def _described(argument):
    if isinstance(argument, bytes):
        return f"record {hashlib.sha256(argument).hexdigest()[:8]}"
    return f"{argument.nbytes} bytes" if isinstance(argument, np.ndarray) else str(argument)


def record(convention):
    objects = []
    for name, launch in launches_of(convention).items():
        spec = spec_named(name)
        hsaco = spec.compile(ARCH).binary
        entry = Entry.of_kernel(spec, hsaco, verification_of(name, partial(check_object, spec), hsaco, 0))
        objects.append((replace(entry, details=launch), hsaco))
    path_of(convention).write_bytes(zipped(release_files(*objects)))


if __name__ == "__main__":
    for each in CONVENTIONS:
        if not path_of(each).exists():
            record(each)
            print(f"wrote {path_of(each)}")
