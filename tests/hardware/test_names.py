"""The names that `gfxforge.hardware` loads on first use."""

import os
import subprocess
import sys

import pytest

from gfxforge import hardware, planner


@pytest.mark.parametrize("name", ["ResolutionError", "TrainingConfig", "TrainingPlan", "check_refusals", "resolve"])
def test_the_planner_is_still_found_where_it_was_released(name):
    assert getattr(hardware, name) is getattr(planner, name)


def test_detection_does_not_load_the_planner():
    script = """if True:
        import sys
        from gfxforge.hardware import Backend, Capabilities, Determinism, capabilities_of, probe, support, testing
        assert "gfxforge.planner" not in sys.modules
    """
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True
    )
