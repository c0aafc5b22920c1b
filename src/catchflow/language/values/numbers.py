"""Numbers that keep their digits.

A number with a fraction is a float, and stands for the shortest decimal that prints it: 0.1 is one tenth. Where
that would lose or add a digit, it is a subclass of float that holds its text, so any code can take it for a float.

In text, URLs, headers, forms and CSV, a number has no exponent. Integers have 4,300 digits at most, and
exponents go up to 4,300.
"""

import operator
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, ClassVar, Self

import msgspec

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(float).decode
# As far as Python reads integers.
MAX_EXPONENT = 4300


class WrittenNumber(float):
    """A float that is written otherwise than a float would be, such as 10.50."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        self = float.__new__(cls, text)
        self.text = text
        return self

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def _exactly(compare: Callable[[Decimal, Decimal], bool]) -> Callable[[Any, Any], Any]:
    def method(self: float, other: Any) -> Any:
        if not isinstance(other, int | float | Decimal):
            return NotImplemented
        return compare(decimal_of(self), decimal_of(other))

    return method


class LongNumber(WrittenNumber):
    """A number that no float holds, such as 1.000000000000000007 or 1e400. It compares by all its digits."""

    __slots__ = ()
    # Until the first one is made, no value needs to be searched for them.
    may_exist: ClassVar[bool] = False

    def __init__(self, text: str) -> None:
        LongNumber.may_exist = True

    __eq__ = _exactly(operator.eq)
    __ne__ = _exactly(operator.ne)
    __lt__ = _exactly(operator.lt)
    __le__ = _exactly(operator.le)
    __gt__ = _exactly(operator.gt)
    __ge__ = _exactly(operator.ge)

    def __hash__(self) -> int:
        return hash(Decimal(self.text))

    def __bool__(self) -> bool:
        return True


def number_of(text: str) -> float:
    """The value of a JSON number that has a fraction or an exponent. Raises ValueError."""
    # A float holds any 15 digits, and is written without an exponent from 0.00001 up.
    if len(text) < 16 and 1e-5 <= abs(value := float(text)) < 1e15:
        is_padded = text[-1] == "0" and text[-2] != "." and "e" not in text and "E" not in text
        return WrittenNumber(text) if is_padded else value
    try:
        value = _decode(text)  # For 17 digits, quicker than `float`.
    except msgspec.DecodeError:
        value = float(text)
    shortest = _encode(value).decode()
    if shortest == text:
        return value
    try:
        exact = Decimal(text)
    except InvalidOperation:
        exact = None
    if exact is None or abs(exact.adjusted()) > MAX_EXPONENT:
        raise ValueError(f"the number {text:.40} is out of range")
    if shortest == "null" or Decimal(shortest) != exact:
        return LongNumber(text)
    return value if "e" in text or "E" in text else WrittenNumber(text)


def float_of(exact: Decimal) -> float:
    """The float with this decimal's digits. Raises ValueError."""
    if abs(exact.adjusted()) > MAX_EXPONENT:
        raise ValueError(f"the number {exact:.3e} is out of range")
    written = format(exact, "f")
    return number_of(written if "." in written else f"{written}.0")


def literal_of(text: str) -> float:
    """The value of a number with a fraction or an exponent in YAML or an expression, where .5 and 1. are valid."""
    mantissa, mark, exponent = text.replace("_", "").lower().partition("e")
    written = format(Decimal(mantissa), "f")
    return number_of(f"{written}{mark}{exponent}" if mark or "." in written else f"{written}.0")


def decimal_of(number: float | Decimal) -> Decimal:
    """The decimal that a number stands for."""
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def positional(number: float) -> str:
    """The number without an exponent."""
    written = repr(number)
    return format(Decimal(written), "f") if "e" in written or "E" in written else written
