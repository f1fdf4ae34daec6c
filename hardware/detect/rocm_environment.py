"""The environment variables that change which GPUs ROCm shows, and what it calls them."""

import os
import re
from collections.abc import Sequence

from .kfd import gfx_name

ROCR_MASK = "ROCR_VISIBLE_DEVICES"
HIP_MASK = "HIP_VISIBLE_DEVICES"
CUDA_MASK = "CUDA_VISIBLE_DEVICES"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def hip_mask_variable() -> str:
    """HIP reads CUDA's variable when its own is not set."""
    return CUDA_MASK if CUDA_MASK in os.environ and HIP_MASK not in os.environ else HIP_MASK


def apply_mask(variable: str, uuids: Sequence[str | None]) -> list[int]:
    """The positions in `uuids` that a mask keeps, in its order. A mask ends at its first entry that names no GPU."""
    if variable not in os.environ:
        return list(range(len(uuids)))
    # The two masks have separate parsers: ROCr's trims each entry and ends at a repeat; HIP's does neither.
    is_rocr = variable == ROCR_MASK
    kept: list[int] = []
    for entry in os.environ[variable].split(","):
        position = _position(entry.strip() if is_rocr else entry, uuids)
        if position is None or (is_rocr and position in kept):
            break
        if position not in kept:
            kept.append(position)
    return kept


def _position(entry: str, uuids: Sequence[str | None]) -> int | None:
    """An entry is an index, or the start of exactly one GPU's UUID."""
    by_uuid = re.fullmatch("GPU-[0-9A-F]+", entry.upper())
    matches = [
        position
        for position, uuid in enumerate(uuids)
        if entry == str(position) or (by_uuid and uuid and uuid.upper().startswith(by_uuid[0]))
    ]
    return matches[0] if len(matches) == 1 else None


def override_variable(node: int) -> str | None:
    """The override that applies to a node, if any. A node's own wins over the one for all."""
    return next((name for name in (f"{OVERRIDE}_{node}", OVERRIDE) if name in os.environ), None)


def override_naming(arch: str) -> str | None:
    """A variable that is set to that architecture, for any node."""
    names = sorted(name for name in os.environ if re.fullmatch(rf"{OVERRIDE}(_[0-9]+)?", name))
    return next((name for name in names if overridden_arch(os.environ[name]) == arch), None)


def overridden_arch(value: str) -> str | None:
    """`10.3.0` gives `gfx1030`. None for a value that ROCm rejects."""
    match = re.fullmatch(r"\s*([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3})", value)
    if match is None:
        return None
    major, minor, step = map(int, match.groups())
    return gfx_name(major, minor, step) if major < 64 and max(minor, step) < 256 else None


def override_value(arch: str) -> str:
    """`gfx90a` gives `9.0.10`."""
    return f"{arch[3:-2]}.{int(arch[-2], 16)}.{int(arch[-1], 16)}"


def setting(variable: str) -> str:
    """A variable that is set, as a message quotes it."""
    return f"{variable}={os.environ[variable] or repr('')}"
