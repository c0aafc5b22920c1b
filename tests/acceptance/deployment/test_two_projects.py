import asyncio
import base64
from contextlib import closing
from functools import partial

import pytest

from catchflow.client.operations.guardrails import circuits
from catchflow.client.recovery.dead_letters import keep_message
from catchflow.language.errors import invalid_input
from catchflow.storage.encryption import KEYS
from tests.support.flows import Flows
from tests.support.server import spawned
from tests.support.waiting import until

FLOW = """
    steps:
      - {for_each: [1], on_item_error: dead_letter, steps: [{http: {url: $URL/%s/item}}]}
      - {id: last, http: {url: $URL/%s/last}}
"""


@pytest.fixture
def other(tmp_path, client, service):
    with closing(Flows(tmp_path / "other", client, service)) as other:
        yield other


async def test_bulk_commands_leave_the_other_project_of_a_namespace_alone(flows, other, service):
    """Both have a flow of one name. Each has a deployed run, and one from `catchflow run`."""
    ids = {}
    for project, name in ((flows, "ours"), (other, "theirs")):
        project.write("twin", FLOW % (name, name))
        service.on(f"/{name}/*", 404)
        async with project.served():
            deployed = await project.client.wait(await project.start("twin"))
        ids[project] = {deployed["id"], project.command("run", "twin.yaml", "--json").json["id"]}

    def letters(project):
        return {letter["run"] for letter in project.command("dlq", "list", "--json").json}

    await until(lambda: len(letters(other)) >= 2 and len(letters(flows)) >= 2)
    assert flows.command("dlq", "discard", "--all", "--yes", "--json").json == {"discarded": 2}
    assert letters(other) == ids[other]

    def resumable():
        found = flows.command("resume", "--flow-name", "twin", "--dry-run", "--json").json
        return len(found) >= 2 and {record["id"] for record in found}

    async with flows.served():
        assert await until(lambda: asyncio.to_thread(resumable)) == ids[flows]


async def test_the_api_and_the_console_list_only_their_own_projects_dead_letters(flows):
    flows.write("main", "steps: [{set: 1}]")
    for queue, flow in ((f"{flows.task_queue}-other", "their-flow"), (flows.task_queue, "our-flow")):
        where = {"flow": flow, "task_queue": queue, "source": None, "message_id": "1"}
        await keep_message(flows.client.cluster, **where, body="{", error=invalid_input("Not JSON.").error)
        await until(lambda flow=flow: flows.client.dead_letters(flow=flow))
    async with spawned(flows) as http:
        for path in ("/api/dead-letters", "/dead-letters"):
            listed = (await http.get(path)).text
            assert "our-flow" in listed and "their-flow" not in listed


async def test_a_project_with_keys_of_its_own_disturbs_no_other(flows, other, service):
    service.on("/*", 503)
    other.env[KEYS] = f"own:{base64.b64encode(bytes(32)).decode()}"
    flow = """
        steps:
          - for_each: [1]
            on_item_error: dead_letter
            steps: [{http: {url: $URL/x}, retry: none, circuit: {name: shop, failures: 1}}]
        """
    for project in (flows, other):
        project.write("main", flow)
    async with flows.served():
        assert other.command("run", "main.yaml", "--json").json["output"]["errors"] == {"server_error": 1}
        assert (await flows.client.wait(await flows.start()))["output"]["errors"] == {"server_error": 1}
    for project in (flows, other):
        await until(lambda project=project: len(project.command("dlq", "list", "--json").json) == 1)
        assert [project.command(name).returncode for name in ("circuits", "runs", "stats")] == [0, 0, 0]


async def test_the_console_shows_only_its_projects_runs_and_other_lists_do_if_asked(flows, other, service):
    """Each project has a deployed run that waits, and one from `catchflow run` that opens a circuit."""
    service.on("/*", 503)
    ids = {}
    for project, name in ((flows, "ours"), (other, "theirs")):
        project.write("asking", "steps: [{approval: {message: Go}}]")
        circuit = f"circuit: {{name: {name}-shop, failures: 1}}"
        project.write(
            "calling", f"steps: [{{id: {name}_call, http: {{url: $URL/x}}, retry: none, {circuit}}}]"
        )
        async with project.served():
            ids[project] = {await project.start("asking")}
            await until(partial(are_listed, project, 1, status="waiting"))
        ids[project].add(project.command("run", "calling.yaml", "--json").json["id"])
        await until(partial(are_listed, project, 1, status="failed"))
        await until(partial(circuits, project.client.cluster, project.task_queue))

    def listed(*options):
        return {run["id"] for run in flows.command("runs", "--limit", 0, "--json", *options).json}

    assert listed("--task-queue", flows.task_queue) == ids[flows]
    assert listed() >= ids[flows] | ids[other]
    figures = flows.command("stats", "--task-queue", flows.task_queue, "--json").json
    assert [row["step"] for row in figures["steps"]] == ["ours_call"]
    async with spawned(flows) as http:
        page = (await http.get("/api/runs", params={"task_queue": other.task_queue})).json()
        assert {run["id"] for run in page["runs"]} == ids[other]
        runs = (await http.get("/runs")).text
        assert {id for id in ids[flows] | ids[other] if id in runs} == ids[flows]

        async def whole_dashboard():
            text = (await http.get("/")).text
            return "ours_call" in text and "Couldn't check" not in text and text

        dashboard = await until(whole_dashboard)
    assert "ours-shop" in dashboard and "<b>1 run waiting" in dashboard and "theirs" not in dashboard


async def are_listed(project, count, **filters):
    return len((await project.client.runs(task_queue=project.task_queue, **filters))["runs"]) == count
