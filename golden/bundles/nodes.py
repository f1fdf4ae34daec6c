"""hipDNN's two SDPA nodes: their ports, and the uids and names that its generators give their tensors."""

from collections.abc import Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np

# The first spelling of a type is the one that we write.
DTYPES: Mapping[str, np.dtype[np.generic]] = {
    "half": np.dtype(np.float16),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "fp8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "fp8_e4m3_fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "fp8_e5m2_fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "float": np.dtype(np.float32),
    "int32": np.dtype(np.int32),
    "int64": np.dtype(np.int64),
}
_HALVES = ("half", "float16", "bfloat16")
_INPUTS = (*_HALVES, *(name for name in DTYPES if name.startswith("fp8")))
_INTEGERS = ("int32", "int64")

LENGTHS = ("seq_len_q", "seq_len_kv")
DESCALES = ("descale_q", "descale_k", "descale_v")
# The reference's name for each gradient, by role.
GRADIENTS: Mapping[str, str] = {"dq": "dq", "dk": "dk", "dv": "dv", "dbias": "d_mask"}


@dataclass(frozen=True)
class Role:
    """A port that we run."""

    uid: int
    name: str
    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class Node:
    type: str
    roles: Mapping[str, Role]  # in the order of their uids
    required: tuple[str, ...]
    # hipDNN's reader wants every port and setting to be written, the unused ones as null or false.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings_key: str
    settings: Mapping[str, object]
    left_bound_extra: int  # 1 if `left_bound` counts the diagonal's key too


_SETTINGS: Mapping[str, object] = {
    **dict.fromkeys(("alibi_mask", "padding_mask", "causal_mask", "causal_mask_bottom_right"), False),
    **dict.fromkeys(("dropout_probability", "attn_scale_value", "left_bound", "right_bound")),
}

FORWARD = Node(
    "SdpaAttributes",
    roles={
        "q": Role(0, "Q", _INPUTS),
        "k": Role(1, "K", _INPUTS),
        "v": Role(2, "V", _INPUTS),
        "o": Role(3, "O", _HALVES),
        "stats": Role(4, "LSE", ("float",)),
        "seq_len_q": Role(5, "SeqLenQ", _INTEGERS),
        "seq_len_kv": Role(6, "SeqLenKv", _INTEGERS),
        "descale_q": Role(7, "DescaleQ", ("float",)),
        "descale_k": Role(8, "DescaleK", ("float",)),
        "descale_v": Role(9, "DescaleV", ("float",)),
    },
    required=("q", "k", "v", "o"),
    inputs=(
        *("q", "k", "v", "attn_mask", "scale", *LENGTHS, "seed", "offset", "dropout_mask", "dropout_scale"),
        *("page_table_k", "page_table_v", "block_mask", "sink_token", *DESCALES, "descale_s", "scale_s", "scale_o"),
    ),
    outputs=("o", "stats", "max", "sum_exp", "rng_dump", "amax_s", "amax_o"),
    settings_key="attributes",
    settings={
        "generate_stats": None,
        **_SETTINGS,
        "max_seq_len_kv": None,
        "diagonal_alignment": "TOP_LEFT",
        "mma_core_mode": "float",
        "implementation": "AUTO",
    },
    left_bound_extra=0,
)

# As in version 1.3.0 of generate_sdpa_bwd_golden.py, in ROCm/rocm-libraries.
BACKWARD = Node(
    "SdpaBackwardAttributes",
    roles={
        "k": Role(0, "K", _HALVES),
        "o": Role(1, "O", _HALVES),
        "q": Role(2, "Q", _HALVES),
        "dk": Role(3, "dK", _HALVES),
        "dq": Role(4, "dQ", _HALVES),
        "dv": Role(5, "dV", _HALVES),
        "v": Role(6, "V", _HALVES),
        "do": Role(7, "dO", _HALVES),
        "stats": Role(8, "LSE", ("float",)),
        "attn_mask": Role(9, "Bias", (*_HALVES, "float")),
        "seq_len_q": Role(10, "SeqLenQ", _INTEGERS),
        "seq_len_kv": Role(11, "SeqLenKv", _INTEGERS),
        "dbias": Role(15, "dBias", (*_HALVES, "float")),
    },
    required=("q", "k", "v", "o", "do", "stats", "dq", "dk", "dv"),
    inputs=(
        *("q", "k", "v", "o", "do", "stats", "scale", "attn_mask", *LENGTHS, "seed", "offset"),
        *("dropout_mask", "dropout_scale", "dropout_scale_inv"),
    ),
    outputs=("dq", "dk", "dv", "dbias"),
    settings_key="parameters",
    settings={**_SETTINGS, "diagonal_alignment": "TOP_LEFT"},
    left_bound_extra=1,
)

NODES = (FORWARD, BACKWARD)
