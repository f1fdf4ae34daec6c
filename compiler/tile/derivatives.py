"""Forward-mode differentiation of elementwise code, with respect to one tile."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeVar

from ..ir.builder import current
from ..ir.dtypes import DType, f32
from ..ir.errors import is_kernels
from ..ir.layout import SCALAR, Layout
from . import tiles
from .tiles import Operand, Tile, require_type

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")

# Takes one argument's derivative, the result and all the arguments. Gives that argument's share of the derivative.
Rule = Callable[..., Operand]


def with_derivative(function: Callable[[Tile], Operand], tile: Tile) -> tuple[Tile, Tile]:
    """`function(tile)`, and each element's derivative by its element of the tile: f32 that broadcasts to the value."""
    builder = current()
    require_type(tile, f32, "what `with_derivative` is given")
    if builder.differentiation is not None:
        builder.refuse("`with_derivative` has no derivative, so it cannot be nested")
    tile = tiles.full(tile.layout, tile)
    builder.differentiation = object()
    try:
        value, derivative = split(function(Dual(tile, 1.0)))
    finally:
        builder.differentiation = None
    return tiles.alike(value)[0], tiles.alike(derivative)[0]


def differentiable(*rules: Rule | None) -> Callable[[Callable[_Arguments, Tile]], Callable[_Arguments, Tile]]:
    """Gives a function its derivative: a rule for each argument, in order. No rule, or None, stands for zero.

    The function and its rules see plain tiles, and the rules see all floats as f32.
    """

    def decorate(function: Callable[_Arguments, Tile]) -> Callable[_Arguments, Tile]:
        @functools.wraps(function)
        def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tile:
            if Dual in map(type, (*args, *kwargs.values()) if kwargs else args):
                return _chained(function, rules, args, kwargs)
            return function(*args, **kwargs)

        return call

    return decorate


def _chained(
    function: Callable[..., Tile], rules: tuple[Rule | None, ...], args: tuple[object, ...], kwargs: dict[str, Any]
) -> Tile:
    result = function(*(split(each)[0] for each in args), **{name: split(each)[0] for name, each in kwargs.items()})
    if not is_real(result.dtype):
        return result
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    if Dual in map(type, bound.kwargs.values()):
        current().refuse(f"`{function.__name__}` has no derivative by a keyword-only argument")
    plain = [_widened(split(each)[0]) for each in (result, *bound.args)]
    pairs = zip(rules, bound.args, strict=False)
    shares = [rule(each.derivative, *plain) for rule, each in pairs if rule and isinstance(each, Dual)]
    return Dual(result, functools.reduce(operator.add, shares)) if shares else result


def _widened(value: object) -> object:
    if isinstance(value, Tile):
        return value.to(f32) if is_real(value.dtype) else value
    return float(value) if isinstance(value, int) else value


def is_real(dtype: DType) -> bool:
    return dtype.kind in ("float", "stored")


def split(value: _Value) -> tuple[_Value | Tile, Operand]:
    """The plain value and its derivative."""
    if not isinstance(value, Dual):
        return value, 0.0
    if value.differentiation is not current().differentiation:
        current().refuse("this tile was computed inside a `with_derivative` that has ended; use what that returned")
    return value.plain, value.derivative


def unchanged(derivative: Operand, *_: object) -> Operand:
    return derivative


def only_where(condition: Tile, derivative: Operand) -> Tile:
    """Selects, since a product with zero would let a NaN through."""
    return tiles.where(condition, derivative, 0.0)


def times_steep(derivative: Operand, slope: Tile) -> Operand:
    """A product with a slope that may be infinite. What a `where` or a clamp holds still stays so, as in torch."""
    if isinstance(derivative, Tile):
        return only_where(derivative != 0.0, derivative * slope)
    return derivative * slope if derivative else 0.0


def _both_ways(symbol: str, *rules: Rule) -> tuple[Callable[[Tile, Operand], Tile], Callable[[Tile, Operand], Tile]]:
    function = differentiable(*rules)(getattr(operator, symbol))
    return function, lambda one, other: function(other, one)


class Dual(Tile):
    """A tile that depends on the one being differentiated by.

    Every operation reads its operands' `held`. A dual has none, so an operation that has no rule cannot take it.
    """

    __slots__ = ("derivative", "differentiation", "plain")

    def __init__(self, plain: Tile, derivative: Operand) -> None:
        super().__init__(plain.layout, plain.dtype, plain.held)
        self.plain, self.differentiation = plain, current().differentiation
        self.derivative = derivative if isinstance(derivative, Tile) else float(derivative)
        if isinstance(derivative, Tile):
            require_type(derivative, f32, "a derivative")

    @property
    def held(self) -> NoReturn:
        split(self)
        frame = sys._getframe()
        while frame.f_back and not is_kernels(frame.f_back):
            frame = frame.f_back
        current().refuse(f"`{frame.f_code.co_name}` has no derivative, and its operand needs one")

    def is_same(self, other: Tile) -> bool:
        mine, others = (
            tiles.full(SCALAR, x) if isinstance(x, float) else x for x in (self.derivative, split(other)[1])
        )
        return isinstance(mine, Tile) and isinstance(others, Tile) and super().is_same(other) and mine.is_same(others)

    @property
    def T(self) -> Tile:
        plain, derivative = split(self)
        return Dual(plain.T, derivative.T if isinstance(derivative, Tile) else derivative)

    to = differentiable(unchanged)(Tile.to)
    __neg__ = differentiable(lambda d, *_: -d)(Tile.__neg__)
    __abs__ = differentiable(lambda d, _, x: tiles.where(x > 0.0, d, only_where(x < 0.0, -d)))(Tile.__abs__)
    __add__, __radd__ = _both_ways("add", unchanged, unchanged)
    __sub__, __rsub__ = _both_ways("sub", unchanged, lambda d, *_: -d)
    __mul__, __rmul__ = _both_ways("mul", lambda d, _, a, b: d * b, lambda d, _, a, b: d * a)
    __truediv__, __rtruediv__ = _both_ways(
        "truediv", lambda d, _, a, b: d / tiles.alike(b)[0], lambda d, y, a, b: times_steep(d, -y / b)
    )
    __lt__, __gt__ = _both_ways("lt")
    __le__, __ge__ = _both_ways("le")
    __eq__, __ne__ = _both_ways("eq")[0], _both_ways("ne")[0]


@differentiable(None, unchanged)
def full(layout: Layout, number: Operand, dtype: DType = f32) -> Tile:
    """A number, or a smaller tile, repeated."""
    return tiles.full(layout, number, dtype)


def where(condition: Tile, one: Operand, other: Operand) -> Tile:
    if type(one) is not Dual and type(other) is not Dual:
        return tiles.where(condition, one, other)
    values, derivatives = zip(split(one), split(other), strict=True)
    return Dual(tiles.where(condition, *values), tiles.where(condition, *derivatives))
