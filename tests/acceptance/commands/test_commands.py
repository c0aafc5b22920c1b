import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import psutil
import yaml

from tests.support.service import Reply
from tests.support.waiting import until


def servers(flows):
    home = flows.env["CATCHFLOW_HOME"]
    return [
        p for p in psutil.process_iter(["cmdline"]) if any(home in part for part in p.info["cmdline"] or ())
    ]


def test_a_newcomers_first_commands_work_on_the_embedded_server(embedded):
    assert embedded.command("init").returncode == 0
    assert embedded.command("init").returncode == 2
    assert "no mistakes" in embedded.command("validate", ".").stdout
    validator = jsonschema_rs.validator_for(json.loads(embedded.command("schema").stdout))
    assert validator.is_valid(yaml.safe_load((embedded.folder / "hello.yaml").read_text()))
    done = embedded.command("run", "hello.yaml")
    assert (done.returncode, done.stdout) == (0, "Hello, world!\n")
    (embedded.folder / "input.json").write_bytes(b'\xef\xbb\xbf{"name": "nobody"}\r\n')
    failed = embedded.command("run", "hello.yaml", "--input", "@input.json", "--json")
    assert failed.returncode == 1 and f"catchflow resume {failed.json['id']}" in failed.stderr
    assert not servers(embedded)
    assert embedded.command("show", failed.json["id"], "--json").json == failed.json
    assert embedded.command("start", "hello", "--wait").stdout == "Hello, world!\n"
    assert "See --project" in embedded.command("start", "goodbye", "--wait").stderr
    assert (
        embedded.command("resume", failed.json["id"], "--dry-run", "--json").json["id"] == failed.json["id"]
    )
    assert "(did you mean 'resume'?)" in embedded.command("resmue").stderr


def test_bad_files_and_usage_exit_with_2_and_bad_input_with_1(flows):
    flows.write("broken", "steps:\n  - htp: {url: x}")
    flows.write("main", "inputs: {n: {type: integer}}\nsteps: [{set: 1}]")
    broken = flows.command("run", "broken.yaml")
    assert (broken.returncode, broken.stderr) == (
        2,
        "broken.yaml:3: unknown key 'htp' (did you mean 'http'?)\n",
    )
    usage = [
        ("validate", "."),
        ("run", "nope.yaml"),
        ("run", "main.yaml", "--input", "{oops"),
        ("show", "no-such-run"),
    ]
    assert [flows.command(*args).returncode for args in usage] == [2] * 4
    assert flows.command("run", "main.yaml", "--input", '{"n": "1"}').returncode == 1


def test_progress_shows_each_attempt(flows, service):
    service.on("/x", 503, 503, 200)
    flows.write("main", "steps: [{id: get, http: {url: $URL/x}, retry: {delays: [400ms, 700ms]}}]")
    shown = flows.command("run", "main.yaml").stderr
    assert shown.index("retry 2/3 in 400ms") < shown.index("retry 3/3 in 700ms") < shown.index("attempt 3")


def test_simultaneous_commands_share_one_server_but_not_their_secrets(embedded, service):
    embedded.write(
        "main", "steps: [{wait: 1s}, {http: {method: POST, url: '$URL/{{ input.n }}/{{ secrets.N }}'}}]"
    )

    def run(n):
        return embedded.command(
            "run", "main.yaml", "-i", json.dumps({"n": n}), CATCHFLOW_SECRET_N=f"s{n}"
        ).returncode

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, range(3))) == [0, 0, 0]
    assert sorted(request.path for request in service.requests) == ["/0/s0", "/1/s1", "/2/s2"]
    assert not servers(embedded)


async def test_a_killed_command_leaves_no_server_and_a_worker_finishes_its_run(embedded, service):
    embedded.write(
        "main", "steps: [{http: {method: POST, url: $URL/first}}, {wait: 4s}, {http: {url: $URL/last}}]"
    )
    command = embedded.spawn("run", "main.yaml")
    await until(lambda: "waiting" in command.log.read_text())
    command.kill()
    await until(lambda: not servers(embedded))
    embedded.spawn("worker", ".")
    await until(lambda: service.calls("/last"))
    assert len(service.calls("/first")) == 1


async def test_run_does_not_wait_for_an_unreachable_notifier_and_a_worker_delivers_later(embedded, service):
    service.on("/alerts", Reply(drop=True))
    embedded.alert_to_service()
    embedded.write("main", "steps: [{fail: x}]")
    result = embedded.command("run", "main.yaml")
    assert (
        result.returncode == 1 and "Delivery goes on when a worker runs: catchflow worker ." in result.stderr
    )
    service.on("/alerts", 200)
    tried = len(service.requests)
    embedded.spawn("worker", ".")
    await until(lambda: len(service.requests) > tried, timeout=120)
    assert len({request.key for request in service.requests}) == 1


async def test_ctrl_c_cancels_the_run_and_cleans_up(flows, service):
    flows.write("main", "steps: [{wait: 1h}]\nfinally: [{http: {url: $URL/finally}}]")
    command = flows.spawn("run", "main.yaml")
    await until(lambda: "waiting 1h" in command.log.read_text())
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 1 and "was cancelled" in command.log.read_text() and service.calls("/finally")


async def test_a_deployment_is_driven_by_our_commands_and_by_temporals(flows, service):
    flows.write("main", "steps: [{http: {method: POST, url: $URL/x}}, {set: '{{ input.n + 1 }}'}]")
    flows.write("nap", "steps: [{wait: 1h}]")
    flows.write("broken", "steps: [")
    flows.worker()
    once = ("start", "main", "--id", flows.task_queue, "-i", '{"n": 1}', "--wait", "--json")
    first, second = flows.command(*once), flows.command(*once)
    assert first.json["output"] == second.json["output"] == 2 and len(service.requests) == 1
    napping = flows.command("start", "nap").stdout.strip()
    assert flows.command("cancel", napping).returncode == 0
    assert (await flows.client.wait(napping))["status"] == "cancelled"
    execute = [
        "workflow",
        "execute",
        "--type",
        "main",
        "-t",
        flows.task_queue,
        "-i",
        '{"n": 41}',
        "-o",
        "json",
    ]
    assert json.loads(subprocess.check_output([shutil.which("temporal"), *execute]))["result"] == 42
