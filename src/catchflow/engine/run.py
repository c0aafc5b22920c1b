"""A run from its first step to its end: the steps, then compensation and `finally`, then the verdict."""

import asyncio
from dataclasses import replace
from functools import partial

from catchflow.engine import costs, interpreter, occasions
from catchflow.engine.events import inbox
from catchflow.engine.failure import compensation, loose_ends
from catchflow.engine.failure.budget import allowed_errors, over_budget
from catchflow.engine.failure.locating import ErrorSite, located
from catchflow.engine.failure.rules import Return
from catchflow.engine.frame import Frame, Lane
from catchflow.engine.host import Host
from catchflow.engine.journal import State, entries_of
from catchflow.engine.record import building as records
from catchflow.engine.recovery import letters
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.reporting.reports import End, EndStatus, FailedStep, Order
from catchflow.engine.reporting.summary import CleanupError
from catchflow.engine.start import Replay
from catchflow.engine.state import RunState
from catchflow.engine.steps import loop, slots
from catchflow.engine.stop import Stopped
from catchflow.language.durations import spoken
from catchflow.language.errors import Error, StepError, internal_error
from catchflow.language.expressions import render
from catchflow.language.masking.credentials import (
    ALL_SECRET,
    IN_SCOPE,
    found_in,
    known_to,
    mask_error,
    within,
)
from catchflow.language.values import Json

MAX_LOST_SEGMENTS = 6
_FULL_HISTORY_BYTES = 36_000_000


def _unaccounted(steps: str) -> StepError:
    return StepError(
        "worker_lost",
        f"The activity of {steps} was ended by hand in Temporal, which has thrown its progress away.",
        type="connection",
        outcome_unknown=True,
        suggestion="Any of its writes may have gone through. Check the other systems before you resume.",
    )


