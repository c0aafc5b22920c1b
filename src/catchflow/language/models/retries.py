"""Retry policies, and the one decision on whether and when a failed attempt is tried again."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StrictInt, model_validator

from catchflow.language.errors import Error, is_fatal
from catchflow.language.models.fields import Duration, Model, OneOrMany, Share
from catchflow.language.values import Object, digest

MAX_ATTEMPTS = 1000
MAX_RETRY_AFTER = 3600.0
Matcher = str | int


class Retry(Model):
    """A retry policy as written. What it leaves out comes from `standard`."""

    max_attempts: Annotated[StrictInt, Field(ge=1, le=MAX_ATTEMPTS)] | None = Field(
        None,
        description="How many attempts there are, counting the first. With only `delays`, each is used once.",
    )
    delays: Annotated[OneOrMany[Duration], Field(min_length=1)] | None = Field(
        None, description="The waits between attempts. The last one repeats."
    )
    initial: Duration | None = Field(None, description="The first wait, in place of `delays`.")
    backoff: Annotated[float, Field(ge=1, le=100)] | None = Field(
        None, description="What each wait after `initial` is multiplied by."
    )
    max_delay: Duration | None = Field(
        None,
        description="The longest wait. It also caps `Retry-After`, which is otherwise followed for up to an hour.",
    )
    jitter: Share = Field(0, description="By how much each wait may vary, such as 20%.")
    max_elapsed: Duration | None = Field(
        None, description="No attempt starts later than this after the first."
    )
    on: OneOrMany[Matcher] | None = Field(
        None, description="The types, codes or statuses to retry, in place of those that are retryable."
    )
    except_: OneOrMany[Matcher] = Field(
        [], alias="except", description="The types, codes or statuses never to retry."
    )

    @model_validator(mode="before")
    @classmethod
    def _jitter_switch(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("jitter"), bool):
            return data | {"jitter": 0.2 * data["jitter"]}
        return data

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if self.delays and self.given("initial", "backoff"):
            raise ValueError("give either delays, or initial and backoff")
        return self

    def policy(self, written: bool) -> "Policy":
        """Compile it. `written` says that an author chose it, which is consent to resend a write in doubt."""
        grows = not self.delays and bool(self.given("initial", "backoff"))
        delays = self.delays or ([2 if self.initial is None else self.initial] if grows else [2, 5, 10])
        return Policy(
            max_attempts=self.max_attempts or (len(self.delays) + 1 if self.delays else 4),
            delays=delays,
            backoff=(self.backoff or 2) if grows else 1,
            max_delay=self.max_delay if self.max_delay is not None or not grows else max(3600, delays[0]),
            jitter=self.jitter,
            max_elapsed=self.max_elapsed,
            on=self.on,
            never=self.except_,
            written=written,
        )


PRESETS: dict[str, Object] = {
    "none": {"max_attempts": 1},
    "standard": {},
    "resend": {"delays": ["5m", "15m", "30m", "1h", "1h"], "on": ["timeout"]},
    # For notifiers: about 24 hours, on whatever an operator could repair in that time.
    "deliver": {
        "max_attempts": 56,
        "delays": ["1s", "2s", "5s", "10s", "30s", "1m", "5m", "15m", "30m"],
        "on": ["partner", "timeout", "connection", "missing_secret", "unknown_connection"],
    },
}


class Policy(BaseModel):
    """A retry policy as compiled."""

    max_attempts: int
    delays: list[float]
    backoff: float = 1
    max_delay: float | None = None
    jitter: float = 0
    max_elapsed: float | None = None
    on: list[Matcher] | None = None
    never: list[Matcher] = []
    # Whether the author wrote it, which allows sending a write in doubt again.
    written: bool = False

    def delay_after(self, count: int) -> float:
        """The wait after so many attempts, without jitter."""
        delay = self.delays[min(count, len(self.delays)) - 1] * self.backoff ** min(count - 1, 100)
        return delay if self.max_delay is None else min(delay, self.max_delay)

    def next_delay(
        self,
        count: int,
        elapsed: float,
        error: Error,
        *,
        repeatable: bool,
        retry_after: float | None,
        seed: str,
    ) -> float | None:
        """Seconds until the next attempt, after `count` of them in `elapsed` seconds. None if there is none."""
        wanted = error["retryable"] if self.on is None else _matches(self.on, error)
        if not wanted or count >= self.max_attempts or is_fatal(error) or _matches(self.never, error):
            return None
        if error["outcome_unknown"] and not (repeatable or self.written):
            return None
        delay = self.delay_after(count)
        if self.jitter:
            delay *= 1 + self.jitter * (int(digest(seed, count)[:8], 16) / 2**31 - 1)
        if retry_after is not None:
            cap = MAX_RETRY_AFTER if self.max_delay is None else self.max_delay
            delay = max(delay, min(retry_after, cap))
        return None if self.max_elapsed is not None and elapsed + delay > self.max_elapsed else delay


def _matches(matchers: list[Matcher], error: Error) -> bool:
    facts = (error["type"], error["code"], str(error["status"]))
    return any(str(matcher) in facts for matcher in matchers)
