"""What the emulator raises when a kernel misbehaves."""

from typing import Literal, NamedTuple, Protocol

Kind = Literal["bounds", "alignment", "unwritten", "race", "wait", "barrier", "steps", "unknown", "trap", "mismatch"]


class Located(Protocol):
    """An instruction, as far as an error message needs it."""

    text: str
    address: int


class Site(NamedTuple):
    """One lane's execution of one instruction. The file and line need an object with debug information."""

    instruction: str | None
    address: int | None
    workgroup: tuple[int, int, int] | None
    wave: int | None
    lane: int | None
    file: str | None
    line: int | None


class Fault(RuntimeError):
    """A kernel did something that is wrong on a GPU, or that the emulator cannot check.

    It has the fields of a `Site`. `other` is a race's other access, or the read that brought an unwritten value.
    """

    def __init__(
        self,
        message: str,
        kind: Kind = "trap",
        *,
        kernel: str | None = None,
        instruction: str | None = None,
        address: int | None = None,
        workgroup: tuple[int, int, int] | None = None,
        wave: int | None = None,
        lane: int | None = None,
        file: str | None = None,
        line: int | None = None,
        other: Site | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.kernel = kernel
        self.instruction = instruction
        self.address = address
        self.workgroup = workgroup
        self.wave = wave
        self.lane = lane
        self.file = file
        self.line = line
        self.other = other


class MismatchError(Fault, ValueError):
    """The object or its arguments do not fit the launch. Nothing has run."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "mismatch")


class Other(NamedTuple):
    """A second instruction that has a part in a trap."""

    role: str
    instruction: Located
    workgroup: tuple[int, int, int] | None  # None for the trap's own
    wave: int
    lane: int


class Trap(Exception):
    """A fault raised by one instruction. The scheduler adds the kernel, instruction and workgroup."""

    def __init__(
        self,
        kind: Kind,
        reason: str,
        row: int | None = None,
        lane: int | None = None,
        instruction: Located | None = None,
        other: Other | None = None,
    ) -> None:
        super().__init__(reason)
        self.kind = kind
        self.row = row
        self.lane = lane
        self.instruction = instruction
        self.other = other


def unsupported(what: str) -> Trap:
    return Trap("unknown", f"unknown instruction: the emulator does not implement {what}")