class Run:
    """One run in a worker's memory. Each segment calls `go_on`, until the run has its `end`."""

    def __init__(self, state: RunState, input: Json) -> None:
        setup = state.setup
        self.state, self._input, self._replay = state, input, setup.replay
        self.scope = {"input": input, "run": setup.run, "submission": setup.submission} | setup.scope
        self.scope[IN_SCOPE] = known_to(setup.scope) | found_in([input, setup.submission])
        self._frame = Frame(
            state, interpreter.block, self.scope, state.journal, (), state.stop, Lane(), setup.salt
        )
        self.end: End | None = None
        self._task: asyncio.Task[None] | None = None
        if not state.ledger.summary.input:
            state.ledger.summary.input = records.shown(input, self._frame.credentials)

    def go_on(self, host: Host, order: Order) -> None:
        """Take the workflow's news, and run for as long as the host admits the steps."""
        state = self.state
        state.enter(host)
        state.exchange.deliver(order.answers)
        # A step that kills its workers would do so for ever in segments, where reads' attempts aren't counted.
        state.is_per_step |= order.lost >= 2
        if order.unaccounted:
            state.totals.unaccounted = order.unaccounted
            self.halt(_unaccounted(order.unaccounted))
        if order.is_cancelled:
            state.halt(None)
        if order.lost >= MAX_LOST_SEGMENTS:
            message = (
                f"{order.lost} workers in a row stopped while they had this run, which may be the cause."
            )
            self._give_up(StepError("worker_lost", message, type="resource"))
        else:
            self._task = self._task or state.strands.start(self._play())

    def check_room(self, history_bytes: int) -> None:
        """Stop while there is room to clean up. Temporal terminates a workflow whose history passes 50 MiB."""
        if history_bytes > _FULL_HISTORY_BYTES:
            message = "The run's results have all but filled its history in Temporal."
            suggestion = "Set CATCHFLOW_STORE, so that results are kept there, then resume the run."
            self.halt(StepError("too_large", message, type="resource", suggestion=suggestion))

    def raise_if_broken(self) -> None:
        """Raise the exception, if a bug has ended the run's task."""
        if self._task and self._task.done():
            self._task.result()

    def close(self) -> None:
        """Let go of its values now. A run is a cycle of references, which Python would free much later."""
        if self._task:
            self._task.cancel()
        self._input = self._replay = self.end = None
        self.scope.clear()
        self.state.journal.clear()
        self.state.changes.clear()
        del self.state.host

    def halt(self, failure: StepError) -> None:
        """Stop the run from outside its steps, naming the one that it had got to."""
        state = self.state
        if not state.totals.is_stopped and state.totals.steps_done is None:
            rows = list(state.ledger.summary.rows.values())
            row = next((row for row in reversed(rows) if row.is_open), rows[-1] if rows else None)
            state.halt(
                located(
                    failure.error,
                    self._frame,
                    ErrorSite(row.id, row.name, row.path, row.input) if row else None,
                )
            )

    def _give_up(self, failure: StepError) -> None:
        """End the run without running anything, since that may be what its workers die of."""
        self.halt(failure)
        totals = self.state.totals
        totals.error, totals.steps_done = totals.error or self._located(failure), False
        self.end = self._conclude(None)

    async def _play(self) -> None:
        totals, output = self.state.totals, None
        try:
            output = await self._steps()
        except Stopped:
            pass
        except Exception as failure:  # A bug of ours must end the run, and alert, like any failure.
            self.state.halt(self._located(failure))
        if totals.steps_done is None:
            totals.steps_done = not totals.is_stopped
        if totals.has_turn and not (self._replay and self._replay.job):
            await self._clean_up()
        self.end = self._conclude(output)

    def _located(self, failure: Exception) -> Error:
        return located(
            (failure if isinstance(failure, StepError) else internal_error(failure)).error, self._frame, None
        )

    async def _steps(self) -> Json:
        state, frame, flow = self.state, self._frame, self.state.flow
        if state.setup.refusal:
            raise StepError.of(state.setup.refusal)
        limit = min(filter(None, (flow.timeout, state.setup.timeout)), default=None)
        alarm = None
        if limit:
            deadline = state.totals.deadline = state.totals.deadline or state.now() + limit
            alarm = state.strands.set_alarm(deadline, "run timeout", partial(self._time_out, limit))
        try:
            await inbox.open(frame)
            await slots.await_earlier_replays(frame)
            await slots.acquire(frame)
            state.totals.has_turn = True
            if self._replay and self._replay.job:
                return await self._replay_items(self._replay)
            state.on_handled = partial(self._check_budget, None)
            output, written = await frame.block(flow.steps), flow.output
        except Return as ended:
            output, written = ended.output, []
        finally:
            state.on_handled = lambda _: None
            if alarm:
                alarm.ring = None
        if state.totals.steps_done is None:
            self._check_budget(state.totals.ran, None)
        frame.stop.check()
        with occasions.passing(frame, "(output)"):
            return state.sized(render(written[0], frame.scope) if written else output, "The run's output")

    async def _replay_items(self, replay: Replay) -> Json:
        assert replay.job
        values = loop.Values(len(replay.values), replay.values.__iter__, replay.values.__getitem__)
        node, job = self.state.flow.by_key[replay.job.key], replay.job
        self._frame.credentials.update(known_to(job.scope))
        frame = replace(self._frame, prefix=job.path.removesuffix(node.id))
        return await interpreter.step(node, frame, lambda visit: loop.run_items(visit, job, values))

    def _time_out(self, limit: float) -> None:
        if not self.state.totals.is_stopped and self.state.totals.steps_done is None:
            self.state.ledger.count("timeouts")
            message = f"The run did not finish within {spoken(limit)}."
            self.halt(StepError("run_timeout", message, type="timeout", retryable=True))

    def _check_budget(self, total: int | None, last: Error | None) -> None:
        totals, allowed = self.state.totals, allowed_errors(self.state.flow.error_budget, total)
        if allowed is not None and totals.handled > allowed:
            what = (
                f"{totals.handled} of {totals.ran} steps and items failed, which is over the flow's budget."
            )
            self.halt(StepError.of(over_budget(what, last)))

    async def _clean_up(self) -> None:
        """Compensation and `finally`. Nothing stops them, and their errors don't replace the run's."""
        state, totals = self.state, self.state.totals
        error = None if totals.steps_done else totals.error
        scope = self.scope | {"error": error, "run": state.setup.run | {"status": self._status(error)}}
        frame = replace(self._frame, stop=state.stop.apart(), scope=scope)
        try:
            if not totals.steps_done:
                await compensation.undo(frame)
            await replace(frame, prefix="finally/").block(state.flow.finally_)
        except Exception as failure:  # As in `_play`.
            if totals.steps_done:
                totals.error = self._located(failure)
            else:
                state.ledger.note(CleanupError(error=mask_error(self._located(failure), frame.credentials)))

    def _status(self, error: Error | None) -> EndStatus:
        totals = self.state.totals
        if error:
            return "failed"
        if not totals.steps_done:
            return "cancelled"
        return "completed_with_errors" if totals.troubled else "completed"

    def _conclude(self, output: Json) -> End:
        state, known = self.state, self._frame.credentials
        if state.plan.has_costs:
            state.totals.cost = costs.of_journal(state.journal)
        error = state.totals.error and self._final_error(state.totals.error)
        end = End(status=self._status(error), at=state.now(), execution=state.execution, error=error)
        if end.status.startswith("completed"):
            is_secret = ALL_SECRET in known or any(
                node.secret and self.scope.get(node.id) is output for node in state.flow.nodes()
            )
            end.output, end.shown = Parcel.of(output), records.shown(output, known, is_secret)
            if known and state.setup.role == "subflow":
                end.credentials = within(output, known, but=found_in(output))
        if state.setup.role == "subflow":
            end.loose_end = loose_ends.of_run(state)
        if known:
            records.mask_again(state.ledger, self._input, known)
        if self._replay or state.setup.role == "on_error":
            setup = state.setup
            own = State(
                run=setup.run, salt=setup.salt, journal=state.journal, plan=state.plan, input=self._input
            )
            end.settlement, end.undelivered = letters.after_end(
                setup, own, error, end.status == "cancelled", end.at
            )
        return end

    def _final_error(self, error: Error) -> Error:
        """The error that the run ends with.

        Whatever ended it, it says whether a write is in doubt, and its step has a row in Temporal's UI.
        """
        state = self.state
        error = mask_error(error, self._frame.credentials)
        unknown = any(entry.is_in_doubt and not entry.handled for _, entry in entries_of(state.journal))
        if state.ledger.is_hiding_failures and error["path"]:
            failed = FailedStep(kind="step", path=error["path"], code=error["code"], message=error["message"])
            state.ledger.failed.append(failed)
        return {**error, "outcome_unknown": error["outcome_unknown"] or unknown}
