"""Runs one object of the catalogue against the float64 reference, on cases sized to reach every path of its tiling."""

from collections.abc import Iterator

from ....kernels.attention.backward_specs import Backward, MaskGradient, SinksGradient
from ....kernels.attention.combine import Reduce
from ....kernels.attention.config import DENSE, SERVER, TRAINING
from ....kernels.attention.mask_blocks import MaskBlocks
from ....kernels.attention.scalar import Scalar
from ....kernels.attention.specs import Forward
from ....kernels.cache import Append, Dequantize
from ....kernels.gemm import Gemm
from ....kernels.spec import Spec
from ....runtime import Device
from ....runtime.objects.lookup import using
from .backward import check_backward
from .cache import check_append, check_dequantize
from .dense import check_dense
from .gemm import GEMM_LIMIT, check_gemm
from .mask_blocks import check_mask_blocks
from .paged import check_paged
from .reduce import check_reduce
from .result import Check

__all__ = ["GEMM_LIMIT", "Check", "check_object"]


def check_object(spec: Spec, hsaco: bytes, device: Device) -> Check:
    """The first case that fails, or else the one that came closest to its limit."""
    passed = []
    with using(device, spec, hsaco):
        for check in _checks(spec, device):
            if not check.passed:
                return check
            passed.append(check)
    return max(passed, key=lambda check: check.error / check.limit if check.limit else 0.0)


def _checks(spec: Spec, device: Device) -> Iterator[Check]:
    match spec:
        case Forward() if spec.parts in (DENSE, TRAINING):
            return check_dense(spec, device)
        case Forward() | Scalar() if spec.parts == SERVER:
            return check_paged(spec, device)
        case Backward() | MaskGradient() if spec.parts == TRAINING:
            return check_backward(spec, device)
        case SinksGradient():
            return check_backward(spec, device)
        case MaskBlocks(mask_mod=None):
            return check_mask_blocks(device)
        case Reduce():
            return check_reduce(spec, device)
        case Append():
            return check_append(spec, device)
        case Dequantize():
            return check_dequantize(spec, device)
        case Gemm():
            return check_gemm(spec, device)
    raise ValueError(f"{spec.name} is no kernel of the catalogue, so there is no reference for it")
