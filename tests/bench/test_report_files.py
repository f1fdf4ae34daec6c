"""`gfxforge bench validate` on owners' reports. The figures in these are made up."""

import codecs
import copy
import json
from xml.etree import ElementTree

import pytest

from gfxforge.cli.main import main

SHAPE = {"batch": 1, "heads": 32, "kv_heads": 32, "q_len": 4096, "kv_len": 4096, "head_dim": 64}
LAUNCH = {"kernel": "older", "sha256": "0" * 64, "grid": [64, 32, 1], "block": [128, 1, 1], "shared_bytes": 0}
# Today's gfxforge has no such case, so the file's own prediction serves.
CASE = {"name": "prefill old", "shape": SHAPE | {"causal": False, "dtype": "bf16"}, "launches": [LAUNCH]}
TIMES = {"microseconds": [990, 1000, 1030], "host_microseconds": [9, 9, 9], "error": 0.003, "limit": 0.015}
REPORT = {
    "format": "gfxforge-report",
    "version": 1,
    "state": "finished",
    "timeout_seconds": 120,
    "software": {"gfxforge": "0.1.0", "sources": "0" * 64, "python": "3.12.3", "os": "Windows", "os_release": "10.0"},
    "gpu": {"kind": "hip", "arch": "gfx1100", "card": "Radeon™ RX 7900 XT", "cus": 84},
    "steps": [
        {"task": "verify", "name": "older", "status": "passed"},
        {"task": "time", "status": "passed", "kind": "measured", **CASE, **TIMES},
        {"task": "simulate", "status": "passed", "kind": "simulated", **CASE, "microseconds": [1250]},
    ],
}


def changed(*keys, **fields):
    report = part = copy.deepcopy(REPORT)
    for key in keys:
        part = part[key]
    part.update(fields)
    return json.dumps(report, ensure_ascii=False, indent=1).encode()


@pytest.fixture
def validate(tmp_path, capsys):
    def run(data, *options, status=0):
        (tmp_path / "report.json").write_bytes(data)
        assert main(["bench", "validate", str(tmp_path / "report.json"), *options]) == status
        return capsys.readouterr()[bool(status)]

    return run


def test_a_measured_time_is_held_against_the_prediction(validate):
    found = json.loads(validate(changed(), "--json"))
    (row,) = found["rows"]
    assert (row["measured_us"], row["error"], row["spread"], row["prediction"]) == (1000, 0.25, 0.04, "stored")
    assert {(each["card"], each["fitted"], each["bias"]) for each in found["summaries"]} == {
        ("Radeon™ RX 7900 XT (gfx1100, 84 CUs)", False, 0.25)
    }
    assert "+25.0%" in validate(changed())


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + changed().replace(b"\n", b"\r\n"),
        changed().decode().encode("utf-16"),
        changed("steps", 1, added_later=1),
    ],
    ids=["Notepad", "PowerShell", "an unknown field"],
)
def test_a_file_reads_the_same_however_it_was_saved(validate, data):
    assert validate(data, "--json") == validate(changed(), "--json")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (changed(version=2, steps="laid out otherwise"), "version 2, and this gfxforge reads 1; upgrade"),
        (changed(format="gfxforge-release"), "not a file that `gfxforge report` wrote"),
        (changed()[:-20], "not JSON"),
        (changed() + b" " * (4 << 20), "limit of 4 MiB"),
        (changed("steps", 1, microseconds=[float("nan")]), "$.steps[1].microseconds[0]"),
        (changed("steps", 1, microseconds=[0]), "$.steps[1].microseconds[0]"),
        (changed("steps", 0, task="time", name="prefill old"), "a step is given twice"),
        (changed("steps", 1, kind="emulated"), "a time that it cannot have taken"),
        (changed("steps", 2, kind="measured"), "a time that it cannot have taken"),
        (changed("gpu", kind="emulator"), "a time that it cannot have taken"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(validate, data, cause):
    message = validate(data, status=2)
    assert "report.json: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (changed("gpu", kind="cuda"), "measured on NVIDIA"),
        (changed("steps", 0, status="crashed"), "older did not pass verification"),
        (changed("steps", 1, status="hung"), "ended as hung"),
        (changed("steps", 1, error=0.02), "not found right"),
        (changed("steps", 1, host_microseconds=[900]), "could not submit"),
        (changed("steps", 2, launches=[LAUNCH | {"grid": [1, 1, 1]}]), "no prediction of its own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_time_is_not_counted(validate, data, cause):
    found = json.loads(validate(data, "--json"))
    assert (found["rows"], found["summaries"]) == ([], [])
    assert cause in found["reports"][0]["not_counted"]["prefill old"]
    assert cause in validate(data)


def test_the_files_text_stays_text_in_the_terminal_and_the_chart(validate, tmp_path):
    chart = tmp_path / "chart.svg"
    printed = validate(changed("gpu", card="<b>\x1b[2J\nObjects: 9 passed"), f"--chart={chart}")
    assert r"On <b>\x1b[2J\nObjects: 9 passed" in printed
    assert "\x1b" not in printed
    assert "<b>[2J" in "".join(ElementTree.parse(chart).getroot().itertext())


def test_options_that_cannot_apply_are_refused(validate, tmp_path):
    path = tmp_path / "report.json"
    assert "count twice" in validate(changed(), str(path), status=2)
    assert "would overwrite" in validate(changed(), f"--chart={path}", status=2)
    assert "for the published times" in validate(changed(), "--jobs=2", status=2)
    assert "no report is for gfx942" in validate(changed(), "--arch=gfx942", status=2)
    assert "'decode' in its name" in validate(changed(), "--only=decode", status=2)
