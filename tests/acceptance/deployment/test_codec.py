import asyncio
import base64
import subprocess

from catchflow.hosting.embedded import shared_server
from catchflow.storage.encryption import KEYS
from tests.support.server import bearer, spawned

OPERATOR, READER = "o" * 20, "r" * 20
PLAIN = {"payloads": [{"metadata": {"encoding": base64.b64encode(b"json/plain").decode()}, "data": "NDI="}]}


async def test_temporals_cli_and_ui_read_encrypted_runs_through_the_codec_and_only_with_a_token(
    embedded, service
):
    flows = embedded
    flows.env |= {
        KEYS: f"a:{'A' * 43}=",
        "CATCHFLOW_OPERATOR_TOKENS": OPERATOR,
        "CATCHFLOW_READ_TOKENS": READER,
    }
    service.on("/large", "Maria-Lopez " * 10_000)
    # The schedule's arguments are encrypted too.
    flows.write(
        "main",
        "triggers: [{cron: 0 0 1 1 *}]\nsteps: [{id: a, http: {url: $URL/large}}, {set: '{{ a.body }}'}]",
    )
    async with shared_server(flows.folder.parent / "home") as server, spawned(flows) as http:
        run = (await http.post("/api/flows/main/runs?wait=true&timeout=100", headers=bearer(OPERATOR))).json()

        async def result(*options):
            command = [
                "temporal",
                "workflow",
                "result",
                "--address",
                server.address,
                "-w",
                run["id"],
                *options,
            ]
            return (await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)).stdout

        codec = ("--codec-endpoint", str(http.base_url.join("/codec")))
        assert "Maria-Lopez" not in await result()
        assert "Maria-Lopez" in await result(*codec, "--codec-auth", f"Bearer {READER}")

        assert (await http.post("/codec/encode", json=PLAIN, headers=bearer(READER))).status_code == 403
        sealed = (await http.post("/codec/encode", json=PLAIN, headers=bearer(OPERATOR))).json()
        assert sealed != PLAIN and (await http.post("/codec/decode", json=sealed)).status_code == 401
        assert (await http.post("/codec/decode", content=b"\xff[", headers=bearer(READER))).status_code == 400

        # As a browser does it: from Temporal's UI, with the console's cookie.
        await http.post("/login", data={"token": READER})
        asking = {"Origin": server.ui, "Access-Control-Request-Method": "POST"}
        asked = await http.options(
            "/codec/decode", headers=asking | {"Access-Control-Request-Headers": "x-namespace"}
        )
        assert asked.status_code == 200 and asked.headers["access-control-allow-credentials"] == "true"
        opened = await http.post("/codec/decode", json=sealed, headers={"Origin": server.ui})
        assert opened.json() == PLAIN and opened.headers["access-control-allow-origin"] == server.ui
        foreign = await http.post("/codec/decode", json=sealed, headers={"Origin": "https://other.example"})
        assert foreign.status_code == 403
