import base64
import os

import pytest
from temporalio.client import Client

from catchflow.hosting.embedded import shared_server
from catchflow.language.errors import CatchflowError
from catchflow.storage.encryption import KEYS, Keyring
from catchflow.storage.kept_runs import COMPLETE
from tests.support.server import spawned
from tests.support.service import Reply
from tests.support.waiting import until

OLD, NEW = (f"{name}:{base64.b64encode(name.encode() * 32).decode()}" for name in "ab")
PRIVATE = "Maria-Lopez-1984"
FLOW = """
    inputs: {who: {type: string}}
    on_failure: {notify: [{http: {url: $URL/alerts}}]}
    steps:
      - {id: large, http: {url: $URL/large}, on_error: [{cached: 1h}]}
      - {id: letter, attachment: {name: a.txt, body: "Dear {{ input.who }}"}}
      - variable: {set: "seen/{{ input.who }}", value: "{{ input.who }}"}
      - id: each
        for_each: ["{{ input.who }}", other]
        on_item_error: dead_letter
        steps: [{http: {method: POST, url: "$URL/item/{{ item }}"}, retry: none}]
      - {id: send, http: {method: PUT, url: "$URL/send/{{ input.who }}", attachment: "{{ letter }}"},
         retry: {max_attempts: 2, delays: [10ms]}, circuit: {name: send, failures: 9}}
    output: "{{ large.body.text[:16] }}"
"""


def stored(flows):
    return [file.read_bytes() for file in (flows.folder.parent / "home/store").rglob("*") if file.is_file()]


async def test_nothing_private_is_in_the_clear_and_runs_outlive_a_change_of_key(embedded, service):

    flows = embedded
    flows.write("main", FLOW)
    service.on("/large", {"text": PRIVATE * 10_000}, 404)
    service.on(f"/item/{PRIVATE}", Reply(400, {"about": PRIVATE}), 200)
    service.on("/send/*", Reply(503, {"about": PRIVATE}), 503, 200)
    async with shared_server(flows.folder.parent / "home") as server:
        given = ("--input", f'{{"who": "{PRIVATE}"}}', "--json")
        failed = flows.command("run", "main.yaml", *given, **{KEYS: OLD}).json
        assert failed["error"]["body"] == {"status": 503} and PRIVATE in failed["error"]["message"]
        assert flows.alerts[0]["flow_run"]["input"] == {"who": PRIVATE}

        rotated = {KEYS: f"{NEW},{OLD}"}
        assert flows.command("resume", failed["id"], "--json", **rotated).json["output"] == PRIVATE
        assert service.calls("/send/*")[-1].body == f"Dear {PRIVATE}".encode()
        await until(lambda: flows.command("dlq", "list", "--json", **rotated).json)
        assert flows.command("dlq", "replay", "--all", "-y", "--json", **rotated).json["replayed"] == 1
        from_cache = flows.command("run", "main.yaml", *given, **rotated).json
        assert from_cache["output"] == PRIVATE and len(service.calls("/large")) == 2

        (variable,) = flows.command("variables", "--json", **rotated).json
        assert (variable["name"], variable["value"]) == (f"seen/{PRIVATE}", PRIVATE)

        assert flows.command("show", from_cache["id"], **{KEYS: NEW}).returncode == 0
        for keys in (NEW, None):
            refused = flows.command("show", failed["id"], **{KEYS: keys})
            assert refused.returncode and "encrypted with the key 'a'" in refused.stderr

        bare, kept = await Client.connect(server.address), stored(flows)
        assert len(kept) >= 3
        types = set()
        async for run in bare.list_workflows():
            types.add(run.workflow_type)
            history = await bare.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
            kept += [run.raw_info.SerializeToString(), *(e.SerializeToString() for e in history.events)]
    assert {"main", "catchflow-on-error", "catchflow:dead-letters", "catchflow:keeper"} <= types
    assert [data for data in kept if PRIVATE.encode() in data] == []


async def test_a_run_from_before_encryption_can_be_resumed_under_it(embedded, service):
    flows = embedded
    service.on("/large", {"text": "x" * 100_000})
    service.on("/last", 400, 200)
    flows.write(
        "main",
        "steps: [{id: a, http: {url: $URL/large}}, {http: {url: $URL/last}}, {set: '{{ a.body.text | length }}'}]",
    )
    failed = flows.command("run", "main.yaml", "--json").json
    assert flows.command("resume", failed["id"], "--json", **{KEYS: NEW}).json["output"] == 100_000


async def test_files_uploads_and_datasets_are_encrypted_and_older_ones_stay_readable(embedded):
    flows = embedded
    flows.write(
        "main",
        """
        steps:
          - file: {write: "notes/{{ input.who }}.txt", body: "{{ input.text }}"}
          - dataset: {append: people, rows: [{text: "{{ input.text }}"}]}
          - {id: files, file: {list: notes}}
          - {id: people, dataset: {read: people}}
          - {id: old, file: {read: notes/old.txt}}
          - {id: upload, file: {read: "{{ input.upload }}"}}
        output: ["{{ files | map(attribute='size') | list }}", "{{ people.rows }}", "{{ old }}", "{{ upload }}"]
        """,
    )
    before = '{"who": "old", "text": "open", "upload": "notes/old.txt"}'
    assert flows.command("run", "main.yaml", "--input", before).returncode == 0
    async with spawned(flows, **{KEYS: NEW}) as http:
        upload = (await http.post("/api/uploads", files={"file": ("a.txt", PRIVATE.encode())})).json()
        given = {"input": {"who": "new", "text": PRIVATE, "upload": upload}}
        record = (await http.post("/api/flows/main/runs?wait=true&timeout=100", json=given)).json()
    assert record["output"] == [[len(PRIVATE), 4], [{"text": "open"}, {"text": PRIVATE}], "open", PRIVATE]
    # A worker also notes, in its own time, how far it has looked for halted runs.
    marks = list((flows.folder.parent / "home/store").rglob(f"{COMPLETE}/*"))
    assert len(stored(flows)) - len(marks) == 5
    assert not any(PRIVATE.encode() in data for data in stored(flows))


@pytest.mark.parametrize("keys", ["a:c2hvcnQ=", OLD.removeprefix("a:"), f"{OLD},{OLD}", "a:" + "é" * 44])
def test_a_bad_key_is_refused_without_being_shown(monkeypatch, keys):
    monkeypatch.setenv(KEYS, keys)
    with pytest.raises(CatchflowError, match="openssl rand -base64 32") as refusal:
        Keyring.configured()
    assert keys[-8:] not in str(refusal.value)


def test_data_that_was_changed_or_moved_does_not_open():
    keys = Keyring({b"a": os.urandom(32)})
    sealed = keys.seal(b"data", "here")
    assert keys.open(sealed, "here") == b"data" and sealed != keys.seal(b"data", "here")
    for data, place in (
        (sealed, "there"),
        (sealed[:-1] + bytes([sealed[-1] ^ 1]), "here"),
        (sealed[:30], "here"),
    ):
        with pytest.raises(CatchflowError, match="can't be decrypted"):
            keys.open(data, place)
