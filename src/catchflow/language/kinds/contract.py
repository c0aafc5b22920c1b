"""The contract of a step kind that does I/O. Built-in kinds and those of other packages meet the same one."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol

from catchflow.language.models.fields import Model
from catchflow.language.values import Json, Object

if TYPE_CHECKING:
    from catchflow.language.kinds.context import AttemptContext
    from catchflow.language.models.connections import Connection
    from catchflow.language.models.custom import CustomStep

# A read may be repeated freely. An idempotent write is recorded like any write, but may be retried in doubt.
Effect = Literal["read", "idempotent", "write"]
# The keys that lead to a mistake, and what is wrong there.
Mistake = tuple[tuple[str | int, ...], str]


class Answer(NamedTuple):
    """What an error says of an output that has failed its step's `expect`."""

    body: Json
    status: int | None = None
    # The seconds for which the other system asks to be left alone.
    retry_after: float | None = None
    # It doesn't tell whether a write went through, as a gateway's 504 doesn't.
    is_unclear: bool = False


class LoadContext(Protocol):
    """What a kind may know of the project while a flow is loaded."""

    @property
    def connections(self) -> Mapping[str, "Connection"]:
        """The project's connections as they are written, with no secret filled in."""

    @property
    def custom_steps(self) -> Mapping[str, "CustomStep"]: ...


class StepKind(Model):
    """A kind of step: its fields, its effect, its credentials, and how it is performed.

    Name a subclass in the entry point group `catchflow.steps`; the entry's name is the step's key. Its fields are
    validated at load, and again once their expressions have values. Every command imports its module, so
    import libraries inside `perform`.
    """

    # The URL schemes that its fields `connection` and `url`, if it has them, may use.
    schemes: ClassVar[tuple[str, ...]] = ()
    # The keys whose values are masked in records and alerts.
    credential_fields: ClassVar[tuple[str, ...]] = ()
    # The keys, of the type `MarkupText`, in which it must tell the author's words from data.
    markup_fields: ClassVar[tuple[str, ...]] = ()
    # The key that bare text stands for, as `name` in `call: charge`.
    shorthand_field: ClassVar[str | None] = None
    # The key of its output that `secret: true` covers. By default that is all of the output.
    content_field: ClassVar[str | None] = None
    # The seconds that an attempt has unless the flow or the project says otherwise.
    default_timeout: ClassVar[float] = 10.0
    # Whether a flow's or project's `defaults.timeout` applies. A step's own `timeout` always does.
    follows_defaults_timeout: ClassVar[bool] = True
    # The error codes that it adds to Catchflow's own, for rules and retries to name. None stands for any code.
    error_codes: ClassVar[tuple[str, ...] | None] = ()
    # Whether `perform` sets `attempt.sent` itself. If not, a write counts as sent once `perform` is called.
    knows_if_sent: ClassVar[bool] = False
    # Whether it touches nothing outside the worker but variables, so that flow tests run it with no mock.
    is_pure: ClassVar[bool] = False
    # Whether it may be listed under `notify`.
    is_notifier: ClassVar[bool] = False
    # Whether it closes what a failure opened, so that listing it under `notify` turns `on_recovery` on.
    wants_recovery: ClassVar[bool] = False
    # Whether a receiver can tell an alert that is sent again by its id.
    has_delivery_id: ClassVar[bool] = False

    @abstractmethod
    async def perform(self, attempt: "AttemptContext") -> Json:
        """Make one attempt, and return the step's output or raise StepError. The fields have their values.

        Any other exception is an `internal_error`, which stops the run.
        """

    def effect(self, project: LoadContext) -> Effect:
        """Say whether the step changes anything. It is asked at load: if an expression hides it, say `write`."""
        return "write"

    def mistakes(self, project: LoadContext) -> Iterable[Mistake]:
        """List what is wrong with the step in this project, beyond what its validators can see."""
        return ()

    def has_secret_output(self) -> bool:
        """Say whether the step is `secret: true` without its author saying so. It is asked at load."""
        return False

    def as_notifier(self) -> Object:
        """Give the fields of the step that delivers an alert, which its expressions see as `input`."""
        return self.written()

    @classmethod
    def owner_notifier(cls, owner: str, name: str, connection: "Connection") -> Object | None:
        """Give the fields of a notifier that reaches a flow's `owner` through this connection, if one can."""
        return None

    @classmethod
    def answer_in(cls, output: Json) -> Answer:
        """Pick out of an output what the error of a failed `expect` should have."""
        return Answer(output)

    @classmethod
    def diagram_label(cls, written: Object) -> str:
        """Give a word or two for the step's box in a diagram. Leave out URLs, which may hold credentials."""
        return ""

    def at_most_one(self, *keys: str) -> None:
        """For validators: refuse more than one of these keys."""
        if len(given := self.given(*keys)) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")

    def exactly_one(self, *keys: str) -> None:
        """For validators: require one of these keys, with a value."""
        self.at_most_one(*keys)
        if not (given := self.given(*keys)):
            raise ValueError(f"give one of {', '.join(keys)}")
        if getattr(self, self._names()[given[0]]) is None:
            raise ValueError(f"`{given[0]}` is null")

    def only_with(self, key: str, *options: str) -> None:
        """For validators: refuse the options unless the key is given."""
        if not self.given(key) and (given := self.given(*options)):
            raise ValueError(f"`{given[0]}` goes with `{key}`")
