"""The mock HIP library as one Radeon with a clock of its own, whose kernels go wrong on request."""

import ctypes
import os
import sys
import threading
from pathlib import Path

from gfxforge.runtime.gpu import hip
from tests.runtime.fake_hip import FakeHip

LAUNCH_SECONDS, SUBMIT_SECONDS = 0.06, 0.001
ILLEGAL_ADDRESS = 700
SERIAL = "GPU-3c1fa04be9d27765"


class FaultyHip(FakeHip):
    """`faults` maps a kernel's name to a method. The clock moves only when a launch is submitted or waited for."""

    def __init__(self, **faults):
        super().__init__(["gfx1100"], name="Radeon RX 7800 XT")
        self.faults, self.now, self.idle_at, self.launched = faults, 0.0, 0.0, []

    def launch(self, function, *args):
        name = self.objects[function][1].info.name
        self.launched.append(name)
        self.idle_at = max(self.idle_at, self.now) + LAUNCH_SECONDS
        self.now += SUBMIT_SECONDS
        return getattr(self, self.faults[name])() if name in self.faults else super().launch(function, *args)

    def synchronize(self, stream):
        self.now = max(self.now, self.idle_at)

    def crashes(self):
        said = f"Memory access fault by {SERIAL} of {os.environ['USER']}, in {Path.cwd() / 'lib.so'}"
        print(said, "Writing a core dump", sep="\n", file=sys.stderr, flush=True)
        ctypes.string_at(0)

    def hangs(self):
        threading.Event().wait()

    def faults_once(self):
        return ILLEGAL_ADDRESS

    def does_nothing(self):
        return 0

    def stops_the_gpu(self):
        self.failing["copy_in"] = ILLEGAL_ADDRESS
        return ILLEGAL_ADDRESS


def with_faults(faults, question):
    """For a child process."""
    hip.open_hip = FaultyHip(**faults).open
    return question()
