"""One step's request, and what each attempt at it leads to."""

from msgspec.structs import replace

from catchflow.engine.journal import AttemptRecord, Outcome, Reply, StoredStruct
from catchflow.language.durations import epoch, timestamp
from catchflow.language.errors import Error, StepError, trimmed
from catchflow.language.expressions import Scope, pruned, render_fields, uses_of
from catchflow.language.expressions.functions import Occasion, current_occasion
from catchflow.language.kinds import ACTIONS
from catchflow.language.kinds.contract import Effect
from catchflow.language.masking.credentials import Credentials, going_with, known_to
from catchflow.language.models.retries import Policy
from catchflow.language.plan import CheckPlan, Guards, Node
from catchflow.language.values import Json, Object, bounded, digest
from catchflow.language.values.markup import Markup, Spans

Attempts = tuple[AttemptRecord, ...]

# The code of a write that was cut short because its run was being stopped.
INTERRUPTED = "interrupted"
WORKER_LOST = "worker_lost"


class Judging(StoredStruct, kw_only=True):
    """What an attempt needs to judge its output."""

    checks: list[CheckPlan] = []
    # What the checks and the cost read, besides the output.
    scope: Object = {}
    is_secret: bool = False


class StepCall(StoredStruct, kw_only=True):
    """All that an attempt at a step needs: its evaluated fields, its idempotency key, its policy and its
    limits.
    """

    run_id: str
    # The top-level run, for steps with a cost.
    root: str = ""
    flow: str
    # The key of the step in its flow's plan, and its place in this run.
    step: str
    path: str
    kind: str
    # The step's fields with their values. Those named in `late` use secrets, and are templates over `scope`.
    fields: Object
    late: list[str] = []
    # Where the author's own words are, in the fields that take markup.
    own_words: dict[str, Spans] = {}
    scope: Object = {}
    # For the expressions that its attempts evaluate.
    occasion: Occasion | None = None
    # What its run has come by, and its errors and logs must not echo.
    credentials: Credentials = {}
    effect: Effect
    # The first idempotency key of a write, and how many have been used up in earlier runs.
    key: str
    keys_used: int = 0
    # Names one sending of it.
    ticket: str = ""
    timeouts: list[float]
    is_timeout_idle: bool = False
    retry: Policy
    guards: Guards | None = None
    cost: float | str = 0
    judging: Judging | None = None
    # An attempt that is in doubt is its last, until the engine has run the step's `in_doubt` check.
    has_check: bool = False
    # In a flow test, the seconds skipped so far. The engine then makes the retries, to skip their delays.
    skipped: float | None = None
    # For a `temporal` step whose call has been made: the attempt only has to take this in.
    reply: Reply | None = None

    @classmethod
    def of(cls, node: Node, scope: Scope, run_id: str, flow: str, path: str, salt: str) -> "StepCall":
        """Evaluate the step's fields, but for those that use secrets. Raises StepError."""
        assert node.effect and node.retry
        fields, kept = node.body, {}
        if late := {name: fields[name] for name in node.late}:
            fields = {name: value for name, value in fields.items() if name not in late}
            kept = pruned(scope, uses_of(late))
        markup_fields = ACTIONS[node.kind].markup_fields if node.kind in ACTIONS else ()
        fields = render_fields(fields, scope, markup_fields) | late
        own_words = {
            name: found.own for name in markup_fields if isinstance(found := fields.get(name), Markup)
        }
        fields |= {name: str(fields[name]) for name in own_words}
        cost, judging = node.guards.cost if node.guards else 0, None
        if node.expect or isinstance(cost, str):
            judging = Judging(
                checks=node.expect, scope=pruned(scope, node.judging_uses), is_secret=node.secret
            )
        return cls(
            run_id=run_id,
            flow=flow,
            step=node.key,
            path=path,
            kind=node.kind,
            fields=fields,
            late=node.late,
            own_words=own_words,
            scope=kept,
            occasion=_for_attempts(current_occasion()) if node.calls else None,
            credentials=going_with([fields, kept, judging and judging.scope], known_to(scope)),
            effect=node.effect,
            key="" if node.effect == "read" else digest(salt, fields, kept),
            timeouts=node.timeouts,
            is_timeout_idle=node.is_timeout_idle,
            retry=node.retry,
            guards=node.guards,
            cost=cost,
            judging=judging,
            has_check=node.in_doubt is not None,
        )

    @property
    def is_write(self) -> bool:
        return self.effect != "read"

    def timeout(self, attempt: int) -> float:
        return self.timeouts[min(attempt, len(self.timeouts)) - 1]

    def key_after(self, before: Attempts) -> str:
        """The idempotency key of the next attempt.

        A service would repeat its answer to a key that it has answered, so the next attempt has another.
        """
        used = self.keys_used + sum("answered" in made for made in before)
        return digest(self.key, used) if used else self.key

    def cost_due(self, before: Attempts) -> float:
        """A fixed cost that no attempt has paid yet."""
        return 0 if isinstance(self.cost, str) or any("cost" in made for made in before) else self.cost

    def succeeded(self, before: Attempts, output: Json, started: float, ended: float) -> Outcome:
        return Outcome(output=output, attempts=(*before, self._attempt(before, started, ended)))

    def refused(self, before: Attempts, failure: StepError, started: float, ended: float) -> Outcome:
        """The outcome of an attempt whose answer failed its checks, or could not be judged."""
        # A write that may have done its work is not sent again, whatever its policy says.
        is_unjudged = failure.error["outcome_unknown"]
        outcome = self.failed(before, failure, started, ended, is_last=is_unjudged)
        if self.is_write and not is_unjudged:
            outcome.attempts[-1]["answered"] = True
        return outcome

    def failed(
        self, before: Attempts, failure: StepError, started: float, ended: float, is_last: bool = False
    ) -> Outcome:
        """The outcome of a failed attempt, with the delay before the next one if there is to be one."""
        error, last = trimmed(failure.error), self._attempt(before, started, ended)
        last["error"] = {
            "type": error["type"],
            "code": error["code"],
            "status": error["status"],
            "outcome_unknown": error["outcome_unknown"],
            "message": bounded(error["message"], 300),
        }
        attempts = (*before, last)
        is_last |= self.has_check and error["outcome_unknown"]
        last["retry_in"] = delay = (
            None
            if is_last
            else self.delay_after(attempts, error, epoch(last["ended_at"]), failure.retry_after)
        )
        # An attempt that went unanswered stays in doubt, whatever the later ones met.
        unknown = any(made["error"] and made["error"]["outcome_unknown"] for made in attempts)
        error |= {"attempts": len(attempts), "timestamp": last["ended_at"], "outcome_unknown": unknown}
        if unknown and delay is None:
            advice = (
                "A resume runs its check." if self.has_check else "Check the other system before you resume."
            )
            error["suggestion"] = f"The write may have gone through. {advice}"
        return Outcome(error=error, attempts=attempts, delay=delay)

    def delay_after(
        self, attempts: Attempts, error: Error, now: float, retry_after: float | None = None
    ) -> float | None:
        """Seconds until the next attempt, if the last has failed with this error. None if there is none."""
        if error["code"] == INTERRUPTED:
            return None
        return self.retry.next_delay(
            len(attempts),
            now - epoch(attempts[0]["started_at"]),
            error,
            repeatable=self.effect != "write",
            retry_after=retry_after,
            seed=self.run_id + self.path,
        )

    def lost(self, before: Attempts, now: float) -> Outcome:
        """The outcome of an attempt whose worker was not heard from again."""
        failure = StepError(
            WORKER_LOST,
            f"The worker stopped during this {self.kind} step.",
            type="connection",
            retryable=True,
            outcome_unknown=self.is_write,
        )
        outcome = self.failed(before, failure, now, now)
        if cost := self.cost_due(before):
            outcome.attempts[-1]["cost"] = cost
        return outcome

    def _attempt(self, before: Attempts, started: float, ended: float) -> AttemptRecord:
        ahead = self.skipped or 0
        return {
            "attempt": len(before) + 1,
            "started_at": timestamp(started + ahead),
            "ended_at": timestamp(ended + ahead),
            "error": None,
        }


def _for_attempts(occasion: Occasion | None) -> Occasion | None:
    """The occasion for a step's attempts: the same time, and uuids that its other fields don't have."""
    return occasion and replace(occasion, seed=digest(occasion.seed))
