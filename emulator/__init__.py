"""Executes the machine code of AMD code objects on the CPU, and checks it as it runs."""

from .counts import Counts, Work
from .coverage import Coverage
from .faults import Fault
from .machine import Kernel, Machine, Module
from .memory import Mapping

__all__ = ["Counts", "Coverage", "Fault", "Kernel", "Machine", "Mapping", "Module", "Work"]
