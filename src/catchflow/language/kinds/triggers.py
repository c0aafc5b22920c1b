"""The contract of a trigger kind that listens to another system, such as a queue."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, Protocol

from catchflow.language.errors import CatchflowError, Error
from catchflow.language.kinds.context import ConnectionContext
from catchflow.language.kinds.contract import LoadContext, Mistake
from catchflow.language.models.fields import Model
from catchflow.language.values import Json


class FlowPausedError(CatchflowError):
    """The flow is paused. Let it out of `listen` with the message unacknowledged; `listen` is called again."""


class TriggerContext(ConnectionContext, Protocol):
    """One trigger of one flow, as `TriggerKind.listen` sees it."""

    @property
    def max_bytes(self) -> int:
        """The size of the largest input or dead letter."""

    def wants(self, headers: Mapping[str, Json], read_body: Callable[[], Json]) -> bool:
        """Whether the trigger's `if` holds for a message. If not, acknowledge it and start nothing.

        The names of `headers` are in lower case. StepError means the same as from `start`.
        """

    async def start(self, input: Json, submission: Json = None, *, key: tuple[str, ...]) -> tuple[str, bool]:
        """Start the one run that `key` stands for, and give its id and whether it is new.

        StepError means that the message can never start a run. After any other error, it may be tried again.
        """

    async def keep(self, key: tuple[str, ...], body: str, error: Error) -> None:
        """Keep a message that can't start a run as a dead letter, once however often it comes."""

    def handled(self, is_rejected: bool = False, *, is_ignored: bool = False) -> None:
        """Count a message that has its run, was not wanted or was set aside. Any earlier trouble is over."""

    def listening(self) -> None:
        """Say that the subscription is open."""

    async def back_off(self, trouble: Exception) -> None:
        """Report trouble and wait, as if `listen` had raised it: for one that holds on to its message."""

    def warn(self, event: str, message: str) -> None:
        """Log a warning about this trigger, under a stable event name."""


class TriggerKind(Model):
    """A kind of trigger: its fields, and how it listens.

    Name a subclass in the entry point group `catchflow.triggers`; the entry's name is the trigger's key. Every
    command imports its module, so import libraries inside `listen`.
    """

    # The URL schemes that its field `connection`, if it has one, may use.
    schemes: ClassVar[tuple[str, ...]] = ()
    # Whether `listen` asks `trigger.wants`. Otherwise an `if` beside it is refused.
    takes_if: ClassVar[bool] = False

    @abstractmethod
    async def listen(self, trigger: TriggerContext) -> None:
        """Take messages until cancelled. If it returns or raises, it is called again after a delay.

        Acknowledge a message only once `trigger.start` or `trigger.keep` has returned.

        The delays are 0.5 s, 1 s, 2 s, 5 s and then 10 s. Several servers may listen at once.
        """

    def mistakes(self, project: LoadContext) -> Iterable[Mistake]:
        """List what is wrong with the trigger in this project, beyond what its validators can see."""
        return ()

    def log_label(self) -> str:
        """Name what it listens to, for the log."""
        return type(self).__name__
