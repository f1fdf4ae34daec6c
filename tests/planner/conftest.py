from tests.hardware.conftest import _no_gpu_variables, machine

__all__ = ["_no_gpu_variables", "machine"]
