"""The contract of a step kind that does I/O."""

from typing import ClassVar, Literal

from catchflow.language.models.fields import Model
from catchflow.language.values import Object

# A read may be repeated freely. An idempotent write is recorded like any write, but may be retried in doubt.
Effect = Literal["read", "idempotent", "write"]


class Action(Model):
    """A step's fields. They are validated at load, and again once their expressions have values."""

    # The URL schemes of the connections that this kind can use.
    schemes: ClassVar[tuple[str, ...]] = ()
    # Whether a receiver can tell an alert that is sent again by its id.
    has_delivery_id: ClassVar[bool] = False
    # Whether a failure without a status shows that the request never left.
    knows_if_sent: ClassVar[bool] = True

    def effect(self) -> Effect:
        """Decided at load. When an expression hides the answer, it is `write`."""
        return "write"

    def as_notifier(self) -> Object:
        """The fields of the step that delivers an alert, which is its flow's `input`."""
        return self.written()

    def at_most_one(self, *keys: str) -> None:
        if len(given := self.given(*keys)) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")

    def exactly_one(self, *keys: str) -> None:
        self.at_most_one(*keys)
        if not (given := self.given(*keys)):
            raise ValueError(f"give one of {', '.join(keys)}")
        if getattr(self, self._names()[given[0]]) is None:
            raise ValueError(f"`{given[0]}` is null")

    def only_with(self, key: str, *options: str) -> None:
        if not self.given(key) and (given := self.given(*options)):
            raise ValueError(f"`{given[0]}` goes with `{key}`")
