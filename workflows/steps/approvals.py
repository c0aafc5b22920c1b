"""The approvals that a run waits for, and the decisions that people send."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from catchflow.engine.record.building import alert
from catchflow.engine.reporting.needs import ApprovalAnswer, ApprovalNeed
from catchflow.engine.start import Decision, Start
from catchflow.engine.steps.approval import TEXT_BYTES
from catchflow.language.durations import timestamp
from catchflow.language.events import MAX_EVENT_BYTES
from catchflow.language.values import Json, Object, ReadOnlyObject, bounded, size, spoken_size, text
from catchflow.temporal.protocol import NO_APPROVAL
from catchflow.workflows.dispatch.context import RunContext
from catchflow.workflows.steps.waiting import Waiting

_REMEMBERED = 1000


class Approvals:
    """A run's open approvals, and what became of the recent ones."""

    def __init__(self, record: Callable[[], ReadOnlyObject], waiting: Waiting) -> None:
        self._record, self._waiting = record, waiting
        # By path: those that are awaited, with their decision once it has come, and what became of earlier ones.
        self._awaited: dict[str, Decision | None] = {}
        self._past: dict[str, str] = {}

    @property
    def has_asked(self) -> bool:
        return bool(self._awaited or self._past)

    async def wait_for(
        self, context: RunContext, need: ApprovalNeed, is_withdrawn: Callable[[], bool]
    ) -> ApprovalAnswer:
        path = need.path
        self._awaited[path] = None
        # Of an item's step, a list of runs has room only for the id.
        with self._waiting.on(context, f"approval {path.rpartition('/')[2]}"):
            await self._tell_approvers(context, need)
            seconds = None if need.expires is None else need.expires - workflow.time()
            if seconds is None or seconds > 0:
                with suppress(TimeoutError):
                    await workflow.wait_condition(
                        lambda: bool(self._awaited[path]) or is_withdrawn(),
                        timeout=seconds,
                        timeout_summary=f"{path}: wait for a decision",
                    )
        if not (decision := self._awaited.pop(path)):
            self._remember(path, "is no longer awaited")
        return ApprovalAnswer(decision=decision)

    async def _tell_approvers(self, context: RunContext, need: ApprovalNeed) -> None:
        expires_at = timestamp(need.expires) if need.expires else None
        request = {"step": need.path, "message": need.message, "expires_at": expires_at}
        start = Start(role="on_error", source=context.plan.flow.source)
        for run_id, key in need.notices.items():
            body = alert(self._record(), event="approval", approval=request)
            # In a new history, they have been told before.
            with suppress(WorkflowAlreadyStartedError):
                await context.start_run(key, run_id, body, start, f"{need.path}: tell the approvers")

    def awaited_path(self, decision: Json) -> str:
        """The approval that a decision is for. Raises ApplicationError if there is none."""
        if (
            not isinstance(decision, dict)
            or not isinstance(decision.get("by"), str)
            or not decision["by"].strip()
        ):
            raise ApplicationError('A decision is {"by": "who", "comment": "why"}; the comment is optional.')
        if size(decision.get("values")) > MAX_EVENT_BYTES:
            raise ApplicationError(f"A decision's values are {spoken_size(MAX_EVENT_BYTES)} at most.")
        step = decision.get("step")
        undecided = [path for path, made in self._awaited.items() if not made and step in (None, path)]
        if len(undecided) > 1:
            raise ApplicationError(
                f"Several approvals are waiting. Name the step: {', '.join(undecided[:20])}."
            )
        if undecided:
            return undecided[0]
        past = [f"{path} {what}." for path, what in self._past.items() if step in (None, path)]
        raise ApplicationError(f"The approval {past[-1]}" if past else NO_APPROVAL)

    def decide(self, approved: bool, decision: Json) -> Object:
        """Record a decision. Raises ApplicationError if no such approval is waiting."""
        path = self.awaited_path(decision)
        by, comment = (bounded(text(decision.get(name)), TEXT_BYTES) or None for name in ("by", "comment"))
        self._awaited[path] = Decision(
            approved=approved, by=str(by), comment=comment, values=decision.get("values")
        )
        self._remember(path, f"has been {'approved' if approved else 'rejected'} already, by {by}")
        return {"step": path, "approved": approved, "by": by, "comment": comment}

    def _remember(self, path: str, what: str) -> None:
        self._past[path] = what
        if len(self._past) > _REMEMBERED:
            del self._past[next(iter(self._past))]
