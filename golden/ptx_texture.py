"""Checks an object of the texture family against what its PTX gave on an NVIDIA GPU."""

from functools import cache
from pathlib import Path

from ..kernels.texture import texture_source
from ..runtime import Device
from .ptx import check_recording
from .ptx_compare import Comparison
from .ptx_recording import Recording

RECORDING = Path(__file__).with_name("ptx_texture.npz")


def check_texture(name: str, hsaco: bytes, device: Device) -> Comparison:
    return check_recording(_recording(), hsaco, device, source=texture_source(), entries=[name])


@cache
def _recording() -> Recording:
    return Recording.read(RECORDING)
