import json
import shutil
from pathlib import Path

import aio_pika

from tests.support.server import publish, said, spawned
from tests.support.waiting import until


async def test_a_submission_from_the_queue_halts_alerts_and_is_resumed(embedded, rabbit, service):
    shutil.copytree(
        Path(__file__).parents[3] / "examples/document-intake", embedded.folder, dirs_exist_ok=True
    )
    async with await aio_pika.connect(rabbit.url) as connection:
        await (await connection.channel()).declare_queue("documents.halted", durable=True)
    service.on("/documents", {"id": "doc-1"})
    service.on("/extract", 503, 503, 503, {"total": 120})
    urls = {"BROKER": rabbit.url, "ARCHIVE": service.url, "EXTRACTOR": service.url}
    async with spawned(
        embedded, **{f"CATCHFLOW_SECRET_{name}_URL": url for name, url in urls.items()}
    ) as http:
        await said(http.process, "waiting for messages")
        document = {"title": "Invoice 1041", "text": "Total: 120 EUR"}
        await publish(rabbit, "documents", ("m1", {"input": document, "submission": {"id": "1041"}}))

        async def has_state(state):
            return (await http.get("/api/submissions/1041")).json().get("state") == state

        (message,) = await rabbit.messages("documents.halted", 1)
        alert = json.loads(message.body)
        assert alert["submission"] == {"id": "1041", "state": "halted"}
        assert (alert["flow_run"]["error"]["step"], alert["flow_run"]["error"]["status"]) == (
            "extracted",
            503,
        )
        await until(lambda: has_state("halted"))

        resumed = embedded.command("resume", alert["flow_run"]["id"], "--json")
        assert resumed.json["output"] == {"document": "doc-1", "fields": {"total": 120}}
        assert [request.json for request in service.calls("/documents")] == [document]
        await until(lambda: has_state("completed"))
        http.process.terminate()
        assert http.process.wait(120) == 0
