"""JSON that the workflow passes on without reading it."""

from msgspec import Raw

from catchflow.engine.journal import StoredStruct
from catchflow.language.values import Json, from_json, to_json

# With a store, no report holds a larger one.
PARCEL_BYTES = 16_000
_EMPTY = Raw(b"null")


class Parcel(StoredStruct, kw_only=True):
    """A value as JSON. A large one is moved to the object store before it is reported."""

    json: Raw = _EMPTY
    stored: str | None = None

    @classmethod
    def of(cls, value: Json) -> "Parcel":
        return cls(json=Raw(to_json(value)))

    @property
    def value(self) -> Json:
        """The value of a parcel that has not been moved to the store."""
        return from_json(bytes(self.json))

    def move_to(self, name: str) -> None:
        self.json, self.stored = _EMPTY, name
