"""Seeded random programs of blocks, jumps and assignments, compared with plain Python."""

import random
from types import SimpleNamespace

import numpy as np

from gfxforge.compiler import language as gl
from tests.compiler.tracing import launch

PLACES = ["a", "b", "box.x", "items[0]", "v.value", "v.value", "v.value"]


def statements(rng, depth=0, in_loop=False):
    """Lines that run both as a kernel and, with `if` and `range` in place of the blocks, as plain Python."""
    for _ in range(rng.randint(1, 3) + (depth == 0)):
        kind = rng.choices(["assign", "when", "loop", "unrolled", "jump"], [5, *[2 * (depth < 2)] * 3, depth > 0])[0]
        value = rng.choice([*PLACES, "n", "1", "2"])
        if kind == "assign":
            yield f"{rng.choice(PLACES)} {rng.choice(['=', '+='])} {value}{rng.choice(['', ' + 3'])}"
        elif kind == "jump":
            yield rng.choice(["return", *["break", "continue"] * in_loop])
        else:
            heads = {"when": f"with gl.when(n + {value} > 5):", "loop": "for _ in gl.loop(0, n):"}
            yield heads.get(kind, "for _ in range(2):")
            yield from (f"    {line}" for line in statements(rng, depth + 1, in_loop or kind != "when"))


def program(seed):
    rng = random.Random(seed)
    lines = ["a, b, box, items = n, 1, SimpleNamespace(x=2), [n]", *statements(rng)]
    lines.append(f"v.value = v.value * 7 + {rng.choice(PLACES)}")
    return "def body(n, v):\n" + "".join(f"    {line}\n" for line in lines)


def body_of(source):
    """It has no source file, as in an interactive session."""
    names = {"gl": gl, "SimpleNamespace": SimpleNamespace, "__name__": "generated"}
    exec(source, names)
    return names["body"]


@gl.kernel
def generated(y: gl.Pointer, body):
    n = gl.thread_index() & 3
    v = gl.Variable(0)
    body(n, v)
    (y.of(gl.i32) + n).store(v.value)


def agrees_with_python(seed):
    """None if it is refused."""
    source, y = program(seed), np.zeros(4, np.int32)
    try:
        launch(generated, y, body=body_of(source))
    except gl.KernelError as error:
        assert error.file == "<string>"
        return None
    plain = body_of(source.replace("with gl.when", "if ").replace("gl.loop", "range"))
    results = [SimpleNamespace(value=0) for _ in y]
    for n, v in enumerate(results):
        plain(n, v)
    return y.tolist() == [v.value for v in results]


def test_random_programs_give_pythons_result_or_are_refused():
    outcomes = {seed: agrees_with_python(seed) for seed in range(150)}
    assert [program(seed) for seed, agrees in outcomes.items() if agrees is False] == []
    assert sum(map(bool, outcomes.values())) >= 40
