"""The JSON codec keeps every digit and takes any text."""

import copy
import datetime
import enum
import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec
import pytest
from pydantic import BaseModel, Field

from catchflow.language.plan import Node
from catchflow.language.schemas import mismatches
from catchflow.language.values import digest, from_json, json_of, parse_json, text, to_json

NUMBERS = [
    "98765432109876.54",
    "1.000000000000000007",
    "10.50",
    "1e400",
    "1e-400",
    "0.0000003",
    "-0.0",
    "2.0",
]
NUMBERS += ["0.10000000000000001", "12345678901234567890.0", "123456789012345678901234567890"]


class Entry(msgspec.Struct):
    output: Any


class Order(BaseModel):
    total: Any = Field(alias="Total")


@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize("others", [0, 500])
def test_a_number_is_written_as_it_was_read(number: str, others: int) -> None:
    data = f'{{"output":[{"1.25," * others}{number}]}}'.encode()
    assert to_json(copy.deepcopy(parse_json(data))) == data
    assert to_json(from_json(data, type=Entry)) == data
    assert to_json(json_of(parse_json(data.replace(b",", b", ")))) == data


@pytest.mark.parametrize("number", NUMBERS)
def test_a_number_in_a_model_stays_a_number(number: str) -> None:
    assert to_json(Order(Total=from_json(number))) == f'{{"Total":{number}}}'.encode()
    node = Node(id="a", key="a", kind="set", body={"n": from_json(number)})
    assert f'"n":{number}'.encode() in to_json(node)


def test_programs_can_take_any_fraction_for_a_float() -> None:
    values = parse_json("[19.99, 1e-05, 10.50, 1.000000000000000007]")
    assert [type(value) for value in values[:2]] == [float, float]
    assert json.dumps(values) == "[19.99, 1e-05, 10.5, 1.0]"
    assert values[2] * 0.5 == 5.25


def test_numbers_compare_by_all_their_digits() -> None:
    one, more, most, padded = parse_json("[1.0, 1.000000000000000007, 1.000000000000000008, 1.000]")
    assert one < more < most
    assert len({one, more, most, padded, 1}) == 3


def test_digests_are_those_of_earlier_releases() -> None:
    assert (
        digest({"a": [1, 10.5, 1e16, 3e-7, "é\n", None]}, Order(Total=2.0))
        == "3ce3556aaa98190ac15e37cf7137d6f5"
    )
    assert digest(parse_json("10.50")) == digest(10.5)


def test_digests_tell_long_numbers_apart() -> None:
    numbers = ["1.0", "1.000000000000000007", "1.000000000000000008", '"1.000000000000000007"']
    assert len({digest({"n": parse_json(number)}) for number in numbers}) == 4


@pytest.mark.parametrize(
    ("number", "shown"),
    [("3e-7", "0.0000003"), ("1e21", "1" + "0" * 21), ("10.50", "10.50")],
)
def test_a_number_in_text_has_no_exponent(number: str, shown: str) -> None:
    assert text(parse_json(number)) == shown


@pytest.mark.parametrize(
    ("data", "value"),
    [
        (rb'"text \ud83d"', "text \ufffd"),
        (rb'{"\uDE00": "\ud83d\ud83d\ude00"}', {"\ufffd": "\ufffd😀"}),
        (rb'["\\ud83d", "\ud83d"]', ["\\ud83d", "\ufffd"]),
        ('"\ud83d"', "\ufffd"),
    ],
)
def test_half_a_surrogate_pair_is_replaced(data: bytes | str, value: Any) -> None:
    assert parse_json(data) == value


def test_half_a_surrogate_pair_is_never_written() -> None:
    assert from_json(to_json({"\ud83d": ["a\udc00"]})) == {"\ufffd": ["a\ufffd"]}
    assert digest("\ud83d") == digest("\ufffd")


@pytest.mark.parametrize(
    "data", ["NaN", "[1,]", "1e" + "9" * 30, "1e5000", "[" * 101 + "]" * 101, "[" * 100_000, b'"\xff"']
)
def test_bad_json_is_a_value_error(data: str | bytes) -> None:
    with pytest.raises(ValueError, match=r"malformed|range|nested|UTF-8"):
        parse_json(data)


def test_any_key_becomes_text() -> None:
    assert (
        to_json({None: 1, True: 2, (3, 4): 5, from_json("1.50"): 6})
        == b'{"None":1,"true":2,"3,4":5,"1.50":6}'
    )


def test_a_programs_values_become_json() -> None:
    @dataclass
    class Line:
        price: Decimal

    colour = enum.StrEnum("colour", ["red"])
    value = {
        1: Line(Decimal("10.50")),
        None: (b"ab", datetime.date(2027, 1, 2), colour.red, iter([Decimal(3)])),
    }
    assert to_json(json_of(value)) == b'{"1":{"price":10.50},"None":["ab","2027-01-02","red",[3]]}'


@pytest.mark.parametrize("value", [float("nan"), [Decimal("Infinity")], object()])
def test_what_json_cannot_hold_is_refused(value: Any) -> None:
    with pytest.raises(ValueError, match=r"finite|unknown type"):
        json_of(value)


@pytest.mark.parametrize(
    ("schema", "fits", "misfits"),
    [
        ('{"maximum": 1}', "1.000", "1.000000000000000007"),
        ('{"minimum": 98765432109876.54}', "98765432109876.540", "98765432109876.539"),
        ('{"multipleOf": 0.010}', "98765432109876.54", "98765432109876.541"),
        ('{"enum": [10.50]}', "10.5", "10.5000000000000000001"),
        ('{"type": "integer"}', "1e400", "1.000000000000000007"),
        (
            '{"uniqueItems": true}',
            "[1, true, 1.000000000000000007]",
            "[[1e30], [1000000000000000000000000000000]]",
        ),
    ],
)
def test_a_schema_sees_every_digit(schema: str, fits: str, misfits: str) -> None:
    assert not mismatches(parse_json(fits), parse_json(schema), "value")
    assert mismatches(parse_json(misfits), parse_json(schema), "value")
