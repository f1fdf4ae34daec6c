"""The two gfx1032 zips that Bazel builds."""

# needs: //packaging:release_gfx1032 //packaging:release_gfx1032_ptx slow

import hashlib
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gfxforge.cli.main import main
from gfxforge.hardware.arch import get_arch
from gfxforge.kernels.catalogue import release_names
from gfxforge.kernels.texture import TEXTURE_NAMES
from gfxforge.toolchain.code_object import CodeObject
from gfxforge.toolchain.llvm import disassemble

ROOT = Path(__file__).parents[2]
CLEAN, WITH_PTX = ROOT / "packaging/release_gfx1032.zip", ROOT / "packaging/release_gfx1032_ptx.zip"
OURS = {f"{name}.hsaco" for name in [*release_names(get_arch("gfx1032")), *TEXTURE_NAMES]}
TRANSLATED = {
    f"ptx/{how}/image_filters/{entry}.hsaco" for how in ("exact", "fast") for entry in ("brighten", "to_half")
}


def contents(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
    return {entry["file"]: entry for entry in json.loads(files.pop("manifest.json"))["objects"]}, files


@pytest.mark.parametrize(("path", "listed"), [(CLEAN, OURS), (WITH_PTX, OURS | TRANSLATED)], ids=["clean", "ptx"])
def test_a_zip_holds_exactly_what_is_listed(path, listed):
    entries, files = contents(path)
    assert set(files) == set(entries) == listed
    for name, data in files.items():
        assert hashlib.sha256(data).hexdigest() == entries[name]["sha256"]
        (kernel,) = CodeObject.parse(data).kernels.values()
        assert (kernel.wave_size, kernel.scratch_bytes, kernel.vgpr_spills) == (32, 0, 0)
        assert "/fast/" in name or entries[name]["verification"]["error"] <= entries[name]["verification"]["limit"]


def test_the_texture_family_meets_its_contract():
    _, files = contents(CLEAN)
    assert len(TEXTURE_NAMES) == 12
    for name in TEXTURE_NAMES:
        mnemonics = " ".join(line.text for line in disassemble(files[f"{name}.hsaco"]))
        assert "image_store" in mnemonics
        assert not re.search(r"v_wmma|v_dot|v_fma_mix(lo|hi)_f16", mnemonics)
        in_wgp_mode = CodeObject.parse(files[f"{name}.hsaco"]).kernel(name).descriptor[51] & 0x20
        assert bool(in_wgp_mode) == ("output" in name)


def test_the_manifest_says_where_translated_objects_came_from():
    entries, _ = contents(WITH_PTX)
    source = hashlib.sha256((ROOT / "examples/ptx/image_filters.ptx").read_bytes()).hexdigest()
    for name in TRANSLATED:
        details, fast = entries[name]["details"], "/fast/" in name
        assert details["source_sha256"] == source
        assert (details["may_contract"], details["checked_against_recording"]) == (fast, not fast)


def test_verify_names_the_object_with_a_changed_byte(tmp_path, capsys):
    chosen = ["--kernel", "reduce_f16", "--kernel", "gemm_dot2_f16", "--kernel", TEXTURE_NAMES[0]]
    assert main(["verify", str(CLEAN), *chosen]) == 0
    with zipfile.ZipFile(CLEAN) as original, zipfile.ZipFile(tmp_path / "changed.zip", "w") as changed:
        for name in original.namelist():
            data = bytearray(original.read(name))
            data[2000] ^= name == "reduce_f16.hsaco"
            changed.writestr(name, data)
    capsys.readouterr()
    assert main(["verify", str(tmp_path / "changed.zip"), *chosen]) == 1
    assert re.findall(r"^failed +(\w+)", capsys.readouterr().out, re.MULTILINE) == ["reduce_f16"]


def test_an_installed_release_needs_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("GFXFORGE_HOME", str(tmp_path))
    monkeypatch.delenv("GFXFORGE_OBJECTS", raising=False)
    assert main(["install", str(CLEAN)]) == 0
    program = """
import sys, numpy
from gfxforge.ops import attention
x = numpy.ones((1, 1, 3, 80), "float16")
print("llvmlite.binding" in sys.modules)  # the emulator goes on to load it, for its own loops
print(attention(x, x, x, device="emulator:gfx1032").sum(), "gfxforge.compiler.backend" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "240.0", "False"]
