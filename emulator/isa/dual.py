"""Two vector instructions issued together. Both read their sources before either writes."""

from ..decode.instruction import Instruction, Step
from ..state.waves import Waves
from .registry import decode, decodes


@decodes(r"v_dual_\w+")
def _dual(i: Instruction) -> Step:
    i.modifiers.clear()
    i.form.clear()  # the parts add theirs
    x, y = (i.part(text.replace("v_dual_", "v_")) for text in i.text.split(" :: "))
    run_x, run_y = decode(x), decode(y)
    assert run_x
    assert run_y
    i.reads, i.writes = x.reads | y.reads, x.writes | y.writes
    written = x.operand(0)
    registers = slice(written.first, written.first + written.size)

    def in_order(w: Waves) -> None:
        run_x(w)
        run_y(w)

    def together(w: Waves) -> None:
        before = w.v[registers].copy()
        run_x(w)
        after, w.v[registers] = w.v[registers].copy(), before
        run_y(w)
        w.v[registers] = after

    return together if x.writes & y.reads else in_order
