"""What a GPU is, and what this machine has."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..planner import ResolutionError, TrainingConfig, TrainingPlan, check_refusals, resolve
    from ..runtime.survey import probe
    from .detect.capabilities import Backend, Capabilities, Determinism, capabilities_of

__all__ = [
    "Backend",
    "Capabilities",
    "Determinism",
    "ResolutionError",
    "TrainingConfig",
    "TrainingPlan",
    "capabilities_of",
    "check_refusals",
    "probe",
    "resolve",
]

# Loaded on first use, because every compiler process imports this package for the architecture table alone.
# The planner's names and `probe`, which may have to ask HIP, were released from here.
_MODULES = (".detect.capabilities", "..runtime.survey", "..planner")


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(module, __name__) for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
