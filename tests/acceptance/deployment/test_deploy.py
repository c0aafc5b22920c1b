"""No container engine or systemd runs here. The files pass validators, and their commands run as processes."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import yaml

from tests.support.server import said
from tests.support.status import log_entries, status_of
from tests.support.waiting import until

DEPLOY = Path(__file__).parents[3] / "deploy"
UNIT = DEPLOY / "systemd/catchflow-worker@.service"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
MANIFESTS = [
    DEPLOY / "kubernetes" / name
    for name in yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["resources"]
]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def passes(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    "command",
    [
        ("hadolint", "Dockerfile"),
        ("check-jsonschema", "--builtin-schema", "vendor.compose-spec", "compose.yaml"),
        ("kubernetes-validate", "--strict", *MANIFESTS),
        ("promtool", "check", "config", "prometheus/prometheus.yml"),
        ("promtool", "test", "rules", Path(__file__).with_name("alert_rules.yml")),
    ],
    ids=lambda command: f"{command[0]} {command[1]}",
)
def test_the_files_pass_their_validators(command):
    passes(*command, cwd=DEPLOY)


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "catchflow-worker@9464.service"
    unit.write_text(UNIT.read_text().replace("/opt/catchflow/bin", str(Path(sys.executable).parent)))
    assert unit.name not in passes("systemd-analyze", "verify", unit)


def test_prometheus_can_parse_every_query_of_the_dashboard(tmp_path):
    rules = [{"record": f"q{n}", "expr": q.replace("$__rate_interval", "1m")} for n, q in enumerate(QUERIES)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    passes("promtool", "check", "rules", tmp_path / "rules.yml")


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    script = shutil.copy(DEPLOY / "make-env.sh", tmp_path_factory.mktemp("compose"))
    passes(script)
    made = Path(script).with_name(".env").read_text()
    assert (
        subprocess.run(script, capture_output=True).returncode
        and Path(script).with_name(".env").read_text() == made
    )
    return dict(line.split("=", 1) for line in made.splitlines())


@pytest.fixture
def launch(flows, s3, tmp_path):
    """Start a container's command with its settings. Only addresses, paths and the namespace's name differ."""
    namespace = f"catchflow-{uuid.uuid4().hex[:8]}"
    passes(DEPLOY / "temporal/namespace.sh", env=os.environ | {"TEMPORAL_NAMESPACE": namespace})
    flows.env = dict.fromkeys(("CATCHFLOW_STORE", "CATCHFLOW_UI_URL"))
    flows.write("main", "steps: [{id: a, http: {url: $URL/large}}, {set: '{{ a.body | length }}'}]")
    asks = """{http: {method: POST, url: $URL/jobs, json: "{{ callback_url('done') }}"}}"""
    flows.write("scan", f"steps: [{asks}, {{wait_for: done}}]")
    flows.service.on("/large", "x" * 100_000)
    here = {
        "TEMPORAL_ADDRESS": os.environ["TEMPORAL_ADDRESS"],
        "TEMPORAL_NAMESPACE": namespace,
        "CATCHFLOW_HOME": str(tmp_path / "home"),
        "CATCHFLOW_SECRETS_DIR": str(tmp_path / "secrets"),
        "CATCHFLOW_HOST": "127.0.0.1",
        "CATCHFLOW_STATUS_HOST": "127.0.0.1",
        "CATCHFLOW_PORT": "0",
        "CATCHFLOW_STATUS_PORT": "0",
    }

    def launch(args, env):
        env = {name: here.get(name, value) for name, value in env.items()}
        env |= {"AWS_ENDPOINT_URL": s3, "AWS_ALLOW_HTTP": "true"}
        process = flows.spawn(*(flows.folder if arg.endswith("/flows") else arg for arg in args), **env)
        process.env = env
        return process

    return launch


def image_env():
    return dict(
        pair.split("=", 1)
        for pair in re.search(r"^ENV (.*)", DOCKERFILE, re.M)[1].split()
        if "PATH" not in pair
    )


async def serves_a_run(api, token, **headers):
    await said(api, "The console is at")
    url = re.search(r"The console is at (\S+),", api.log.read_text())[1]
    async with httpx.AsyncClient(timeout=120, trust_env=False, headers=headers) as http:
        start = f"{url}/api/flows/main/runs?wait=true&timeout=100"
        assert (await http.post(start)).status_code == 401
        run = (await http.post(start, headers={"Authorization": f"Bearer {token}"})).json()
    assert run["output"] == 100_000
    return run


async def takes_a_callback(api, service, token, public):
    """The request is the one that a proxy at the public address would pass on."""
    local = re.search(r"The console is at (\S+),", api.log.read_text())[1]
    operator = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(base_url=local, timeout=120, trust_env=False) as http:
        running = asyncio.create_task(
            http.post("/api/flows/scan/runs?wait=true&timeout=100", headers=operator)
        )
        url = (await until(lambda: service.calls("/jobs")))[0].json
        assert url.startswith(f"{public}/hooks/")
        proxied = {"Host": urlsplit(url).netloc, "X-Forwarded-Proto": "https", "X-Forwarded-For": "192.0.2.7"}
        assert (await http.post(urlsplit(url).path, json={"total": 3}, headers=proxied)).status_code == 202
        assert (await running).json()["output"] == {"total": 3}
    return url


async def stop_cleanly(*processes):
    for process in processes:
        process.terminate()
    for process in processes:
        assert await asyncio.to_thread(process.wait) == 0
        assert not [e for e in log_entries(process) if e["level"] == "error" and "catchflow" in e["logger"]]


async def test_the_compose_stacks_commands_serve_a_run_and_the_metrics_that_it_charts(launch, secrets, s3):
    text = re.sub(
        r"\$\{(\w+):\?[^}]*\}", lambda match: secrets[match[1]], (DEPLOY / "compose.yaml").read_text()
    )
    services = yaml.safe_load(text)["services"]
    for service in services.values():
        mounted = [volume.split(":")[0] for volume in service.get("volumes", ()) if volume.startswith(".")]
        assert all((DEPLOY / source).exists() for source in mounted)
    worker, api = (
        launch(services[n]["command"], image_env() | services[n]["environment"]) for n in ("worker", "api")
    )
    run = await serves_a_run(api, secrets["CATCHFLOW_OPERATOR_TOKENS"], host="localhost:8080")
    assert run["url"].startswith("http://localhost:8080/runs/")

    status = await status_of(worker)
    check = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.M)[1])
    passes(sys.executable, *check[1:], env={"CATCHFLOW_STATUS_PORT": str(status.port)})
    metrics = await status.metrics()
    passes("promtool", "check", "metrics", input=re.sub(r".*_created\b.*\n", "", metrics.text))
    used = set(
        re.findall(r"catchflow_\w+", " ".join(QUERIES) + (DEPLOY / "prometheus/alerts.yml").read_text())
    )
    assert {name.removesuffix("_bucket") for name in used} <= set(re.findall(r"# TYPE (\w+)", metrics.text))
    await stop_cleanly(worker, api)


async def test_the_kubernetes_commands_serve_a_run_and_answer_their_probes(launch, secrets, service):
    found = {
        (m["kind"], m["metadata"]["name"]): m
        for file in MANIFESTS
        for m in yaml.safe_load_all(file.read_text())
    }
    settings = found["ConfigMap", "catchflow"]["data"]
    secret = {name: value for name, value in secrets.items() if name.startswith("CATCHFLOW_")}
    shared = image_env() | settings | secret | {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}

    def started(spec):
        (container,) = spec["template"]["spec"]["containers"]
        process = launch(
            container["args"], shared | {e["name"]: e["value"] for e in container.get("env", ())}
        )
        process.probes = [
            value["httpGet"]["path"] for key, value in container.items() if key.endswith("Probe")
        ]
        return process

    worker, api = (started(found["Deployment", f"catchflow-{role}"]["spec"]) for role in ("worker", "api"))
    for host in ("catchflow-api", urlsplit(settings["CATCHFLOW_CONSOLE_URL"]).netloc):
        await serves_a_run(api, secret["CATCHFLOW_OPERATOR_TOKENS"], host=host)
    url = await takes_a_callback(
        api, service, secret["CATCHFLOW_OPERATOR_TOKENS"], settings["CATCHFLOW_CONSOLE_URL"]
    )
    for process in (worker, api):
        assert url[-32:] not in process.log.read_text()
        status = await status_of(process)
        for path in process.probes:
            await status.says(path, "ok")
    assert (
        await asyncio.to_thread(started(found["CronJob", "catchflow-gc"]["spec"]["jobTemplate"]["spec"]).wait)
        == 0
    )
    await stop_cleanly(worker, api)


async def test_two_instances_of_the_systemd_unit_share_a_host_and_reload(launch, flows, tmp_path):
    unit = dict(line.split("=", 1) for line in UNIT.read_text().splitlines() if re.match(r"\w+=", line))
    env = dict(pair.split("=") for pair in unit["Environment"].split())
    env |= {"TEMPORAL_ADDRESS": "", "TEMPORAL_NAMESPACE": "", "CATCHFLOW_STORE": str(tmp_path / "store")}
    workers = [launch(shlex.split(unit["ExecStart"].replace("%i", "0"))[1:], env) for _ in range(2)]
    flows.write("main", "steps: [{set: first}]")
    for worker in workers:
        await status_of(worker)
    flows.write("main", "steps: [{set: second}]")
    for worker in workers:
        passes("sh", "-c", unit["ExecReload"], env=os.environ | {"MAINPID": str(worker.pid)})
        await said(worker, "Reloaded 2 flows.")
    assert flows.command("start", "main", "--wait", "--json", **workers[0].env).json["output"] == "second"
    await stop_cleanly(*workers)
