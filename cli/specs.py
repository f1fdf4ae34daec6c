"""Finds a kernel by name, in the catalogue or in the texture family."""

from ..kernels.catalogue import spec_named
from ..kernels.spec import Spec
from ..kernels.texture import TEXTURE_NAMES, TextureSpec, texture_spec


def any_spec(name: str) -> Spec | TextureSpec:
    plain = name.strip().lower()
    return texture_spec(plain) if plain in TEXTURE_NAMES else spec_named(name)
