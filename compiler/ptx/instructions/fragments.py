"""`ldmatrix`, `stmatrix` and `movmatrix`. Of an 8 x 8 matrix, lane 4g + t holds columns 2t and 2t + 1 of row g."""

from collections.abc import Iterator

from ..ir import V, joined
from ..special import from_lane, lane
from ..symbols import pointer_type
from ..syntax import Operand, RefusalError
from ..types import B32
from .op import Op, lowers


def _take_form(op: Op) -> None:
    for modifier in ("sync", "aligned", "m8n8", "b16"):
        op.need(modifier)


def _transposed(pair: V) -> V:
    own = lane(pair.body)
    words = [from_lane(pair, (own & 3) * 8 + 4 * row + (own >> 3)) for row in range(2)]
    return joined([(word >> (own & 4) * 4).resized(16) for word in words])


def _places(op: Op, registers: Operand, address: Operand) -> Iterator[tuple[Operand, V]]:
    """Each register, with where its pair lies. Lane 8i + g gives the address of row g of matrix i."""
    _take_form(op)
    count, elements = int(op.need("x1 x2 x4")[1]), op.frame.elements(registers)
    if len(elements) != count:
        raise RefusalError(f".x{count} takes {count} register(s), not {len(elements)}")
    shared = pointer_type("shared")
    pointer = op.frame.address(address, "shared" if op.take("shared shared::cta") else "generic")
    if pointer.kind not in (shared, "ptr"):
        raise RefusalError(f"{op.name} needs shared memory")
    row, own = pointer.cast("addrspacecast", shared).cast("ptrtoint", "i32"), lane(op.body)
    for index, element in enumerate(elements):
        yield element, (from_lane(row, 8 * index + (own >> 2)) + (own & 3) * 4).cast("inttoptr", shared)


@lowers("ldmatrix")
def _load(op: Op) -> None:
    transpose = op.take("trans")
    for target, pointer in _places(op, *op.expect(2)):
        pair = pointer.load("i32")
        op.frame.write(target, _transposed(pair) if transpose else pair, B32)


@lowers("stmatrix")
def _store(op: Op) -> None:
    transpose = op.take("trans")
    for source, pointer in _places(op, *op.expect(2)[::-1]):
        pair = op.frame.read(source, B32)
        pointer.store(_transposed(pair) if transpose else pair)


@lowers("movmatrix")
def _move(op: Op) -> None:
    _take_form(op)
    op.need("trans")
    op.put(_transposed(*op.sources(B32)), B32)
