"""The example examples/existing-temporal, through the installed command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.flows import unique
from tests.support.foreign import plain_client
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[3] / "examples/existing-temporal"


async def test_a_teams_worker_is_called_and_watched(flows, service):
    shutil.copytree(EXAMPLE, flows.folder, dirs_exist_ok=True)
    flows.env["CATCHFLOW_SECRET_SLACK_URL"] = f"{service.url}/slack"
    assert "1 passed" in flows.command("test").stderr
    with subprocess.Popen([sys.executable, "shipping.py"], cwd=flows.folder, env=os.environ) as theirs:
        try:
            shipped = flows.command("run", "fulfil.yaml", "-i", '{"id": "7", "country": "DE"}', "--json")
            assert shipped.json["output"] == {"cents": 490, "tracking": "TRACK-7"}
            temporal, order = await plain_client(), {"id": "8", "country": "AQ"}
            failed = await temporal.start_workflow("ShipOrder", order, id=unique(), task_queue="shipping")
            flows.worker()
            (message,) = await until(lambda: service.calls("/slack"), 180)
        finally:
            theirs.kill()
    for words in (
        "ShipOrder failed at book_courier: NoCourier",
        "No courier serves AQ",
        "resume hand-written",
    ):
        assert words in str(message.json)
    await until(lambda: flows.client.incidents(task_queue=flows.task_queue))
    (incident,) = flows.command("incidents", "--json").json
    assert [incident[key] for key in ("flow", "step", "code", "count")] == [
        "ShipOrder",
        "book_courier",
        "NoCourier",
        1,
    ]
    assert incident["id"] in flows.command("show", failed.id).stdout
    refused = flows.command("resume", failed.id)
    assert refused.returncode == 2 and "doesn't resume hand-written workflows" in refused.stderr
    assert flows.command("dismiss", failed.id, "--comment", "Sent by post").returncode == 0
    assert flows.command("incidents", "--json").json == []
