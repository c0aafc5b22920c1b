"""The runs that are recorded. A new feature of the engine, or a new kind of workflow, gets a scene here."""

import asyncio
import threading

from catchflow.client.operations import guardrails
from catchflow.client.recovery import dead_letters
from catchflow.engine.journal import Outcome
from catchflow.engine.start import Start
from catchflow.history import late_reports
from catchflow.language.errors import invalid_input
from tests.support.service import Reply
from tests.support.waiting import until

SETTINGS = """
on_failure: {notify: [{http: {url: $URL/alerts}}]}
defaults: {timeout: 20s}
credits: {limit: 1000, period: ever}
connections: {shop: {url: $URL, circuit: {failures: 2, reset_after: 1h}, rate_limit: 100/s}}
"""
POST = "http: {method: POST, url: $URL/write}"
UNDONE = f"{POST}, compensate: [{{http: {{method: DELETE, url: $URL/write}}}}]"
ITEM = "{http: {method: POST, url: '$URL/items/{{ item }}'}, retry: {delays: 1ms}}"
FLOWS = {
    "basics": f"""
        inputs: {{n: {{type: integer, default: 2}}}}
        timeout: 1h
        messages: {{not_found: "Nothing at {{{{ error.step }}}}"}}
        steps:
          - {{id: a, http: {{url: $URL/a}}}}
          - {{id: b, http: {{url: "$URL/b?a={{{{ a.status }}}}"}}}}
          - {{id: c, http: {{url: $URL/c}}}}
          - {{id: twice, set: "{{{{ input.n * 2 }}}}"}}
          - {{if: "{{{{ twice > 3 }}}}", then: [{{log: large}}], else: [{{fail: small}}]}}
          - validate: {{value: "{{{{ twice }}}}", schema: {{type: integer}}}}
          - wait: 10ms
          - {{http: {{url: $URL/slow}}}}
          - {{http: {{url: $URL/flaky}}, retry: {{delays: [5ms, 9ms], jitter: true}}}}
          - {{http: {{url: $URL/missing}}, on_error: {{when: {{status: 404}}, steps: [{{{POST}}}], goto: last}}}}
          - fail: skipped
          - {{id: last, http: {{url: $URL/missing}}, on_error: {{fallback: 1}}}}
          - parallel: {{left: [{{{POST}}}], right: [{{wait: 5ms}}, {{http: {{url: $URL/a}}}}]}}
        finally: [{{{POST}}}]
        """,
    "large": "steps: [{id: a, http: {url: $URL/large}}, {http: {method: POST, url: $URL/write, json: '{{ a.body }}'}}]\n"
    "output: '{{ a.body.text * 4 }}'",
    "small-loop": f"steps: [{{for_each: [1, 2, bad], concurrency: 2, on_item_error: continue, steps: [{ITEM}]}}]",
    "batches": f'steps: [{{for_each: \'{{{{ range(12) + ["bad", "flaky"] }}}}\', concurrency: 3, on_item_error: continue, steps: [{ITEM}]}}]',
    "long-loop": "steps: [{for_each: '{{ range(4002) }}', concurrency: 2, output: null, steps: [{if: '{{ item % 1000 == 0 }}', "
    f"then: [{{{POST}}}]}}]}}]\noutput: null",
    "letters": f"steps: [{{for_each: [1, bad, bad, bad], on_item_error: dead_letter, steps: [{ITEM}]}}]",
    "budget": f"error_budget: {{max_errors: 1}}\nsteps: [{{for_each: [bad, bad, 1], on_item_error: continue, steps: [{ITEM}]}}]",
    "undone": f"steps: [{{{UNDONE}}}, {{for_each: '{{{{ range(11) }}}}', steps: [{{{UNDONE}}}]}}, {{flow: mended}}]\n"
    f"finally: [{{{POST}}}]",
    "mended": f"on_failure: handler\nsteps: [{{{POST}}}, {{http: {{method: POST, url: $URL/mended}}}}]",
    "handler": f"roles: [on_error]\nsteps: [{{{POST}}}]",
    "child": f"steps: [{{{POST}}}]",
    "subflows": "steps: [{flow: child}, {flow: {name: child, wait: false}}]",
    "approval": f"steps: [{{approval: Go on, timeout: 1h}}, {{{POST}}}]",
    "expired": "steps: [{approval: Go on, timeout: 10ms}]",
    "waiting": f"concurrency: {{limit: 5}}\nsteps: [{{{UNDONE}}}, {{id: nap, wait: 1000d}}]\nfinally: [{{{POST}}}]",
    "timed-out": "timeout: 200ms\npause_after: 1\nsteps: [{wait: 1h}]",
    "chain": f"""
        steps:
          - {{{UNDONE}}}
          - {{log: between}}
          - {{http: {{method: POST, url: $URL/slow}}}}
          - {{http: {{method: POST, url: $URL/chained}}, retry: {{delays: 1ms}}}}
          - {{{POST}}}
          - {{http: {{url: $URL/a}}}}
          - {{http: {{method: POST, url: "$URL/{{{{ input.last }}}}"}}, timeout: 2m}}
        """,
    "in-doubt": "steps: [{http: {method: POST, url: $URL/dropped}}]",
    "guarded": "steps: [{http: {connection: shop, url: guarded}, cost: 1, retry: none, on_error: {cached: 1h}}]",
    "one-at-a-time": "concurrency: {limit: 1}\nsteps: [{http: {url: $URL/gate}, timeout: 2m}]",
    "grouped": "on_failure: {after: 2, group: 3s, on_recovery: true}\nsteps: [{if: '{{ input.fails }}', then: [{fail: x}]}]",
    "slow-alert": "on_failure: {notify: [{http: {url: $URL/slow}}]}\nsteps: [{fail: x}]",
    "retried-alert": "on_failure: {notify: [{http: {url: $URL/busy}}]}\nsteps: [{fail: x}]",
    "undelivered": "on_failure: {notify: [{http: {url: $URL/missing}, retry: none}]}\nsteps: [{fail: x}]",
}


class Scenes:
    def __init__(self, flows):
        self._flows, self._client, self._service = flows, flows.client, flows.service
        self._temporal, self._gate = flows.client.cluster.temporal, threading.Event()
        flows.write("catchflow", SETTINGS)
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

    async def _steps(self):
        await self._run("basics", "completed_with_errors", submission={"id": "42"})
        await self._run("basics", "failed", {"n": "text"})
        for flow in ("large", "long-loop", "subflows"):
            await self._run(flow, "completed")
        for flow in ("small-loop", "batches"):
            await self._run(flow, "completed_with_errors")
        for flow in ("budget", "expired", "timed-out", "in-doubt", "unknown"):
            await self._run(flow, "failed")
        for flow in ("slow-alert", "retried-alert", "undelivered"):
            await self._run(flow, "failed")
        arguments = [{}, {}, Start(dry_run=True)]
        await self._temporal.start_workflow(
            "child", args=arguments, id="dry-run", task_queue=self._flows.task_queue
        )
        await self._ended("dry-run", "completed")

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
