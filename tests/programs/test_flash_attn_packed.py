"""flash-attn's own tests of packed sequences and of KV caches, on the emulator."""

import pytest

from tests.programs import emulated


@pytest.mark.parametrize(("arch", "case"), emulated.cases(emulated.PACKED_AND_CACHED))
def test_upstream(arch, case, monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", f"emulator:{arch}")
    case.run("cpu")
