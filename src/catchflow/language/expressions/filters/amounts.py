"""Reads amounts as people type them, and writes them for people."""

import re
import unicodedata
from typing import Any

from catchflow.language.expressions import arithmetic
from catchflow.language.expressions.data import wrong_kind
from catchflow.language.values.numbers import decimal_of, literal_of

_LONGEST = 200
_MAX_PLACES = 100
_SAME = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
# The full-width forms of ASCII, which East Asian keyboards type.
_SAME |= {0xFEE0 + code: code for code in range(ord("!"), ord("~") + 1)}
# What stands before the digits, the digits with their marks, and the rest. `12,-` is a whole amount.
_PARTS = re.compile(r"((?:[^0-9.,]|(?<=[A-Za-z])\.)*+)([0-9.,' ]*[0-9])(?:[.,]--?)?([^0-9]*)")
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_CURRENCY_WORDS = {
    "kr",
    "zł",
    "kč",
    "fr",
    "sfr",
    "rs",
    "rp",
    "ft",
    "lei",
    "r",
    "rm",
    "tl",
    "euro",
    "円",
    "元",
}
# They look like a currency's code, and change the amount.
_FACTORS = {"MIO", "MRD", "MIL", "MLN", "BIL", "BLN", "TSD", "PCT", "BPS", "CTS"}
# In threes, or as in India.
_GROUPED = re.compile(
    r"[0-9]*|[1-9][0-9]{0,2}([.,' ])[0-9]{3}(?:\1[0-9]{3})*|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
)


def number(value: Any, decimal: Any = None) -> float:
    """Read an amount as people type it.

    Without `decimal`, the amount must read the same whichever mark that is, or only with one.

    It passes over a currency, and over spaces or apostrophes between thousands. `(12.00)` and `12.00-` are
    negative. Anything else, such as `5k` or `10%`, is refused.
    """
    if decimal not in (None, ".", ","):
        raise wrong_kind("'.' or ',' as the decimal mark", decimal)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if not isinstance(value, str) or len(value) > _LONGEST or not (parts := _parts(value)):
        raise wrong_kind("an amount", value)
    sign, digits = parts
    readings = {mark: read for mark in decimal or ".," if (read := _read(digits, mark))}
    if len(set(readings.values())) > 1:
        raise ValueError(
            f"{value!r} could be {' or '.join(sign + read for read in readings.values())}; "
            "give its decimal mark: number(decimal='.') or number(decimal=',')"
        )
    if not readings:
        raise wrong_kind(f"an amount with {decimal!r} as its decimal mark" if decimal else "an amount", value)
    read = readings.popitem()[1]
    sign = sign if read.strip("0.") else ""
    return literal_of(sign + read) if "." in read else int(sign + read)


def _parts(typed: str) -> tuple[str, str] | None:
    """The sign, and the digits with their marks. Only a sign and a currency may stand beside them."""
    if not (parts := _PARTS.fullmatch(" ".join(typed.translate(_SAME).split()))):
        return None
    around = f"{parts[1]} {parts[3]}"
    sign, words = "".join(re.findall("[-+()]", around)), re.sub("[-+()]", " ", around).split()
    if sign not in _SIGNS or (sign == "()" and not ("(" in parts[1] and ")" in parts[3])):
        return None
    return (_SIGNS[sign], parts[2]) if all(map(_is_currency, words)) else None


def _is_currency(word: str) -> bool:
    if unicodedata.category(word[-1]) == "Sc":
        # US$ and R$, but not the k€ or T€ of thousands, nor cents.
        return (len(word) == 1 and word != "¢") or bool(re.fullmatch(r"(?:[A-Z]{2}|[ACRS])\$", word))
    is_code = re.fullmatch("[A-Z]{3}", word) and word not in _FACTORS
    return bool(is_code) or word.lower().removesuffix(".") in _CURRENCY_WORDS


def _read(digits: str, mark: str) -> str | None:
    whole, has_fraction, fraction = digits.partition(mark)
    if not _GROUPED.fullmatch(whole) or (has_fraction and not fraction.isdecimal()):
        return None
    return (re.sub("[^0-9]", "", whole) or "0") + (f".{fraction}" if has_fraction else "")


def fixed(value: Any, places: Any = 2, decimal: Any = ".", thousands: Any = "") -> str:
    """Text with exactly so many places. Halves go away from zero, as in `round`."""
    if type(places) is not int or not 0 <= places <= _MAX_PLACES:
        raise wrong_kind(f"from 0 to {_MAX_PLACES} places", places)
    for mark in (decimal, thousands):
        if not isinstance(mark, str) or len(mark) > 1:
            raise wrong_kind("one character as a mark", mark)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{wrong_kind('a number', value)}; read text with `number` first")
    text = format(decimal_of(arithmetic.rounded(value, places)), f",.{places}f")
    return text.translate({ord("."): decimal, ord(","): thousands})
