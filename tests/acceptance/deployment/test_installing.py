"""The package works away from the checkout, however it was installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SOURCES = ("pyproject.toml", "README.md", "src", "workflows", "activities", "worker.py")


def run(*command, **options):
    # pip would take a Catchflow that is on PYTHONPATH for the one to install, and do nothing.
    options.setdefault("env", {name: value for name, value in os.environ.items() if name != "PYTHONPATH"})
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_runs_a_flow(embedded, tmp_path, service, origin):
    source, venv = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name,
                source / name,
                symlinks=True,
                ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"),
            )
        else:
            shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            run(*git, *command)
        package = f"git+{source.as_uri()}"
    run(
        *pip,
        "--python",
        venv / "bin" / "python",
        "install",
        "--no-compile",
        "-c",
        ROOT / "requirements.lock",
        package,
    )
    shutil.rmtree(source)
    embedded.write("get", "steps: [{id: get, http: {url: $URL/x}}]\noutput: '{{ get.body.path }}'")
    options = {"cwd": embedded.folder, "env": embedded.environment(PYTHONPATH=None)}
    run(venv / "bin" / "catchflow", "init", **options)
    assert "serve" in run(venv / "bin" / "catchflow", "--help", **options)
    assert run(venv / "bin" / "catchflow", "run", "get.yaml", **options) == "/x\n"
    (installed,) = venv.glob("lib/*/site-packages/catchflow")
    for folder in ("console/templates", "console/static"):
        assert files_in(installed / folder) == files_in(ROOT / "src/catchflow" / folder) != set()


async def test_worker_py_serves_a_project(flows):
    flows.write("main", "steps: [{set: served}]")
    worker = subprocess.Popen([sys.executable, ROOT / "worker.py", flows.folder], env=flows.environment())
    try:
        assert (await flows.client.wait(await flows.start()))["output"] == "served"
    finally:
        worker.terminate()
    assert worker.wait(60) == 0
