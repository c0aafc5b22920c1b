"""The workflow that holds one piece of shared state. It starts on first use and ends when it holds nothing."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import partial

from temporalio import workflow
from temporalio.common import RetryPolicy

from catchflow.language.values import Json, Object
from catchflow.temporal.protocol import KEEPER, RESTORE
from catchflow.temporal.shared_state import APPLY, IDENTITY, RESTORES, SUMMARY
from catchflow.workflows.shared_state import KINDS

# Short histories are quick to replay on another worker.
_EVENTS_PER_RUN = 1000
_REMEMBERED_ANSWERS = 2000
_IDLE_SECONDS = 3600
_RESTORE_TIMEOUT = timedelta(minutes=5)
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=10))


@workflow.defn(name=KEEPER, sandboxed=False)
class SharedStateWorkflow:
    """Applies operations to one `StateKind` in order, and publishes its summary in the memo."""

    @workflow.init
    def __init__(self, given: Object) -> None:
        self._identity = {name: given[name] for name in IDENTITY}
        self._published: Object | None = None
        self._take(given)

    def _take(self, given: Object) -> None:
        self._state = KINDS[self._identity["kind"]].model_validate(given.get("state", {}))
        # By request id, so that a request that is retried is applied once.
        self._answers: Object = given.get("answers", {})
        self._restores: str | None = given.get(RESTORES)

    def handover(self) -> Object:
        """The argument of a workflow that goes on from where this one is."""
        if self._restores:
            return self._identity | {RESTORES: self._restores}
        return self._identity | {"state": self._state.model_dump(), "answers": self._answers}

    @workflow.update(name=APPLY)
    async def apply(self, requests: list[Object]) -> list[Json]:
        if self._restores:
            await workflow.wait_condition(lambda: not self._restores)
        answers = [self._answer(request) for request in requests]
        self._publish()
        return answers

    def _answer(self, request: Object) -> Json:
        if request["id"] in self._answers:
            return self._answers[request["id"]]
        answer = getattr(self._state, request["operation"])(workflow.time(), **request["arguments"])
        # Taking and freeing a slot can safely be repeated, and must give today's answer.
        if request["id"] and request["operation"] not in ("acquire", "release"):
            self._answers[request["id"]] = answer
            if len(self._answers) > _REMEMBERED_ANSWERS:
                del self._answers[next(iter(self._answers))]
        return answer

    def _publish(self) -> None:
        if (summary := self._state.summary()) != self._published:
            self._published = summary
            workflow.upsert_memo({SUMMARY: summary})

    @workflow.run
    async def run(self, given: Object) -> None:
        if self._restores:
            self._take(
                await workflow.execute_local_activity(
                    RESTORE, self._restores, start_to_close_timeout=_RESTORE_TIMEOUT, retry_policy=_RETRY
                )
            )
            self._publish()
            await workflow.wait_condition(workflow.all_handlers_finished)
        state, info = self._state, workflow.info()

        def is_long() -> bool:
            return info.get_current_history_length() > _EVENTS_PER_RUN or info.is_continue_as_new_suggested()

        def has_news(due: float | None) -> bool:
            return state.due() != due or is_long()

        while not is_long():
            due = state.due()
            if due is not None and due <= workflow.time():
                # A cancel of this workflow must not reach a digest that it is starting.
                await asyncio.shield(state.work(workflow.time()))
                continue
            seconds = _IDLE_SECONDS if due is None else max(due - workflow.time(), 0.001)
            with suppress(TimeoutError):
                await workflow.wait_condition(partial(has_news, due), timeout=seconds)
                continue
            if state.is_blank(workflow.time()):
                return
        workflow.continue_as_new(self.handover(), memo=self._identity | {SUMMARY: state.summary()})
