"""Answers a case's attempts in place of the real services."""

from collections.abc import Awaitable, Callable
from typing import Any

from catchflow.activities.connections.secrets import Secrets
from catchflow.activities.dispatch.attempt import Attempt
from catchflow.activities.kinds.http.cookies import cookies_in
from catchflow.activities.kinds.http.kind import Http
from catchflow.activities.kinds.http.links import links_in
from catchflow.activities.kinds.http.messages import Response
from catchflow.activities.kinds.http.response import body_fields, status_error
from catchflow.engine.mock_names import ITEM, mock_of, names_of
from catchflow.engine.start import Decision
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.kinds import ACTIONS
from catchflow.language.kinds.contract import StepKind
from catchflow.language.plan import Plan
from catchflow.language.values import Json, Object, nearest, to_json
from catchflow.testing.call_counts import CallCounts
from catchflow.testing.cases import Answer, Case
from catchflow.testing.variables import CaseVariables


class StandInSecrets(Secrets):
    """Gives a made-up value for every secret, so that a test needs none of the real ones."""

    def __getitem__(self, name: str) -> str:
        return f"secret-{name}"


class Mocks:
    """A case's mocks, and a record of the calls that the run made to them."""

    def __init__(self, case: Case, plan: Plan) -> None:
        self._answers, self._counts = case.mocks, CallCounts(plan)
        ids = {
            node.id
            for flow in plan.flows.values()
            for node in flow.nodes()
            if node.effect or node.kind in ("approval", "wait_for")
        }
        for key in (*case.mocks, *case.expect.calls):
            if (step := ITEM.sub("", key).rpartition("/")[2]) not in ids:
                raise CatchflowError(
                    f"no step that does I/O, or awaits an approval or an event, is named {step!r}{nearest(step, ids)}"
                )
        waits = {node.id for flow in plan.flows.values() for node in flow.nodes() if node.kind == "wait_for"}
        # The data of each `wait_for` step's event, as `Environment.mocked_events` has it.
        self.events = {
            key: _event(key, answers)
            for key, answers in case.mocks.items()
            if names_of(key)[-1].split("[")[0] in waits
        }
        self._handlers = {flow.name for flow in plan.flows.values() if "on_error" in flow.roles}
        self.variables = CaseVariables(case.variables)
        # The path and the fields of each attempt.
        self.calls: list[tuple[str, Object]] = []
        # By path, why a step fails the case even where the run goes on, as it does in clean-up.
        self.missing: dict[str, str] = {}

    @property
    def decisions(self) -> dict[str, Decision]:
        """The mocked approvals and rejections, by the mock's key."""
        return {
            key: Decision(
                approved=answer.decision != "reject",
                by=answer.by,
                comment=answer.comment,
                values=answer.values,
            )
            for key, (answer, *_) in self._answers.items()
            if answer.decision or answer.values is not None
        }

    def requests(self, key: str) -> list[Object]:
        """The fields of each attempt of the steps that `key` names."""
        return [fields for path, fields in self.calls if key in names_of(path)]

    def stand_in(self, attempt: Attempt) -> Callable[[Any, Attempt], Awaitable[Json]] | None:
        """Record an attempt, and return what performs it in place of the step. None if it really runs."""
        call = attempt.call
        self.calls.append((call.path, call.fields))
        self.variables.skipped = max(self.variables.skipped, call.skipped or 0)
        answers = mock_of(call.path, self._answers)
        answer = answers[min(self._counts.of(call, attempt.number), len(answers)) - 1] if answers else None
        if answer.real if answer else ACTIONS[call.kind].is_pure:
            return None
        if answer is None and call.flow in self._handlers:
            answer = Answer()
        if answer is None:
            message = f"The step {call.path} has no mock. Give it one under `mocks`, or `real` to run it."
            raise StepError("not_mocked", self.missing.setdefault(call.path, message), type="internal")
        return lambda step, attempt: _answer(answer, step, attempt)


def _event(key: str, answers: list[Answer]) -> list[Json]:
    answer, *more = answers
    if not more and answer.given("output"):
        return [answer.output]
    if not more and answer.error and answer.error.code == "timeout":
        return []
    raise CatchflowError(
        f"the mock of {key}, which waits for an event, is one `{{output: DATA}}` or `timeout`"
    )


async def _answer(answer: Answer, step: StepKind, attempt: Attempt) -> Json:
    attempt.doing = f"The mock of {attempt.call.path}"
    if error := answer.error:
        attempt.sent = error.code == "timeout"
        if error.code in ("timeout", "connection_failed"):
            raise attempt.unanswered(error.code, "timed out" if attempt.sent else "could not connect")
        raise StepError(error.code, error.message, type=error.type, retryable=error.retryable)
    if answer.given("output"):
        return answer.output
    attempt.sent = True
    headers = {"content-type": "application/json"} | {
        name.lower(): value for name, value in answer.headers.items()
    }
    if answer.status >= 400 and answer.status not in getattr(step, "accept", ()):
        raise await status_error(Response.whole(answer.status, headers, to_json(answer.body)), attempt)
    links = links_in(headers["link"], getattr(step, "url", "")) if "link" in headers else {}
    cookies = cookies_in([headers.get("set-cookie", "")])
    output = {
        "status": answer.status,
        "headers": headers,
        "links": links,
        "cookies": cookies,
        "body": answer.body,
    }
    if isinstance(step, Http) and step.as_ and isinstance(answer.body, str) and answer.status < 300:
        output |= body_fields(answer.body.encode(), Response.whole(answer.status, {}, b""), attempt, step.as_)
    return output
