import pytest

from tests.hardware.conftest import _no_gpu_variables, machine
from tests.planner.models import no_transformers

__all__ = ["_no_gpu_variables", "machine"]


@pytest.fixture
def without_transformers():
    with no_transformers():
        yield
