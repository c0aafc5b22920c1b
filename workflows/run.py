"""The workflow of every run. Its type is the flow's name."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from catchflow.language.credentials import found_in, known_to, within
from catchflow.language.dry import dry
from catchflow.language.durations import spoken, timestamp
from catchflow.language.errors import Error, StepError, internal_error
from catchflow.language.expressions import render
from catchflow.language.journal import Progress, State
from catchflow.language.plan import FlowPlan, stored_plan
from catchflow.language.schemas import checked_input, checked_submission
from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import Json, Object, bounded, size, text
from catchflow.temporal import protocol
from catchflow.temporal.payloads import raw
from catchflow.temporal.protocol import Facts, Start
from catchflow.workflows import loops, slots
from catchflow.workflows.controls import new_execution
from catchflow.workflows.ending import Ending
from catchflow.workflows.execution import shielded
from catchflow.workflows.frame import Frame
from catchflow.workflows.hosting import Hosting
from catchflow.workflows.ledger import Ledger
from catchflow.workflows.opening import opening
from catchflow.workflows.records import blank_record, masked_record

_MAX_RECORD_VALUE_BYTES = 256_000
_MAX_COUNTS = 50
_LOCAL_TIMEOUT = timedelta(minutes=1)


@workflow.defn(dynamic=True, sandboxed=False)
class Run(Hosting):
    def __init__(self) -> None:
        info = workflow.info()
        self.start = Start()
        self._status = "running"
        self._input: Json = None
        self._output: Json = None
        self.error: Error | None = None
        self._started = info.workflow_start_time.timestamp()
        self._ended: float | None = None
        self._has_turn = self._steps_done = self._is_unread = False
        self._stop, self._ledger = Stop(), Ledger()
        self._frame = Frame({}, {}, self._ledger, self._stop, salt=f"{info.workflow_id}/{info.run_id}")
        # Until the plan is loaded, so that a run has a record from its first moment.
        blank = FlowPlan(name=info.workflow_type).alone()
        nothing = Facts(has_store=False, has_search_attributes=False, url=None)
        self.execution = new_execution(info.workflow_id, blank, nothing)

    @workflow.run
    async def run(self, args: Sequence[RawValue]) -> Json:
        return await shielded(self._run(args), self._stop)

    async def _run(self, args: Sequence[RawValue]) -> Json:
        info = workflow.info()
        await self._steps(args)
        await self._clean_up()
        self._conclude()
        await Ending(
            self.execution, self.start, self._ledger, self._status, self.record, self.state, info.run_id
        ).see_to()
        await self._keep()
        return await self._close()

    async def _steps(self, args: Sequence[RawValue]) -> None:
        try:
            await self._begin(args)
            timer = asyncio.create_task(self._time_out())
            try:
                self._output = await self._body()
            finally:
                timer.cancel()
            self._steps_done = not self._stop.is_set
        except Stopped:
            pass
        except Exception as failure:  # Raised here, it would leave the workflow retrying its task for ever.
            self._stop.trigger(self._located(failure, None))
        self.error = self._stop.error

    def _located(self, failure: Exception, row: Object | None) -> Error:
        error = (failure if isinstance(failure, StepError) else internal_error(failure)).error
        return self.execution.interpreter.located(error, self._frame, row)

    async def _begin(self, args: Sequence[RawValue]) -> None:
        """Load the plan before all else, so that even unreadable arguments reach the on-error flow."""
        info, opened = workflow.info(), await opening(args)
        self.start, facts, self._is_unread = opened.start, opened.facts, opened.is_unread
        facts.root = facts.root if self.start.role == "subflow" else info.workflow_id
        plan = stored_plan(opened.plan)
        self.execution = new_execution(info.workflow_id, dry(plan) if self.start.dry_run else plan, facts)
        if self.execution.plan.flow.dry_run or self.start.role == "test":
            # Keeps the run out of statistics.
            self._ledger.counts["dry_run"] = 1
        self.execution.record = self.record
        self.execution.spend(size(opened.plan))
        self._input = opened.input
        self._ledger.credentials |= known_to(self.start.scope) | found_in(self._input)
        self._restore(self.start.progress)
        self.execution.submission = self._frame.scope["submission"] = checked_submission(opened.options)
        if self.execution.submission:
            self.execution.index(protocol.SUBMISSION.value_set(text(self.execution.submission["id"])))
        if opened.failure:
            raise opened.failure
        self._frame.scope["input"] = self._input = checked_input(self._input, self.execution.plan.flow.inputs)
        self._frame.scope |= self.start.scope

    def _restore(self, progress: Progress | None) -> None:
        frame, info = self._frame, workflow.info()
        frame.salt = progress.salt if progress else self.start.salt or frame.salt
        frame.journal = progress.journal if progress else {}
        frame.scope["run"] = (progress and progress.run) or {
            "id": info.workflow_id,
            "flow": info.workflow_type,
            "started_at": timestamp(self._started),
            "url": self.execution.facts.url_of(info.workflow_id),
            "status": "running",
        }

    async def _body(self) -> Json:
        flow, frame, interpreter = self.execution.plan.flow, self._frame, self.execution.interpreter
        if (replay := self.start.replay) and replay.job:
            row = self._ledger.begin(flow.by_key[replay.job.key], replay.job.path, workflow.time())
            output = await loops.run_items(self.execution, replay.job, replay.values, frame, row)
            row.update(status="failed" if row.get("error") else "completed", ended=workflow.time())
            return output
        await slots.acquire(self.execution, frame)
        self._has_turn = True
        budget, ledger = flow.error_budget or {}, self._ledger

        def over_budget(last: Error | None) -> None:
            what = (
                f"{ledger.handled} of {ledger.ran} steps and items failed, which is over the flow's budget."
            )
            self._halt(StepError.of(loops.over_budget(what, last)))

        ledger.max_errors, ledger.on_over_budget = budget.get("max_errors"), over_budget
        output = await interpreter.block(flow.steps, frame)
        ledger.max_errors = None
        if budget.get("max_rate") is not None and ledger.handled > budget["max_rate"] * ledger.ran + 1e-9:
            over_budget(None)
        frame.stop.check()
        return interpreter.sized(
            render(flow.output[0], frame.scope) if flow.output else output, "The run's output"
        )

    async def _time_out(self) -> None:
        limits = [limit for limit in (self.execution.plan.flow.timeout, self.start.timeout) if limit]
        if limits:
            await self.execution.pause(min(limits), Stop(), "run timeout", is_wait=False)
            message = f"The run did not finish within {spoken(min(limits))}."
            self._ledger.counts["timeouts"] += 1
            self._halt(StepError("run_timeout", message, type="timeout", retryable=True))

    def _halt(self, failure: StepError) -> None:
        """Stop the run from outside its steps, naming the one that it had got to."""
        rows = self._ledger.rows
        row = next(
            (row for row in reversed(rows) if row["status"] in ("running", "waiting")),
            rows[-1] if rows else None,
        )
        self._stop.trigger(self._located(failure, row))

    async def _clean_up(self) -> None:
        """Compensation and `finally`. Nothing stops them, and their errors don't replace the run's."""
        self._status = self._outcome()
        self._ledger.max_errors = None
        frame = replace(self._frame, stop=Stop(), scope=self._frame.scope | {"error": self.error})
        frame.scope["run"] = frame.scope.get("run", {}) | {"status": self._status}
        self._status, interpreter = "running", self.execution.interpreter
        # Without valid input, or without its turn, the run has begun nothing that needs cleaning up.
        if not self._has_turn:
            return
        try:
            if not self._steps_done:
                await interpreter.undo(frame)
            await interpreter.block(interpreter.flow.finally_, replace(frame, prefix="finally/"))
        except Exception as failure:  # As in `_steps`.
            error = self._located(failure, None)
            if self._steps_done:
                self.error = error
            else:
                self._ledger.cleanup_errors.append(error)

    def _outcome(self) -> str:
        if self.error:
            return "failed"
        if not self._steps_done:
            return "cancelled"
        return "completed_with_errors" if self._ledger.has_errors else "completed"

    def _conclude(self) -> None:
        self._status, self._ended = self._outcome(), self.execution.now()
        if not self._status.startswith("completed"):
            self._output = None
        updates = [protocol.STATUS.value_set(self._status)]
        passed_over = (row["error"] for row in self._ledger.rows if row.get("error"))
        if error := self.error or next(passed_over, None):
            updates.append(protocol.ERROR_CODE.value_set(error["code"]))
            updates += [protocol.FAILED_STEP.value_set(error["step"])] if error["step"] else []
        self.execution.index(*updates)
        if self._ledger.counts:
            # Lists of workflows carry memos, so statistics need not read each run's history.
            workflow.upsert_memo({protocol.COUNTS: dict(self._ledger.counts.most_common(_MAX_COUNTS))})

    async def _keep(self) -> None:
        """Leave the record, and the state of a run that may be resumed, where no worker is needed to read them.

        Whatever is too large for that is rebuilt by replaying the history.
        """
        kept = (
            {}
            if self._status == "completed"
            else {protocol.KEEP_STATE: self.known_state() or protocol.NOT_BEGUN}
        )
        for activity, value in (kept | {protocol.KEEP_RECORD: self.record()}).items():
            serialized = raw(value)
            if self.execution.facts.has_store or len(serialized.payload.data) <= self.execution.max_bytes:
                await self.execution.make_room(len(serialized.payload.data))
                await workflow.execute_local_activity(
                    activity, serialized, result_type=RawValue, start_to_close_timeout=_LOCAL_TIMEOUT
                )

    async def _close(self) -> Json:
        # A caller has a log and counts of its own, but a dry run shows in one place all that it didn't send.
        own = ("counts",) if self.execution.plan.flow.dry_run else ("log", "counts")
        tally = {name: value for name, value in self._ledger.tally().items() if name not in own}
        if clock := self.execution.clock:
            tally |= {"waits": clock.waits, "skipped": clock.skipped}
        if error := self.error:
            where = f"{error['path']}: " if error["path"] else ""
            tally["cleanup_errors"] = self._ledger.cleanup_errors[:10]
            raise ApplicationError(
                where + error["message"], error, tally, type=error["code"], non_retryable=True
            )
        if self._status == "cancelled":
            raise CancelledError
        is_awaited = self.start.role == "subflow"
        if is_awaited and (held := within(self._output, self._ledger.credentials)):
            tally["credentials"] = held
        return await self.execution.argument(
            {"output": self._output, "tally": tally} if is_awaited else self._output
        )

    @property
    def scope(self) -> Object:
        return self._frame.scope

    @property
    def has_begun(self) -> bool:
        return "run" in self._frame.scope

    def known_state(self) -> State | None:
        """None if only the run's arguments can say what a resume must go on from."""
        return self.state() if self.has_begun and not self._is_unread else None

    def state(self) -> State:
        return State.model_construct(
            run=self._frame.scope.get("run", {}),
            salt=self._frame.salt,
            journal=self._frame.journal,
            plan=self.execution.plan,
            input=self._input,
            submission=self.execution.submission,
            steps_done=self._steps_done,
        )

    @workflow.query(name=protocol.RECORD)
    def record(self) -> Object:
        flow = self.execution.plan.flow
        input, output = (bounded(value, _MAX_RECORD_VALUE_BYTES) for value in (self._input, self._output))
        record = blank_record(self.execution.run_id, flow.name, self._started) | {
            "status": "waiting" if self.execution.approvals else self._status,
            "log_level": flow.log_level,
            "dry_run": flow.dry_run,
            "approvals": [{"step": path, "message": text} for path, text in self.execution.questions.items()],
            **({"waits": self.execution.clock.waits} if self.execution.clock else {}),
            "scope": self.execution.facts.scope,
            "input": input,
            "output": output,
            "error": self.error,
            "submission": self.execution.submission,
            "owner": flow.owner,
            "source": flow.source,
            "role": self.start.role,
            "parent": self.start.parent,
            "resumed_from": self.start.resumed_from,
            "ended_at": self._ended and timestamp(self._ended),
            "url": self.execution.facts.url_of(self.execution.run_id),
            "cut": ["input"] * (self._is_unread or input is not self._input)
            + ["output"] * (output is not self._output),
            **self._ledger.account(),
        }
        return masked_record(record, self._ledger, self._input, self._output)
