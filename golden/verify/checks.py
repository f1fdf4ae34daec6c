"""Runs one object of the catalogue against the float64 reference, on cases sized to reach every path of its tiling."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from ... import ops
from ...compiler.dtypes import f16
from ...kernels import reduce
from ...kernels.arguments import Divisor, Indices, Strides
from ...kernels.cache import Append, Dequantize
from ...kernels.dense import Dense
from ...kernels.gemm import Gemm
from ...kernels.paged import Decode, Paged
from ...kernels.scalar import Scalar
from ...kernels.spec import Launch, Spec
from ...ops.launching import Prepared
from ...runtime import Device
from ...runtime.objects import using
from .. import paged_reference, reference
from ..cases import Draws, PagedCase, poisoned
from ..compare import LIMITS, LSE_LIMIT, Miss, lse_error, relative, row_error, worst
from ..rounding import store

GEMM_LIMIT = 1e-5  # of Σ |a · b|


@dataclass(frozen=True)
class Check:
    case: str
    miss: Miss
    limit: float

    @property
    def error(self) -> float:
        return self.miss.error

    @property
    def passed(self) -> bool:
        return self.error <= self.limit

    @property
    def detail(self) -> str:
        return f"{self.case}: {self.miss}"


def check_object(spec: Spec, hsaco: bytes, device: Device) -> Check:
    """The case that came closest to its limit, or went furthest past it."""
    with using(device, spec, hsaco):
        return max(_checks(spec, device), key=lambda check: check.error / check.limit if check.limit else check.error)


@singledispatch
def _checks(spec: Spec, device: Device) -> Iterator[Check]:
    raise ValueError(f"{spec.name} is no kernel of the catalogue, so there is no reference for it")


def _attention(case: str, spec: Dense, device: Device, *tensors: Any, **options: Any) -> Iterator[Check]:
    out, lse = ops.attention(*tensors, **options, return_lse=True, device=device, kernel=spec)
    want = reference.attention(*tensors, **options)
    yield Check(case, row_error(out, want), LIMITS[spec.out.numpy])
    yield Check(f"the LSE of {case}", lse_error(lse, want), LSE_LIMIT)


@_checks.register
def _dense(spec: Dense, device: Device) -> Iterator[Check]:
    draws, dtype, tiling = Draws(), spec.dtype, spec.tiling_on(device.arch)
    scaled = {"descale": (0.5, np.array([1.5], np.float32), 0.3)} if dtype.is_fp8 else {}

    # More than a workgroup's rows. The first tile sets the maxima, the second is plain, and the rest meet the mask.
    tokens = tiling.block_rows // 3 + 2
    keys = 2 * tiling.block_keys + tokens - 3
    q, k = draws.normal(dtype, 1, 3, tokens, spec.head_dim), draws.normal(dtype, 1, 1, keys, spec.head_dim)
    k[0, 0, tiling.block_keys + 1] = 2 * q[0, 1, 2].astype(np.float32)  # one row must rescale what it has
    v = draws.normal(dtype, 1, 1, keys, spec.head_dim_v)
    yield from _attention("causal attention", spec, device, q, k, v, causal="bottom_right", **scaled)

    short = 13 if spec.narrow else 16
    q, k, v = (
        draws.normal(dtype, 2, length, 2, width - short).swapaxes(1, 2)
        for length, width in ((3, spec.head_dim), (21, spec.head_dim), (21, spec.head_dim_v))
    )
    k[1, :, 17:] = v[1, :, 17:] = np.nan
    features = {
        "window": (1, 15),
        "softcap": 3.0,
        "sinks": draws.normal(None, 2),
        "alibi_slopes": np.array([0.1, 0.02], np.float32),
        "mask": draws.random.random((2, 1, 3, 21)) < 0.8,
        "q_lens": np.array([3, 2], np.int32),
        "kv_lens": np.array([21, 17]),
    }
    yield from _attention("attention with every option", spec, device, q, k, v, **features, **scaled)


@_checks.register(Paged)
@_checks.register(Scalar)
def _paged(spec: Paged | Scalar, device: Device) -> Iterator[Check]:
    draws, limit = Draws(1), LIMITS[spec.out.numpy]
    rows, keys = (
        (t.block_rows, t.block_keys) if isinstance(spec, Paged) and (t := spec.tiling_on(device.arch)) else (3, 4)
    )
    types: dict[str, Any] = {"cache": spec.cache, "out": spec.out}
    whole: dict[str, Any] = {"segments": 1} if isinstance(spec, Decode) else {}
    tokens = rows // 3 + 2
    lengths = [tokens, 0, 1], [2 * keys + tokens - 3, 5, 0]
    mixed = PagedCase.of(spec.dtype, *lengths, heads=3, kv_heads=1, head_dim=spec.head_dim, page_size=12, **types)
    yield Check("a mixed batch", mixed.run(device, kernel=spec, **whole), limit)

    features: dict[str, Any] = {
        "window_size": (keys + 2, 0),
        "softcap": 3.0,
        "sinks": draws.normal(None, 4),
        "alibi_slopes": np.array([0.1, 0.02, 0.3, 0.0], np.float32),
        "qq_bias": draws.normal(None, 2, 2),
        "output_scale": np.array([0.5], np.float32),
    }
    case = PagedCase.of(
        spec.dtype, [2], [keys + 7], heads=4, kv_heads=2, head_dim=spec.head_dim - 16, **types, **features
    )
    yield Check("a batch with every option", case.run(device, kernel=spec, **whole), limit)
    if isinstance(spec, Decode):
        yield Check("three segments", case.run(device, kernel=spec, segments=3), limit)


@_checks.register
def _reduce(spec: reduce.Reduce, device: Device) -> Iterator[Check]:
    """A segment with a total of one is a key whose score is its top."""
    draws, (tokens, heads, segments, width) = Draws(), (2, 3, 37, 144)
    slots = draws.normal(None, tokens, heads, segments, reduce.HEADER + width)
    slots[..., 1] = 1.0
    for empty in (slots[0, 1, 2:5], slots[1, 2]):
        empty[...], empty[..., 0] = 0.0, -np.inf
    scores, values = slots[..., None, :, 0], slots[..., reduce.HEADER :]
    want = reference.attention(np.zeros((tokens, heads, 1, 1)), np.zeros((*values.shape[:3], 1)), values, mask=scores)
    for columns in (32, 64, 128, 256)[: 3 + (device.arch.wave_size == 64)]:
        out = poisoned(spec.out, tokens, heads, 1, width)
        arguments = reduce.ReduceArguments.pack(
            out=Strides.of(0, width, heads * width, 1),
            extent={"sequences": 1, "tokens": tokens, "starts": Indices.of(4, 4)},
            heads=Divisor.of(heads),
            head_dim_v=width,
            segments=segments,
            lanes_across=reduce.ReduceArguments.sharing(columns),
        )
        launch = Launch.of(spec, device.arch, tokens * heads, -(-width // columns))
        Prepared(device, launch, (), arguments)(slots, out, np.array([0, tokens], np.int32))
        yield Check(f"{segments} segments, {columns} columns a wave", row_error(out, want), LIMITS[spec.out.numpy])


@_checks.register
def _append(spec: Append, device: Device) -> Iterator[Check]:
    draws = Draws()
    k, v = (draws.normal(spec.dtype, 4, 2, width, deviation=100) for width in (136, 40))
    angles = draws.normal(None, 9, 24)
    rotation = {"positions": np.array([8, 0, 3, 5]), "cos": np.cos(angles), "sin": np.sin(angles)}
    cases: dict[str, dict[str, Any]] = {
        "a plain append": {},
        "half-split RoPE": rotation | {"k_scale": 0.37, "v_scale": np.array([2.5], np.float32)},
        "interleaved RoPE": rotation | {"rope": "interleaved"},
    }
    for case, options in cases.items():
        caches = [draws.normal(spec.cache, 3, 5, 2, new.shape[2]) for new in (k, v)]
        slots = np.array([14, -1, 0, 6])
        wanted = paged_reference.append_kv(k, v, caches[0], caches[1], slots, **options)
        ops.append_kv(k, v, caches[0], caches[1], slots, **options, device=device)
        for cache, want in zip(caches, wanted, strict=True):
            yield Check(case, paged_reference.cache_error(cache, want), paged_reference.CACHE_LIMIT)


@_checks.register
def _dequantize(spec: Dequantize, device: Device) -> Iterator[Check]:
    """Every code, with scales for which the float32 product is exact."""
    cache, scale = poisoned(spec.cache, 2, 1, 2, 136), np.array([0.375, 1.0], np.float32)
    cache.view(np.uint8)[...] = np.arange(cache.size).reshape(cache.shape) % 256
    got = reference.widen(
        ops.dequantize_kv(cache, np.ones_like(poisoned(spec.dtype, *cache.shape)), scale, device=device)
    )
    want = reference.widen(store(reference.widen(cache) * scale[:, None], poisoned(spec.dtype).dtype))
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    yield Check("every code", worst(np.where(same, 0.0, np.inf), got, want), 0.0)


@_checks.register
def _gemm(spec: Gemm, device: Device) -> Iterator[Check]:
    for m, n, k in ((16, 16, 32), (64, 64, 64), (67, 72, 40)):
        draws = Draws(m)
        a, b = draws.normal(f16, m, k), draws.normal(f16, k, n)
        got, want = reference.widen(ops.gemm(a, b, device=device, kernel=spec)), reference.widen(a) @ reference.widen(b)
        errors = relative(abs(got - want), abs(reference.widen(a)) @ abs(reference.widen(b)))
        yield Check(f"{m} × {n} × {k}", worst(errors, got, want), GEMM_LIMIT)
