"""What a worker gives a kind to work with: connections, secrets, the host policy and the store."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from catchflow.language.errors import StepError
from catchflow.language.kinds.content import Reference
from catchflow.language.kinds.contract import Effect
from catchflow.language.masking.redaction import Redactor
from catchflow.language.models.connections import Connection
from catchflow.language.models.custom import CustomStep
from catchflow.language.values import Json, Object
from catchflow.language.variables import VariableStore

if TYPE_CHECKING:
    from obstore.store import ObjectStore


class Pool(Protocol):
    """Something that a worker keeps from one attempt to the next, such as open connections."""

    async def aclose(self) -> None: ...


P = TypeVar("P", bound=Pool)


class ConnectionContext(Protocol):
    """How a step or a trigger reaches another system."""

    # What is being tried, on what, such as "Listing /out": the start of error messages.
    doing: str

    @property
    def root(self) -> Path:
        """The project's folder, which the files that a connection names are relative to."""

    @property
    def variables(self) -> VariableStore:
        """The project's variables."""

    @property
    def redact(self) -> Redactor:
        """Removes known secrets from a value. Outputs and errors go through it without your asking."""

    def connection(self, name: str) -> Connection:
        """Give a connection of the project, with its secrets filled in. Raises StepError."""

    def secret(self, name: str) -> str:
        """Give one of the worker's secrets, and have it redacted. Raises StepError."""

    def hide(self, *credentials: str | None) -> None:
        """Have these redacted too, such as a token that was just fetched."""

    async def addresses(self, host: str, port: int) -> list[str]:
        """Look a host up, and check it against the policy. Connect to these, since a second look-up may differ."""

    def check_host(self, host: str, resolved: str | None = None, *, proxied: bool = False) -> None:
        """Check a name, or an address that it resolved to, against the policy. Raises StepError."""

    def pool(self, create: Callable[[], P]) -> P:
        """Give the worker's one instance of a class. It is closed with the worker."""


class AttemptContext(ConnectionContext, Protocol):
    """One attempt at a step, as `StepKind.perform` sees it."""

    # The first attempt is 1.
    number: int
    # The size of the largest output that a step may give.
    max_bytes: int
    # Set it just before a request leaves. From then on, a write that gets no answer is in doubt.
    sent: bool
    # Set it once a write is known to be done. If reading the rest then fails, this is the output.
    accepted: Object | None
    # What this attempt has used up, such as tokens. Set it even if the attempt then fails: the step's `cost` is
    # worked out from it, and the output's `usage` becomes the sum over all attempts.
    usage: dict[str, int] | None
    # With tracing on, the header that ties a request to this attempt's span.
    traceparent: str | None

    @property
    def run_id(self) -> str: ...

    @property
    def path(self) -> str:
        """The step's place in its run, such as `orders[2]/send`."""

    @property
    def effect(self) -> Effect: ...

    @property
    def idempotency_key(self) -> str:
        """The same for each attempt at a write, and after a resume. A read's is empty."""

    @property
    def timeout(self) -> float:
        """The seconds after which `perform` is cancelled."""

    @property
    def fields_with_secrets(self) -> Sequence[str]:
        """The keys of the step whose values were made from secrets."""

    @property
    def is_in_on_error_flow(self) -> bool:
        """Whether the step is in one of the project's flows with the `on_error` role."""

    @property
    def custom_steps(self) -> Mapping[str, CustomStep]: ...

    @property
    def store(self) -> "ObjectStore | None":
        """The object store, if the worker has one."""

    def store_key(self, stored: Reference) -> str:
        """Give the key of a file or an attachment in `store`."""

    def progressed(self) -> None:
        """Note that a transfer has moved bytes. Unless its author set a timeout, it ends only when it stalls."""

    def unanswered(self, code: str, what_happened: str) -> StepError:
        """Make the error for a `timeout` or a `connection_failed`, in doubt if a write was `sent`."""

    def for_side_request(self) -> "AttemptContext":
        """Give a context for a request that prepares the step's own, such as a login. It is never in doubt."""

    async def delegate(self, kind: str, fields: Object) -> Json:
        """Perform a step of another kind as part of this attempt, and return its output. Raises StepError.

        With `http` come the connection's login, the host policy, proxies, the idempotency key and the usual
        errors.
        """
