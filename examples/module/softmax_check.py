"""The reference for softmax.hip."""

import numpy as np

from gfxforge.runtime import Kernel


def check_softmax(kernel: Kernel) -> tuple[float, float]:
    """The build calls this with each architecture's object in the emulator. It gives the error and its limit."""
    x = np.random.default_rng(0).standard_normal((3, 300)).astype(np.float16)
    y = np.full_like(x, np.nan)
    kernel.launch(len(x), 128, [x, y, np.int32(x.shape[1])])
    weights = np.exp(x.astype(np.float64))
    want = weights / weights.sum(axis=1, keepdims=True)
    return float(np.abs(y / want - 1).max()), 1e-3
