"""Draws cases from flash-attn's own tests, and runs them."""

import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from tests.programs import upstream

PREFIX = "test_flash_attn_"

# The kinds of case that cannot apply, on any device. docs/flash-attn.md lists them too.
EXCLUDED = {
    "flash-attn skips a soft cap with dropout": lambda c: c.get("softcap") and c.get("dropout_p"),
    "flash-attn skips rotary with no new keys": lambda c: c.get("rotary_fraction") and not c["new_kv"],
    "flash-attn skips left padding in pages": lambda c: c.get("has_leftpad") and c["paged_kv_block_size"],
    # It wants the dropped share of about 3,300 weights within 0.01 of 0.17, which is 1.5 standard deviations.
    "any fair generator fails one seed in eight": lambda c: (
        "mha_type" in c and c["seqlen_q"] == 1 and c.get("dropout_p") and not c["alibi"] and not c["local"]
    ),
}


@dataclass
class Case:
    test: str
    arguments: dict

    def __str__(self):
        values = (f"{name}={value}".replace("torch.", "") for name, value in sorted(self.arguments.items()))
        return "-".join([self.test, *values])

    def run(self, device):
        try:
            with upstream.as_a_gpu(device):
                getattr(upstream.suite(device), PREFIX + self.test)(**self.arguments)
        except pytest.skip.Exception:
            pytest.fail("flash-attn skipped this case, and no rule of EXCLUDED says why")


def names(device):
    return {name.removeprefix(PREFIX) for name in vars(upstream.suite(device)) if name.startswith("test_")}


def draw(device, test, count, seed, fits=lambda case: True):
    """That many different cases of one test, each as likely as any other that applies and `fits`."""
    generator, cases = random.Random(f"{test} {seed}"), {}
    marks = [mark.args for mark in getattr(upstream.suite(device), PREFIX + test).pytestmark]
    for _ in range(10_000 * count):
        arguments = {}
        for listed, choices in marks:
            keys, choice = listed.split(","), generator.choice(choices)
            arguments.update(zip(keys, choice if len(keys) > 1 else [choice], strict=True))
        if not any(rule(arguments) for rule in EXCLUDED.values()) and fits(_sized(arguments)):
            case = Case(test, arguments)
            cases[str(case)] = case
            if len(cases) == count:
                break
    assert len(cases) == count, f"{test} has only {len(cases)} such cases"
    return list(cases.values())


def _sized(arguments):
    """With the numbers of `queries` and `keys`, which the tests name in several ways."""
    lengths = [arguments.get(name, arguments.get("seqlen", 0)) for name in ("seqlen_q", "seqlen_k")]
    queries, keys = reversed(lengths) if arguments.get("swap_sq_sk") else lengths
    return SimpleNamespace(**arguments, queries=queries, keys=keys)
