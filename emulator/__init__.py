"""Executes the machine code of AMD code objects on the CPU, and checks it as it runs."""

from .faults import Fault, Site
from .machine import Kernel, Machine, Module
from .observers.counts import Counts, Work
from .observers.coverage import Coverage
from .state.memory import Mapping

__all__ = ["Counts", "Coverage", "Fault", "Kernel", "Machine", "Mapping", "Module", "Site", "Work"]
