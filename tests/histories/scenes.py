"""The runs that are recorded. A new feature of the engine, or a new kind of workflow, gets a scene here."""

import asyncio
import threading
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from catchflow import Project
from catchflow.client.deployment import Deployment
from catchflow.client.operations import guardrails, held_webhooks, sign_outs
from catchflow.client.recovery import dead_letters
from catchflow.client.silence.lookout import looking_out
from catchflow.engine.journal import Outcome
from catchflow.history import late_reports
from catchflow.language.errors import invalid_input
from catchflow.temporal.shared_state import shared_state_id
from catchflow.temporal.variables import HOLDER
from tests.histories.archive import WATCHED_QUEUE
from tests.histories.project import FLOWS, SETTINGS, STEPS
from tests.support import foreign_worker as theirs
from tests.support.events import awaiting
from tests.support.models import completion
from tests.support.retention import expire, kept_ids
from tests.support.service import Reply
from tests.support.waiting import until


class Scenes:
    def __init__(self, flows, closed_port):
        self._flows, self._client, self._service = flows, flows.client, flows.service
        self._temporal, self._gate = flows.client.cluster.temporal, threading.Event()
        # The ids of the runs that only the store has.
        self.expired = []
        flows.env["CATCHFLOW_PUBLIC_URL"] = flows.service.url
        flows.write("catchflow", SETTINGS.replace("$CLOSED", f"127.0.0.1:{closed_port}"))
        flows.write("steps.py", STEPS)
        for name, text in FLOWS.items():
            flows.write(name, text)
        for path, replies in {
            "/slow": [Reply(delay=0.6)],
            "/flaky": [503, 503, 200],
            "/busy": [503, 200],
            "/missing": [404],
            "/large": [{"text": "x" * 80_000}],
            "/items/bad": [422],
            "/items/flaky": [Reply(503, headers={"Retry-After": "1"}), 200],
            "/chained": [503, 200],
            "/stalled": [Reply(delay=100)],
            "/mended": [422, 200],
            "/dropped": [Reply(drop=True)],
            "/guarded": [200, 503],
            "/restarted": [503, 200],
            "/down": [503],
            "/courier": [Reply(503, delay=0.5)],
            "/v1/chat/completions": [completion("Hi.")],
            "/gate": [Reply(gate=self._gate)],
        }.items():
            flows.service.on(path, *replies)

    async def play(self):
        for scene in (
            self._steps,
            self._chains,
            self._recovery,
            self._people,
            self._shared_state,
            self._cut_off,
            self._repairs,
            self._queued_replays,
            self._events,
            self._variables,
            self._silence,
            self._handwritten,
            self._kept,
            self._new_history,
        ):
            await scene()

    async def _ended(self, run_id, status):
        record = await self._client.wait(run_id, handlers=60)
        assert record["status"] == status, record
        return record

    async def _run(self, flow, status, input=None, **options):
        return await self._ended(await self._flows.start(flow, input, **options), status)

    async def _paused(self, flow):
        """A run, once it is at its second step or waits for a person."""

        async def has_paused():
            record = await self._client.record(run)
            return record["status"] == "waiting" or len(record["steps"]) == 2

        run = await self._flows.start(flow)
        await until(has_paused)
        return run

    async def _until(self, run_id, what):
        """The run's id, once its record has that."""

        async def has_it():
            return (await self._client.record(run_id)).get(what)

        await until(has_it)
        return run_id

    async def _steps(self):
        await self._run("basics", "completed_with_errors", submission={"id": "42"})
        await self._run("basics", "failed", {"n": "text"})
        for flow in ("large", "long-loop", "subflows", "kinds"):
            await self._run(flow, "completed")
        for flow in ("small-loop", "batches", "control", "unreachable"):
            await self._run(flow, "completed_with_errors")
        for flow in ("budget", "expired", "timed-out", "in-doubt", "unknown"):
            await self._run(flow, "failed")
        for flow in ("slow-alert", "retried-alert", "undelivered"):
            await self._run(flow, "failed")
        await self._run("child", "completed", dry_run=True)

    async def _new_history(self):
        """The limit on a history's length decides a command, so the run has to reach the real one."""
        run = await self._run("moved", "completed")
        first = (await self._flows.history(run["id"])).events[0]
        assert first.workflow_execution_started_event_attributes.continued_execution_run_id

    async def _chains(self):
        await self._run("chain", "completed", {"last": "write"})
        await self._run("chain", "failed", {"last": "missing"})
        cancelled, terminated = [await self._flows.start("chain", {"last": "stalled"}) for _ in range(2)]
        await until(lambda: len(self._service.calls("/stalled")) == 2)
        await self._temporal.get_workflow_handle(terminated).terminate()
        await self._client.cancel(cancelled)
        await self._ended(cancelled, "cancelled")

    async def _recovery(self):
        resumed = await self._client.resume((await self._run("undone", "failed"))["id"])
        assert resumed["status"] == "completed", resumed
        run = await self._run("letters", "completed_with_errors")
        first, second, third = await until(lambda: self._client.dead_letters(run=run["id"]))
        await self._client.replay(first["id"], item=2)
        await self._client.replay(second["id"])
        await self._client.discard(third["id"])
        await dead_letters.keep_message(
            self._client.cluster,
            flow="child",
            task_queue=self._flows.task_queue,
            source=None,
            message_id="1",
            body="{",
            error=invalid_input("The message is not JSON.").error,
        )

    async def _people(self):
        approved, rejected, signalled, _ = [await self._paused("approval") for _ in range(4)]
        await self._client.approve(approved, by="ops")
        await self._client.reject(rejected, by="ops", comment="No")
        await self._temporal.get_workflow_handle(signalled).signal("approve", {"by": "ops"})
        for run, status in ((approved, "completed"), (rejected, "failed"), (signalled, "completed")):
            await self._ended(run, status)

    async def _shared_state(self):
        for status in ("completed", *["completed_with_errors"] * 3):
            await self._run("guarded", status)
        runs = [await self._flows.start("one-at-a-time") for _ in range(2)]

        async def one_is_queued():
            return any([(await self._client.record(run))["log"] for run in runs])

        await until(one_is_queued)
        self._gate.set()
        for run in runs:
            await self._ended(run, "completed")
        await asyncio.gather(*(self._run("grouped", "failed", {"fails": True}) for _ in range(4)))
        await until(lambda: any(alert.get("event") == "digest" for alert in self._flows.alerts))
        await self._run("grouped", "completed", {"fails": False})
        # Enough for a keeper to continue as new.
        for _ in range(220):
            await guardrails.top_up(self._client.cluster, self._flows.task_queue, 1)

    async def _cut_off(self):
        cancelled, terminated, _ = [await self._paused("waiting") for _ in range(3)]
        await self._client.cancel(cancelled)
        await self._ended(cancelled, "cancelled")
        await self._temporal.get_workflow_handle(terminated).terminate()
        await until(lambda: any(alert["flow_run"]["id"] == terminated for alert in self._flows.alerts), 120)
        await late_reports.keep(self._temporal, self._flows.task_queue, terminated, "ticket", Outcome())

    async def _repairs(self):
        await self._run("checked", "completed")
        for correction in ({"input": {"path": "a"}}, {"skip": "read"}, {"outputs": {"read": {"body": 1}}}):
            failed = await self._run("corrected", "failed")
            resumed = await self._client.resume(failed["id"], by="ops", comment="Mended", **correction)
            assert resumed["status"] != "failed", resumed
        for flow in ("retrying", "retrying-group", "retrying-per-step"):
            hurried, _ = [await self._until(await self._flows.start(flow), "retrying") for _ in range(2)]
            await self._client.retry_now(hurried, by="ops")
            await self._ended(hurried, "failed")

    async def _queued_replays(self):
        run = await self._run("letters", "completed_with_errors")
        first, second, _ = await until(lambda: self._client.dead_letters(run=run["id"]))
        self._service.on("/items/gate", Reply(gate=(gate := threading.Event())))
        query = "WorkflowType = 'letters' AND ExecutionStatus = 'Running'"

        async def is_queued():
            return (await self._temporal.count_workflows(query)).count == 2

        async with asyncio.TaskGroup() as replays:
            replays.create_task(self._client.replay(first["id"], item="gate"))
            await until(lambda: self._service.calls("/items/gate"))
            replays.create_task(self._client.replay(second["id"], item=3))
            await until(is_queued)
            gate.set()

    async def _events(self):
        done, halted, waiting = [
            await self._until(await self._flows.start("events"), "events") for _ in range(3)
        ]
        await self._temporal.get_workflow_handle(done).signal("more", 1)
        await self._client.send(done, "done", {"total": 1}, id="1")
        await self._ended(done, "completed_with_errors")
        await self._client.send(halted, "done", {})
        await self._ended(halted, "failed")
        await self._client.send(halted, "more", 2)
        await self._client.resume(halted, skip="check")
        await self._client.send(waiting, "more", 3)
        await awaiting(self._flows, form := await self._flows.start("form"), what="approvals")
        await self._client.approve(form, by="ops", values={"total": 2})
        await self._ended(form, "completed")

    async def _variables(self):
        queue = self._flows.task_queue
        await self._run("variables", "completed")
        await self._temporal.get_workflow_handle(shared_state_id(queue, *HOLDER)).terminate()
        for name in ("kept", "deleted"):
            await self._client.set_variable(name, {"n": 1}, by="ops", task_queue=queue)
        await self._client.delete_variable("deleted", task_queue=queue)

    async def _silence(self):
        async with looking_out(
            Deployment(self._client, Project.load(self._flows.folder), self._flows.task_queue)
        ):
            await until(lambda: any(alert.get("event") == "overdue" for alert in self._flows.alerts))
        await self._run("silent", "completed")

    async def _handwritten(self):
        # Its identity must not be Catchflow's.
        plain, url = await Client.connect(self._client.cluster.address), self._service.url
        async with Worker(
            plain,
            task_queue=WATCHED_QUEUE,
            workflows=[theirs.Echo, theirs.Ship, theirs.Hold, theirs.Buggy],
            activities=[theirs.call],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            await self._run("calls", "completed_with_errors")
            cancelled, _ = [await self._flows.start("holds") for _ in range(2)]
            await until(lambda: len(self._service.calls("/held/begun")) == 2)
            await self._client.cancel(cancelled)
            await self._ended(cancelled, "cancelled")
            for id, workflow, args, timeout in (
                ("ship-failed", "Ship", [f"{url}/missing"], None),
                ("ship-timed-out", "Hold", [url], timedelta(seconds=1)),
                ("ship-stuck", "Buggy", [{}], None),
                ("ship-mended", "Ship", [f"{url}/courier", 0], None),
            ):
                await plain.start_workflow(
                    workflow, args=args, id=id, task_queue=WATCHED_QUEUE, execution_timeout=timeout
                )
                await until(lambda id=id: any(alert["flow_run"]["id"] == id for alert in self._flows.alerts))
            self._service.on("/courier", 200)

            async def has_gone_on():
                listed = await self._client.runs(task_queue=self._flows.task_queue, code="stuck")
                return [run["id"] for run in listed["runs"]] == ["ship-stuck"]

            await until(has_gone_on)
        await self._client.dismiss(
            "ship-timed-out", comment="Sent by post", task_queue=self._flows.task_queue
        )

    async def _kept(self):
        queue = self._flows.task_queue
        runs = [(await self._run("abandoned", "failed", {"code": code}))["id"] for code in ("a", "b", "c")]

        async def are_kept():
            return set(runs) <= await kept_ids(self._temporal, queue)

        await until(are_kept, 300)
        await self._client.dismiss(runs[0], comment="A duplicate", by="ops", task_queue=queue)
        await expire(self._temporal, runs[1])
        self.expired.append(runs[1])

    async def without_workers(self):
        queue = self._flows.task_queue
        await self._flows.start("child")
        delivery = held_webhooks.Delivery(flow="child", id="1", secret_name="HOOK", headers={}, body={"n": 1})
        await held_webhooks.hold(self._temporal, queue, "child-1", delivery, "paused")
        await sign_outs.sign_out(self._temporal, queue, "a session", 3600)
