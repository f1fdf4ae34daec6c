"""The sample of flash-attn's tests that the emulator runs. Its cost grows with queries × keys, so those are limited."""

from typing import NamedTuple

import pytest

from tests.programs import sample


class Row(NamedTuple):
    test: str
    counts: dict  # by architecture; CDNA takes the fewest instructions, and RDNA2 the most
    scores: int  # the most queries × keys
    head_dim: int  # the largest
    seed: int = 0

    def cases(self):
        archs = [arch for arch, count in self.counts.items() for _ in range(count)]
        cases = sample.draw("cpu", self.test, len(archs), seed=self.seed, fits=self._fits)
        return [pytest.param(arch, case, id=f"{arch}-{case}") for arch, case in zip(archs, cases, strict=True)]

    def _fits(self, case):
        return case.queries * case.keys <= self.scores and case.d <= self.head_dim


DENSE = [
    Row("qkvpacked", {"gfx942": 5, "gfx950": 2, "gfx1100": 1}, 97 * 97, 128),
    Row("output", {"gfx942": 9, "gfx950": 3, "gfx1201": 2, "gfx1032": 1}, 128 * 217, 64),
    Row("causal", {"gfx942": 2, "gfx950": 1}, 113 * 203, 64),
    Row("splitkv", {"gfx942": 10, "gfx1100": 2, "gfx1201": 2}, 128 * 128, 256),
    Row("bwd_overflow", {"gfx942": 10, "gfx1100": 7, "gfx1201": 7, "gfx1032": 6}, 128 * 128, 64),
    Row("bwd_transpose", {"gfx942": 4, "gfx1100": 2, "gfx1201": 2, "gfx1032": 2}, 128 * 128, 128),
    Row("deterministic", {"gfx950": 1}, 239, 64),
]
PACKED_AND_CACHED = [
    Row("varlen_qkvpacked", {"gfx942": 4, "gfx950": 2, "gfx1201": 1}, 97 * 97, 128),
    Row("varlen_output", {"gfx942": 12, "gfx950": 3, "gfx1100": 2, "gfx1032": 1}, 113 * 203, 64),
    Row("varlen_causal", {"gfx942": 6, "gfx950": 3, "gfx1100": 1}, 239, 128),
    Row("bwd_varlen_overflow", {"gfx942": 3, "gfx1100": 1, "gfx1201": 1, "gfx1032": 1}, 0, 64),
    Row("varlen_deterministic", {"gfx950": 1}, 239, 64),
    Row("kvcache", {"gfx942": 30}, 128 * 128, 256),
    Row("kvcache", {"gfx950": 50, "gfx1100": 40, "gfx1201": 30, "gfx1032": 35}, 3 * 1024, 128, seed=1),
]


def cases(rows):
    return [case for row in rows for case in row.cases()]
