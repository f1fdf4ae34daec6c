"""What a GPU is, what this machine has, and how to train on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .capabilities import Backend, Capabilities, Determinism, capabilities_of
    from .machine import probe
    from .plan import TrainingPlan
    from .resolution import ResolutionError, check_refusals, resolve
    from .training_config import TrainingConfig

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
_MODULES = ("capabilities", "training_config", "plan", "resolution", "machine")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f".{module}", __name__) for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
