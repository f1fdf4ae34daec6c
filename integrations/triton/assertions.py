"""Compiles a kernel's own assertions in.

Triton's `debug` would do that, but it also asserts that integers do not overflow and that descriptors are aligned, so
the code under test would not be the code that ships.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from triton.backends.amd.compiler import HIPBackend
from triton.language.semantic import TritonSemantic

from .emulation import current


@contextmanager
def compiled_assertions() -> Iterator[None]:
    when_debugging, plain_hash = TritonSemantic.device_assert, HIPBackend.hash

    def device_assert(semantic: Any, condition: Any, message: str, mask: Any) -> Any:
        # Both `assert` and `tl.device_assert` come through the builtin of that name. Triton's own checks do not.
        is_written = sys._getframe(1).f_code.co_name == "device_assert"
        if semantic.builder.options.debug or not (is_written and current().asserts):
            return when_debugging(semantic, condition, message, mask)
        if not condition.dtype.is_bool():
            condition = semantic.not_equal(condition, semantic.to_tensor(0))
        if mask is not None:
            condition = semantic.or_(condition, semantic.not_(mask))
        semantic.builder.create_assert(condition.handle, message)
        return None

    def cache_hash(backend: Any) -> str:
        """Keeps these objects apart from a real card's, in Triton's cache on disk."""
        return f"{plain_hash(backend)}{'-asserts' if current().asserts else ''}"

    with patch.object(TritonSemantic, "device_assert", device_assert), patch.object(HIPBackend, "hash", cache_hash):
        yield
