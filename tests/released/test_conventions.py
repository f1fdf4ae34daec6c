"""A kernel's arguments, grid and workspace cannot change while its convention keeps its identifier."""

import pytest

from gfxforge.golden.verify.release import verify_release
from gfxforge.kernels.catalogue import catalogue_names, spec_named
from gfxforge.kernels.conventions import CONVENTIONS, convention_of
from gfxforge.runtime import open_device
from gfxforge.runtime.release import Release
from tests.released.conventions import ARCH, SAMPLES, launches_of, path_of

RECORD = "run `python -m tests.released.conventions`"
ADVICE = f"earlier objects no longer fit: raise the revision in kernels/conventions.py, then {RECORD}"


@pytest.fixture(params=CONVENTIONS, ids=lambda convention: convention.kind)
def convention(request):
    assert path_of(request.param).exists(), f"{request.param.identifier} is a new convention: {RECORD}"
    return request.param


def test_every_kernel_has_a_convention_and_a_sample():
    specs = [spec_named(name) for name in catalogue_names()]
    kernels = {kind: kernel for convention in CONVENTIONS for kind, kernel in convention.kernels.items()}
    assert {type(spec): spec.kernel for spec in specs} == kernels
    for convention in CONVENTIONS:
        samples = [spec_named(name) for name in SAMPLES[convention.kind][1]]
        assert [type(spec) for spec in samples] == list(convention.kernels)
        assert {convention_of(spec) for spec in samples} == {convention.identifier}


def test_the_host_launches_as_it_did(convention):
    recorded = {entry.name: entry.details for entry in Release(path_of(convention)).manifest.entries}
    assert set(recorded) == set(SAMPLES[convention.kind][1])
    assert launches_of(convention) == recorded, ADVICE


def test_its_first_objects_pass_todays_gate(convention):
    """Each runs beside today's other kernels, so an earlier decode writes the workspace that today's reduce reads."""
    verdicts = verify_release(Release(path_of(convention)), open_device(f"emulator:{ARCH}"))
    assert {(verdict.status, verdict.detail) for verdict in verdicts} == {("passed", "")}, ADVICE
