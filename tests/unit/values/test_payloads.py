"""Payloads as the object store holds them."""

import pytest

from catchflow.storage.payloads import raw_json, serialized_json


@pytest.mark.parametrize("length", [1, 127, 128, 16_383, 16_384, 2**21 - 1, 2**21])
def test_stored_json_is_what_protobuf_would_write(length: int) -> None:
    data = b"1" * length
    assert serialized_json(data) == raw_json(data).payload.SerializeToString()
