"""Says what is wrong with a machine, and plans a fine-tune that fits it."""

from .plan import TrainingPlan
from .resolution import ResolutionError, check_refusals, resolve
from .training_config import TrainingConfig

__all__ = ["ResolutionError", "TrainingConfig", "TrainingPlan", "check_refusals", "resolve"]
