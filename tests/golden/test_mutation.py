"""Mutants of machine code, and the command that tries them on the gate."""

# needs: objects

import json
from random import Random

import pytest

from gfxforge.cli.main import main
from gfxforge.golden.verify import checks
from gfxforge.golden.verify.checks.result import Check
from gfxforge.golden.verify.mutants import KINDS, draw_mutant
from gfxforge.hardware.arch import get_arch
from gfxforge.kernels.catalogue import spec_named
from gfxforge.ops.plans import fields
from gfxforge.runtime import open_device
from gfxforge.runtime.objects.lookup import find_object
from gfxforge.toolchain.llvm import disassemble
from tests.runtime.zips import release_files, save

GEMM = ["--arch", "gfx1100", "--kernel", "gemm_wmma_f16"]


def report(capsys, *arguments, status=0):
    assert main(["mutate", *arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("arch", ["gfx1032", "gfx942", "gfx1250"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_mutant_differs_in_the_one_instruction_that_it_names(arch, kind):
    hsaco = find_object(get_arch(arch), spec_named("reduce_f16"))
    lines, random = disassemble(hsaco), Random(0)
    for _ in range(3):
        mutant = draw_mutant(hsaco, lines, kind, random)
        pairs = zip(lines, disassemble(mutant.hsaco), strict=True)
        changed = [(old.address, old.text) for old, new in pairs if old.encoding != new.encoding]
        assert changed == [(mutant.address, mutant.before)]
        assert len(mutant.hsaco) == len(hsaco)


@pytest.mark.parametrize(
    ("kind", "text", "mutants"),
    [
        ("opcode", "v_max_f32_e32 v1, v2, v3", ["v_min_f32_e32 v1, v2, v3"]),
        ("opcode", "v_max_f32_e32 v1, v2, v2", []),
        ("operand", "s_mov_b64 s[0:1], 0", ["s_mov_b64 s[2:3], 0"]),
        ("constant", "s_waitcnt vmcnt(2)", ["s_waitcnt vmcnt(3)"]),
        ("constant", "ds_load_b32 v1, v2 offset:48", ["ds_load_b32 v1, v2 offset:64", "ds_load_b32 v1, v2 offset:32"]),
        ("branch", "s_cbranch_scc0 9", ["s_cbranch_scc1 9"]),
        ("branch", "s_branch 9", ["s_nop 0"]),
    ],
)
def test_what_each_kind_changes(kind, text, mutants):
    assert KINDS[kind](text) == mutants


def test_the_seed_decides_the_mutants(capsys):
    first, again, other = (report(capsys, *GEMM, "--count", "8", "--seed", seed) for seed in "112")
    assert first == again
    assert first["mutants"] != other["mutants"]
    assert [mutant["kind"] for mutant in first["mutants"]] == [*KINDS] * 2


def test_the_gate_catches_most_mutants_of_attention(capsys):
    arguments = "--arch gfx942 --kernel attention_mfma_f16_d128 --count 24 --min-caught 0.85"
    result = report(capsys, *arguments.split())
    assert result["caught"] == sum(mutant["caught"] for mutant in result["mutants"]) >= 21


@pytest.mark.parametrize("name", ["dq_wmma_f16_d64", "dkv_wmma_f16_d64", "dmask_wmma_f16"])
def test_the_gate_notices_a_gain_of_dropout_that_is_one_percent_off(monkeypatch, name):
    right, spec, device = fields.dropout_fields, spec_named(name), open_device("emulator:gfx1100")
    monkeypatch.setattr(fields, "dropout_fields", lambda share: right(share) | {"gain": 1 / (1 - 1.024 * share)})
    check = checks.check_object(spec, find_object(device.arch, spec), device)
    assert not check.passed
    assert "dropout" in check.case


def test_a_gate_that_ignores_results_lets_mutants_through(capsys, monkeypatch):
    caught = report(capsys, *GEMM, "--count", "24")["caught"]
    monkeypatch.setattr(Check, "passed", True)
    assert main(["mutate", *GEMM, "--count", "24", "--min-caught", str(caught / 24)]) == 1
    *survivors, summary = capsys.readouterr().out.splitlines()
    assert len(survivors) > 24 - caught
    assert all(line.startswith("survived  gfx1100 gemm_wmma_f16 at 0x") for line in survivors)
    assert summary.startswith(f"{24 - len(survivors)} of 24 mutants caught")


def test_an_object_that_fails_as_it_is_is_refused(capsys, monkeypatch):
    monkeypatch.setattr(checks.gemm, "GEMM_LIMIT", 1e-30)
    assert main(["mutate", *GEMM]) == 2
    assert "gemm_wmma_f16 fails on emulator:gfx1100 before any change" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "say what to mutate"),
        ("--arch gfx1100 --min-caught 95", "a share from 0 to 1"),
        ("--arch gfx1100 --count 0", "--count"),
        ("--arch gfx1100 --kernel nonesuch", "nonesuch"),
        ("ZIP", "no object is one that this version can run"),
        ("ZIP --kernel small", "small cannot be mutated"),
    ],
)
def test_bad_input(tmp_path, capsys, arguments, cause):
    release = str(save(tmp_path, release_files()))
    assert main(["mutate", *(release if word == "ZIP" else word for word in arguments.split())]) == 2
    assert cause in capsys.readouterr().err
