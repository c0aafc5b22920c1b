import asyncio
import base64
from contextlib import closing

import pytest

from catchflow.client.dead_letters import keep_message
from catchflow.language.errors import invalid_input
from catchflow.temporal.encryption import KEYS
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
