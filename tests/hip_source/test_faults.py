"""Faults planted in HIP kernels are reported at their lines, and kernels print."""

import numpy as np
import pytest

from gfxforge.emulator import Fault
from tests.hip_source.running import ARCHS, DATA, compiled, line_of, load

FILE = "faults.hip"
pytestmark = pytest.mark.parametrize("arch", ARCHS)


def fault_of(arch, name, grid, block, *args, **settings):
    with pytest.raises(Fault) as caught:
        load(compiled(FILE, arch), name, **settings).launch(grid, block, args)
    assert caught.value.file == str(DATA / FILE)
    return caught.value


def zeros(count, dtype=np.int32):
    return np.zeros(count, dtype)


def test_an_overrun_names_its_argument(arch):
    fault = fault_of(arch, "overrun", 2, 64, zeros(100, np.float32), zeros(100, np.float32), np.int32(100))
    assert (fault.kind, fault.line, fault.workgroup) == ("bounds", line_of(FILE, "overrun"), (1, 0, 0))
    assert "argument 1 (target)" in str(fault)
    assert "put(target + i" in str(fault).partition("called from")[2]


@pytest.mark.parametrize(
    ("name", "grid", "arrays", "markers"),
    [
        ("lds_race", 1, 1, ["LDS store", "LDS load"]),
        ("race_in_workgroup", 1, 2, ["store in a workgroup", "load in a workgroup"]),
        ("race_between_workgroups", 2, 2, ["store of one workgroup", "load of another"]),
        ("lost_update", 2, 1, ["update"]),
    ],
)
def test_a_race_gives_both_lines(arch, name, grid, arrays, markers):
    fault = fault_of(arch, name, grid, 128, *(zeros(128) for _ in range(arrays)))
    assert (fault.kind, {fault.line, fault.other.line}) == ("race", {line_of(FILE, marker) for marker in markers})
    assert (fault.workgroup != fault.other.workgroup) == (grid > 1)


def test_uninitialised_lds_gives_the_use_and_the_read(arch):
    fault = fault_of(arch, "unwritten", 1, 128, zeros(128, np.float32), np.int32(127))
    lines = (line_of(FILE, "unwritten use"), line_of(FILE, "unwritten read"))
    assert (fault.kind, (fault.line, fault.other.line), fault.lane) == ("unwritten", lines, 0)
    load(compiled(FILE, arch), "unwritten").launch(1, 128, [zeros(128, np.float32), np.int32(128)])


def test_an_endless_loop_gives_its_line(arch):
    fault = fault_of(arch, "endless", 1, 64, zeros(1), step_limit=500)
    assert (fault.kind, fault.line) == ("steps", line_of(FILE, "endless"))


def test_a_failed_assertion_prints_and_traps(arch, capfd):
    values = zeros(64)
    load(compiled(FILE, arch), "asserting").launch(1, 64, [values])
    values[5] = -1
    with pytest.raises(Fault) as caught:
        load(compiled(FILE, arch), "asserting").launch(1, 64, [values])
    assert caught.value.kind == "trap"
    place = f"{DATA / FILE}:{line_of(FILE, 'assertion')}: void asserting(const int *)"
    assert capfd.readouterr().err == f"{place}: Device-side assertion `values[threadIdx.x] >= 0' failed.\n"


def c_string(text):
    return np.frombuffer(text.encode() + b"\0", np.uint8).copy()


def test_printf_from_many_lanes(arch, capfd):
    load(compiled(FILE, arch), "printing").launch(2, 96, [c_string("word"), np.int32(150)])
    want = [
        f"{i:3}|word  |{i / 8:8.3f}|{1 << i % 64:#x}|{chr(97 + i % 26)}|{-i * 1e100:e}|   xy|{i:4}|%"
        for i in range(150)
    ]
    assert sorted(capfd.readouterr().out.splitlines()) == want


def test_printf_of_a_message_longer_than_a_packet(arch, capfd):
    text = "twelve bytes" * 25
    load(compiled(FILE, arch), "printing_much").launch(1, 1, [c_string(text), None])
    assert capfd.readouterr().out == f"no arguments\n{text} 1 2 3 4 5 6 7 -8 4294967295 44 4\n"


def test_a_fault_is_reported_without_the_symbolizer(arch, monkeypatch, tmp_path):
    kernel = load(compiled(FILE, arch), "endless", step_limit=500)
    monkeypatch.setenv("GFXFORGE_LLVM", str(tmp_path))
    with pytest.raises(Fault, match=r"(?s)the step limit is reached.*the symbolizer .* is missing"):
        kernel.launch(1, 64, [zeros(1)])
