"""A card's name in place of its architecture."""

import pytest

from gfxforge.cli.main import main
from gfxforge.hardware.arch import UnknownArchitectureError, get_arch
from gfxforge.hardware.cards import card_named, cards


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("RX 6600", "gfx1032"),
        ("rx6600xt", "gfx1032"),
        ("AMD Radeon(TM) RX 7900 XTX", "gfx1100"),
        ("7900_XT", "gfx1100"),
        ("AMD Radeon PRO W7700", "gfx1101"),
        ("Radeon AI PRO R9700", "gfx1201"),
        ("AMD Radeon 780M Graphics", "gfx1103"),
        ("AMD Instinct\N{TRADE MARK SIGN} MI250X", "gfx90a"),
        ("AMD Instinct MI300X VF", "gfx942"),
        ("Radeon PRO W7800 48GB", "gfx1100"),
        ("RX 6800", "gfx1030"),
        ("RX 6800M", "gfx1031"),
        ("RX 6800S", "gfx1032"),
    ],
)
def test_a_card_names_its_architecture(name, arch):
    assert get_arch(name).name == arch


def test_every_card_of_the_simulator_is_known_by_name():
    assert [(get_arch(name), card_named(name)) for name in cards()] == [(card.arch, card) for card in cards().values()]


@pytest.mark.parametrize("name", ["RX 580", "RX 7900", "RX 660", "RTX 4090", "Radeon", ""])
def test_a_card_is_never_taken_for_its_relative(name):
    with pytest.raises(UnknownArchitectureError):
        get_arch(name)


def test_a_command_takes_a_card(capsys):
    assert main(["explain", "--arch", "RX 6600"]) == 0
    assert " on gfx1032:" in capsys.readouterr().out


def test_profile_simulates_the_card_that_was_named(capsys):
    assert main(["profile", "attention_mfma_f16_d64", "--arch", "MI308X", "--q-len", "64", "--kv-len", "64"]) == 0
    assert "Instinct MI308X" in capsys.readouterr().out
