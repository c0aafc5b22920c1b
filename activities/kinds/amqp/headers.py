"""AMQP messages whose headers keep their numbers. pamqp would round each fraction to a 32-bit float."""

from decimal import Decimal

import aio_pika
from pamqp import commands, encode

from catchflow.language.values import Json, Object, text


class ExactMessage(aio_pika.Message):
    """A message whose headers keep their numbers."""

    @property
    def properties(self) -> commands.Basic.Properties:
        values: Object = dict(super().properties)
        return _Properties(**values)


class _Properties(commands.Basic.Properties):
    def encode_property(self, name: str, value: Json) -> bytes:
        return _table(value) if name == "headers" else super().encode_property(name, value)


def _table(fields: Object) -> bytes:
    return _sized([encode.short_string(name) + _field(value) for name, value in fields.items()])


def _sized(parts: list[bytes]) -> bytes:
    return encode.long_uint(sum(map(len, parts))) + b"".join(parts)


def _field(value: Json) -> bytes:
    """Encode a header's value.

    A number that fits neither a double nor a 64-bit integer goes as text, with every digit.
    """
    if isinstance(value, dict):
        return b"F" + _table(value)
    if isinstance(value, list):
        return b"A" + _sized([_field(item) for item in value])
    if value is None or isinstance(value, str) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return encode.encode_table_value(value)
    digits = text(value)
    if not isinstance(value, int) and Decimal(repr(float(digits))) == Decimal(digits):
        return b"d" + encode.double(float(digits))
    return encode.encode_table_value(digits)
