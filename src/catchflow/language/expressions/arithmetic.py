"""Arithmetic in expressions. It is decimal and exact, so 4.35 * 100 is 435 and 1 / 3 * 3 is 1.

A result has no zeros to spare. One that never ends stays exact inside its expression, and is then written
as the nearest float, or from a billion up with six places. Numbers have 4,096 bits at most.
"""

import math
import operator
from collections.abc import Callable
from decimal import MAX_PREC, Context, Decimal, Inexact
from fractions import Fraction
from functools import reduce
from typing import Any

from catchflow.language.errors import StepError
from catchflow.language.values import kind_of
from catchflow.language.values.numbers import LongNumber, WrittenNumber, decimal_of, float_of

MAX_INTEGER_BITS = 4096
_MAX_DIGITS = 1233
_MAX_POWER_DIGITS = 34
# From here up, the nearest float has fewer than six sure places after the point.
_LARGE = 10**9
_EXACT = Context(prec=MAX_PREC)
_IN_DECIMAL = {"+": _EXACT.add, "-": _EXACT.subtract, "*": _EXACT.multiply}
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "common": lambda exact: int(exact + Fraction(1 if exact > 0 else -1, 2)),
    "ceil": math.ceil,
    "floor": math.floor,
}


def _too_long() -> StepError:
    return StepError("too_large", f"a number has over {_MAX_DIGITS:,} digits", type="resource")


class _Endless(WrittenNumber):
    """A result such as 1 / 3. It is written rounded, and is exact for the rest of its expression."""

    __slots__ = ("exact",)
    exact: Fraction


def calculate(symbol: str, left: float, right: float) -> float:
    """Apply an arithmetic operator exactly. Integers give an integer, except by `/` or a negative power."""
    if symbol in ("/", "//", "%") and not right:
        raise ZeroDivisionError("division by zero")
    if symbol == "**":
        return _power(left, right)
    if isinstance(left, int) and isinstance(right, int) and symbol != "/":
        if symbol == "*" and left.bit_length() + right.bit_length() > MAX_INTEGER_BITS:
            raise _too_long()
        return int(OPERATORS[symbol](left, right))
    if symbol in _IN_DECIMAL and _Endless not in (type(left), type(right)):
        return _of_decimal(_IN_DECIMAL[symbol](_decimal(left), _decimal(right)))
    return _of_fraction(Fraction(OPERATORS[symbol](_fraction(left), _fraction(right))))


def _power(base: float, exponent: float) -> float:
    if not base and exponent < 0:
        raise ZeroDivisionError("division by zero")
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        if base.bit_length() * exponent > MAX_INTEGER_BITS:
            raise _too_long()
        return int(base**exponent)
    exact, times = _fraction(base), _fraction(exponent)
    if times.denominator == 1 and _bits(exact) * abs(times) <= MAX_INTEGER_BITS:
        return _of_fraction(exact**times.numerator, _MAX_POWER_DIGITS)
    try:
        result = math.pow(base, exponent)
    except (OverflowError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        raise ArithmeticError("the result is not a finite number")
    return result


def negative(value: Any) -> float:
    number = _number(value)
    if type(number) in (WrittenNumber, LongNumber):
        return float_of(_decimal(number).copy_negate())
    return calculate("-", 0, number)


def absolute(value: Any) -> float:
    return negative(value) if _number(value) < 0 else calculate("+", 0, value)


def total(values: list[Any]) -> float:
    kinds = set(map(type, map(_number, values)))
    if kinds <= {int, bool}:
        return int(sum(values))
    if _Endless in kinds:
        return reduce(lambda left, right: calculate("+", left, right), values)  # type: ignore[no-any-return]
    return _of_decimal(reduce(_EXACT.add, map(_decimal, values)))


def rounded(value: Any, precision: int = 0, method: str = "common") -> float:
    """The `round` filter.

    Halves go away from zero, as on an invoice. With no places after the point, the result is an integer.
    """
    if method not in _ROUNDINGS:
        raise ValueError(f"round's method is common, ceil or floor, not {method!r:.40}")
    if not isinstance(precision, int):
        raise TypeError(f"round takes a whole number of places, not {kind_of(precision)}")
    unit = Fraction(10) ** -max(-100, min(100, precision))
    exact = _ROUNDINGS[method](_fraction(_number(value)) / unit) * unit
    return int(exact) if precision <= 0 or isinstance(value, int) else _of_fraction(exact)


def is_divisible(value: Any, num: Any) -> bool:
    return not calculate("%", _number(value), _number(num))


def as_int(value: Any) -> int:
    return int(_fraction(value) if isinstance(value, float) else value)


def as_float(value: Any) -> float:
    if isinstance(value, float):
        return value
    if not isinstance(value, int):
        float(value)  # It says which values are numbers.
    return _of_decimal(Decimal(value))


def _number(value: Any) -> float:
    if not isinstance(value, int | float):
        bool(value)  # A missing field raises its own error.
        raise TypeError(f"wanted a number, found {kind_of(value)}")
    return value


def _decimal(number: float) -> Decimal:
    exact = decimal_of(number)
    if type(number) is not float and (abs(exact.adjusted()) > _MAX_DIGITS or len(str(exact)) > _MAX_DIGITS):
        raise _too_long()
    return exact


def _fraction(number: float) -> Fraction:
    if isinstance(number, _Endless):
        return number.exact
    return Fraction(number if isinstance(number, int) else _decimal(number))


def _bits(exact: Fraction) -> int:
    return max(exact.numerator.bit_length(), exact.denominator.bit_length())


def _of_decimal(exact: Decimal) -> float:
    """Make a result of a decimal, without zeros at the end, which depend on how the operands were written."""
    if not exact.is_finite():
        raise ValueError("it is not a finite number")
    if not exact:
        return 0.0
    if abs(exact.adjusted()) > _MAX_DIGITS:
        raise _too_long()
    nearest = float(exact)
    return nearest if decimal_of(nearest) == exact else float_of(exact.normalize(_EXACT))


def _of_fraction(exact: Fraction, digits: int = _MAX_DIGITS) -> float:
    if _bits(exact) > MAX_INTEGER_BITS:
        raise _too_long()
    context = Context(prec=min(digits, 2 * _bits(exact)))
    quotient = context.divide(exact.numerator, exact.denominator)
    if not context.flags[Inexact]:
        return _of_decimal(quotient)
    near = float(exact) if abs(exact) < _LARGE else _of_decimal(_EXACT.scaleb(round(exact * 10**6), -6))
    endless = _Endless(repr(near))
    endless.exact = exact
    return endless
