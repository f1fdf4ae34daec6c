"""Atomic operations, for global memory and LDS alike."""

import numpy as np

from .. import floats
from ..arrays import Array
from ..faults import unsupported
from ..floats import DTYPES, FLOATS
from .operands import Function

_OPERATIONS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "rsub": lambda old, x: x - old,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: (old + 1) * (old < limit),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "mskor": lambda old, mask, x: old & ~mask | x,
    "cmpst": lambda old, expected, x: np.where(old == expected, x, old),
    "cond_sub": lambda old, x: np.where(old >= x, old - x, old),
    **dict.fromkeys(("csub", "sub_clamp"), lambda old, x: (old - x) * (old >= x)),
    **dict.fromkeys(("swap", "wrxchg", "storexchg"), lambda old, x: x),
    **dict.fromkeys(("cmpswap", "cmpstore"), lambda old, x, expected: np.where(old == expected, x, old)),
}


class Atomic:
    """An operation named as in a mnemonic: `add_u32`, `smin_x2`, `pk_add_bf16`, `max_num_f64`."""

    def __init__(self, mnemonic: str) -> None:
        words = [word for word in mnemonic.split("_") if word not in ("rtn", "num")]
        width = 64 if words[-1] == "x2" else 32
        kind = words.pop().replace("b32", "u32").replace("b64", "u64") if words[-1][-1].isdigit() else ""
        name = "_".join(word for word in words if word != "pk")
        if kind in ("", "x2"):
            letter = {"smin": "i", "smax": "i", "fmin": "f", "fmax": "f", "fcmpswap": "f"}.get(name, "u")
            kind, name = f"{letter}{width}", name[1:] if letter != "u" or name in ("umin", "umax") else name
        if name not in _OPERATIONS or kind not in DTYPES:
            raise unsupported(f"the atomic {mnemonic}")
        self.function = _OPERATIONS[name]
        if kind in FLOATS and name in ("min", "max"):
            self.function = lambda old, x: floats.extreme(old, x, name == "max", "none")
        self.replaces = name in ("swap", "wrxchg", "storexchg", "cmpswap", "cmpstore", "cmpst")
        self.dtype = DTYPES[kind]
        self.size = max(4, np.dtype(self.dtype).itemsize)

    def apply(self, places: Array, old: Array, data: Array) -> tuple[Array, Array]:
        """Runs n operations in order. Returns the [n, size] bytes that each read, and the final value at its address.

        `old` holds the initial value at each address, and `data` the operands side by side.
        """
        _, firsts, place = np.unique(places, return_index=True, return_inverse=True)
        state: Array = old[firsts].view(self.dtype)
        operands: list[Array] = [
            data[:, k : k + self.size].copy().view(self.dtype) for k in range(0, data.shape[1], self.size)
        ]
        found: Array = np.empty((len(places), state.shape[1]), self.dtype)
        for turn in _turns(place):
            found[turn] = state[place[turn]]
            state[place[turn]] = self.function(found[turn], *(operand[turn] for operand in operands))
        return found.view(np.uint8), state[place].view(np.uint8)


def _turns(place: Array) -> list[Array]:
    """Groups the operations into rounds: the first at each address, then the second, and so on."""
    order = np.argsort(place, kind="stable")
    rank = np.arange(len(place)) - np.searchsorted(place[order], place[order])
    return np.split(order[np.argsort(rank, kind="stable")], np.cumsum(np.bincount(rank))[:-1])
