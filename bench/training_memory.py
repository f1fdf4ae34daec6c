"""The name under which `python -m gfxforge.planner.measure_peaks` was released."""

import runpy

if __name__ == "__main__":
    runpy.run_module("gfxforge.planner.measure_peaks", run_name="__main__")
