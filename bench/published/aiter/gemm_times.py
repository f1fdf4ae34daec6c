"""The times that AITER's tuners recorded for its assembly GEMMs, read from the tables in the wheel.

A tuner sums the profiler's times of a call's kernels, and takes the mean of 100 calls without the outliers. The calls
rotate through up to 101 copies of tensors that were drawn from a normal distribution, so they start cold.
"""

import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ....toolchain.integers import cdiv, round_up
from ..measurement import Launch, Measurement
from . import gemm
from .wheel import VERSION, arch_of, file, tensor

# These fp4 rows are older than the objects that they name, by the history of ROCm/aiter.
_OUTDATED = {
    *((m, 800, 5120) for m in (128, 512, 4096, 8192, 16384)),
    *((m, 57344, 8192) for m in (1552, 1664, 1792, 3072)),
    *((m, 106496, 16384) for m in (16, 128, 1024)),
    (8, 26624, 16384),
}
# The tables give only the number of CUs. MI350X has 256 too, but when the largest fp4 shapes were tuned again on a card
# that is named as MI355X (ROCm/aiter#2092), they took the same time to about 2%.
_CARDS = {"80": "MI308X", "256": "MI355X"}


class _Case(NamedTuple):
    tile: gemm.Tile
    m: int
    n: int
    k: int
    split: int  # the table's splitK


def measurements() -> Iterator[Measurement]:
    for case, measurement in _table("a4w4_blockscale", "fp4", _fp4):
        if (case.m, case.n, case.k) not in _OUTDATED and not gemm.fp4_overruns(case.tile, case.n):
            yield measurement()
    for _, measurement in _table("a8w8_bpreshuffle", "int8", _int8):
        yield measurement()  # the kernel clears its own output
    for case, measurement in _table("bf16", "bf16", _bf16):
        # These objects were revised twice after they were timed.
        yield measurement(copies=(4 * case.m * case.n,) if case.split > 1 else (), stand_in=True)


def _table(
    name: str, kind: str, launches: Callable[[_Case], list[Launch]]
) -> Iterator[tuple[_Case, Callable[..., Measurement]]]:
    path = f"aiter/configs/{name}_tuned_gemm.csv"
    for row in csv.DictReader(file(path).read_text(encoding="utf-8-sig").splitlines()):
        if tile := re.fullmatch(r"_ZN5aiter\w+_(\d+)x(\d+)(?:_pf3)?E", row["kernelName"]):  # the rest are CK's
            case = _Case((int(tile[1]), int(tile[2])), *(int(row[column]) for column in ("M", "N", "K", "splitK")))
            card = _CARDS[row["cu_num"]]
            measurement = partial(
                Measurement,
                card=card,
                arch=arch_of(card),
                kernel=f"AITER {kind} GEMM {tile[1]}x{tile[2]}",
                case=f"{case.m}×{case.n}×{case.k}",
                seconds=float(row["us"]) / 1e6,
                source=f"amd-aiter {VERSION}, {path}",
                launches=partial(launches, case),
                method="kernel",
            )
            yield case, measurement


def _fp4(case: _Case) -> list[Launch]:
    tile, m, n, k, log2_splits = case
    a, b = (tensor((rows, k // 2), np.uint8) for rows in (m, n))
    a_scales, b_scales = (tensor((round_up(rows, 256), cdiv(k, 256) * 8), np.uint8) for rows in (m, n))
    return [gemm.fp4(tile, a, b, a_scales, b_scales, tensor((m, n), ml_dtypes.bfloat16), log2_splits, shuffled=True)]


def _int8(case: _Case) -> list[Launch]:
    tile, m, n, k, splits = case
    a, b = (tensor((rows, k), np.int8) for rows in (m, n))
    a_scales, b_scales, bias = (tensor((rows, 1), np.float32) for rows in (m, n, n))
    return [gemm.int8(tile, a, b, a_scales, b_scales, bias, tensor((m, n), ml_dtypes.bfloat16), splits)]


def _bf16(case: _Case) -> list[Launch]:
    tile, m, n, k, splits = case
    a, b = (tensor((rows, k), ml_dtypes.bfloat16) for rows in (m, n))
    return [gemm.bf16(tile, a, b, tensor((m, n), np.float32), splits)]
