"""Where the runtime looks for the default GPU."""

from .detect.gpus import best_hip_index

__all__ = ["best_hip_index"]
