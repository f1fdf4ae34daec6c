"""Specs by name, and the names that releases hold."""

import re
from itertools import chain
from pathlib import Path

from ..compiler.ir.dtypes import DType, e4m3, e4m3fnuz
from ..hardware.arch import ARCHITECTURES, Arch
from ..hardware.literals import read_literals
from .attention.backward_specs import KeyGradients, MaskGradient, QueryGradient, SinksGradient
from .attention.combine import Reduce
from .attention.config import DENSE, SERVER, TRAINING
from .attention.mask_blocks import MaskBlocks
from .attention.scalar import Scalar
from .attention.specs import DecodeTuning, Forward, default_out
from .attention.tiling import Tiling
from .cache import Append, Dequantize
from .gemm import Gemm
from .spec import ATOMS, DTYPES, Spec
from .tuning import TILING_PATTERN, parse_tiling

_CATALOGUE = read_literals(Path(__file__).with_name("catalogue.bzl"))
_TYPE = "|".join(DTYPES)
_NAME = re.compile(
    rf"(?P<stem>[a-z]+)(?:_(?P<atom>{'|'.join(ATOMS)}))?_(?P<dtype>{_TYPE})(?:_(?P<second>{_TYPE}))?"
    rf"(?:_d(?P<d>\d{{1,4}})(?:v(?P<dv>\d{{1,4}}))?)?(?P<narrow>_narrow)?(?:_kv(?P<cache>{_TYPE}))?(?:_o(?P<out>{_TYPE}))?"
    r"(?P<decode>_decode)?(?P<training>_training)?"
    r"(?:_w(?P<waves>\d))?(?P<wide>_(?:no)?wide)?(?P<preg>_(?:no)?preg)?(?P<prefetch>_(?:no)?prefetch)?"
    rf"(?:_t(?P<tiling>{TILING_PATTERN}))?"
)


def released_fp8(arch: Arch) -> DType:
    """The flavour of e4m3 that the chip converts, if it converts any."""
    return e4m3fnuz if arch.has("fp8_fnuz") else e4m3


def release_names(arch: Arch) -> list[str]:
    names = _CATALOGUE["KERNELS"] + _CATALOGUE["FINE_KERNELS"] * (arch.matrix in _CATALOGUE["FINE_MATRICES"])
    return [name.format(atom=arch.atom, fp8=released_fp8(arch).name) for name in names]


def catalogue_names() -> list[str]:
    """Every name that has a Bazel target. `spec_named` takes others too."""
    names = (
        name.format(atom=atom, fp8=fp8)
        for name in _CATALOGUE["KERNELS"]
        for atom in _CATALOGUE["ATOMS"]
        for fp8 in _CATALOGUE["FP8_FLAVOURS"]
    )
    return list(dict.fromkeys(chain(names, *map(release_names, ARCHITECTURES.values()))))


def spec_named(name: str) -> Spec:
    wanted = name.strip().lower()
    for only in (MaskBlocks(), SinksGradient()):
        if wanted == only.name:
            return only
    match = _NAME.fullmatch(wanted)
    try:
        spec = _from_parts(match.groupdict("")) if match else None
    except ValueError as error:
        raise ValueError(f"there is no kernel {name!r}: {error}") from None
    if spec is None or spec.name != wanted:
        hint = f"did you mean {spec.name}?" if spec else "`gfxforge list` shows the released ones"
        raise ValueError(f"there is no kernel {name!r}; {hint}")
    return spec


def _from_parts(part: dict[str, str]) -> Spec | None:
    atom, dtype, head_dim = part["atom"], DTYPES[part["dtype"]], int(part["d"] or 0)
    cache, out, second = (DTYPES.get(part[key], dtype) for key in ("cache", "out", "second"))
    match part["stem"]:
        case "attention" | "paged" | "decode":
            return _forward(part, dtype, head_dim, cache)
        case "dq" | "dkv":
            kind = QueryGradient if part["stem"] == "dq" else KeyGradients
            return kind(atom, dtype, head_dim, narrow=bool(part["narrow"]), tiling=_tiling(part))
        case "dmask":
            return MaskGradient(atom, dtype, narrow=bool(part["narrow"]))
        case "scalar":
            return Scalar(dtype, head_dim, cache, out)
        case "reduce":
            return Reduce(dtype)
        case "append":
            return Append(dtype, cache)
        case "dequant":
            return Dequantize(dtype, second)
        case "gemm":
            return Gemm(atom)
    return None


def _forward(part: dict[str, str], dtype: DType, head_dim: int, cache: DType) -> Forward:
    flags = ("no" not in part[key] if part[key] else None for key in ("wide", "preg", "prefetch"))
    return Forward(
        *(part["atom"], dtype, head_dim, int(part["dv"] or head_dim), cache),
        out=DTYPES.get(part["out"], default_out(dtype)),
        parts=SERVER if part["stem"] != "attention" else TRAINING if part["training"] else DENSE,
        narrow=bool(part["narrow"]),
        decode=bool(part["decode"]) or part["stem"] == "decode",
        tuning=DecodeTuning(int(part["waves"]) if part["waves"] else None, *flags),
        tiling=_tiling(part),
    )


def _tiling(part: dict[str, str]) -> Tiling | None:
    return parse_tiling(part["tiling"]) if part["tiling"] else None
