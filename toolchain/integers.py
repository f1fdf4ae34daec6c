"""Integer division that rounds up."""


def cdiv(number: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return (number + divisor - 1) // divisor


def round_up(number: int, multiple: int) -> int:
    return cdiv(number, multiple) * multiple
