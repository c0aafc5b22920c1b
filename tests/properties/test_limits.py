import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from catchflow.engine.reporting.ledger import MAX_LOG_LINES
from catchflow.engine.steps.loop import MAX_ITEMS
from catchflow.language.compiler.flows import MAX_STEPS
from catchflow.language.models.flows import MAX_CONCURRENCY
from catchflow.language.schemas import MAX_SUBMISSION_BYTES
from catchflow.language.values import MAX_DEPTH
from tests.properties.limits import CASES, cap


@pytest.mark.parametrize("name", CASES)
def test_each_limit_holds_under_a_cap_on_memory_and_time(name):
    command = [sys.executable, "-m", "tests.properties.limits", name]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert (CASES[name][1] or "") in result.stdout


async def test_the_limits_of_a_run_hold_on_a_worker_under_those_caps(flows, service):
    def loop(items, step, lanes=1):
        return f"steps: [{{for_each: '{{{{ {items} }}}}', concurrency: {lanes}, steps: [{{{step}}}]}}]"

    async def ended(flow, input=None, **options):
        return await flows.client.wait(await flows.start(flow, input, **options))

    flows.write("steps", "steps:\n" + "- set: 1\n" * MAX_STEPS)
    flows.write("items", loop(f"range({MAX_ITEMS}) + [0]", "set: 1"))
    flows.write("lanes", loop("range(1000)", "http: {url: $URL/x}, timeout: 2m", MAX_CONCURRENCY))
    flows.write("lines", loop(f"range({MAX_LOG_LINES + 5})", "log: x"))
    flows.write("value", "steps: [{id: a, set: \"{{ 'x' * 10**7 }}\"}, {set: [" + "'{{ a }}', " * 11 + "]}]")
    worker = flows.worker()
    cap(worker.pid, seconds=120)
    assert len((await ended("steps"))["steps"]) == MAX_STEPS
    assert (await ended("lanes"))["output"][
        "successful"
    ] == 1000 and service.most_in_flight <= MAX_CONCURRENCY
    assert (await ended("lines"))["log_lines_dropped"] == 5
    assert "items at most" in (await ended("items"))["error"]["message"]
    assert (await ended("value"))["error"]["code"] == "too_large"
    deep = json.loads("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1))
    for input, options in ((deep, {}), ({}, {"submission": {"id": "x" * MAX_SUBMISSION_BYTES}})):
        # Straight to Temporal, since our own client may refuse them first.
        run = await flows.client.cluster.temporal.start_workflow(
            "steps", args=[input, options], id=uuid.uuid4().hex, task_queue=flows.task_queue
        )
        assert (await flows.client.wait(run.id))["error"]["code"] == "invalid_input"
    assert worker.poll() is None
