"""The README and docs/ say nothing that the product would refuse, and their main examples run as written."""

import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from pydantic import ValidationError

import catchflow
import catchflow.client
from catchflow import Flow, Settings, Step
from catchflow.cli import main
from catchflow.language.errors import CODES
from catchflow.language.expressions.filters import FILTERS
from catchflow.language.loading import documents
from catchflow.models import Connection
from catchflow.testing.cases import CaseFile
from tests.support.server import said

ROOT = Path(__file__).parents[2]
MANUAL = sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md"))
PAGES = ["README.md", "CONTRIBUTING.md", "examples/README.md", *MANUAL]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES)


def text(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return [code for named, code in FENCED.findall(text(page)) if named == language]


def block(page, language, holding):
    return next(code for code in blocks(page, language) if holding in code)


def test_the_exported_names_are_these_and_the_manual_explains_each():
    exported = "CatchflowError Client Flow LoadError Project ResumeError Settings Step StepContext StepError"
    assert catchflow.__all__ == [*exported.split(), "connect", "data_converter", "run", "step"]
    assert all(getattr(module, name) for module in (catchflow, catchflow.client) for name in module.__all__)
    explained = text("docs/reference/python.md") + text("docs/reference/temporal.md")
    assert [name for name in catchflow.__all__ if not re.search(rf"`{name}\b", explained)] == []


def links(page):
    """Each file that the page links to, with the heading in it, if any."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", text(page)))
    return [
        (((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor) for path, anchor in found
    ]


def test_the_readme_or_the_references_index_leads_to_every_page():
    listed = {target for index in ("README.md", "docs/reference/README.md") for target, _ in links(index)}
    assert [page for page in MANUAL if (ROOT / page).resolve() not in listed] == []


def test_the_generated_tables_are_up_to_date():
    check = [sys.executable, ROOT / "scripts/write_docs.py", "--check"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_manual_lists_every_error_code_and_added_filter():
    assert {code for code in CODES if f"`{code}`" not in text("docs/reference/errors.md")} == set()
    expressions = text("docs/reference/expressions.md")
    assert [name for name in FILTERS if not re.search(rf"(`|\| ){name}\b", expressions)] == []


@pytest.mark.parametrize("page", ["docs/internals/architecture.md", "docs/internals/formats.md"])
def test_the_source_files_that_maintainers_are_sent_to_exist(page):
    named = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", text(page))
    homes = (ROOT, ROOT / "src/catchflow", ROOT / "activities")
    assert named and [path for path in named if not any((home / path).exists() for home in homes)] == []


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_to_files_and_headings_that_exist(page):
    for target, anchor in links(page):
        assert target.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCED.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


@each_page
def test_commands_and_their_options_exist(page):
    context = click.Context(main)
    for line in re.findall(r"(?:^|`|\$ )catchflow ([a-z][^`#\n]*)", text(page), re.MULTILINE):
        command, words = main, line.split()
        while isinstance(command, click.Group) and words:
            command = command.get_command(context, words.pop(0))
            assert command, line
        known = {name for option in command.params for name in option.opts}
        assert set(re.findall(r"--[a-z-]+", line)) <= known, line


def mistakes_in(data):
    """A block is steps, or some keys of a flow, a step, a connection, catchflow.yaml or a file of cases."""
    steps = data if isinstance(data, list) else [{"set": 1}]
    keys = {} if isinstance(data, list) else data
    found = []
    for model, rest in (
        (Flow, {"name": "a", "steps": steps}),
        (Step, {"http": {"url": "https://example.com"}}),
        (Step, {"steps": steps}),
        (Connection, {"url": "https://example.com"}),
        (Settings, {}),
        (CaseFile, {}),
    )[: None if keys else 1]:
        try:
            model.model_validate(rest | keys)
            return []
        except ValidationError as error:
            found.append(error)
    return found


@each_page
def test_yaml_fits_the_language(page, tmp_path):
    for code in blocks(page, "yaml"):
        # Lines that all set one key are alternatives.
        are_alternatives = len({line.partition(":")[0] for line in code.splitlines()}) == 1
        for part in code.splitlines() if are_alternatives else [code]:
            (file := tmp_path / "block.yaml").write_text(part)
            assert mistakes_in(documents.read(file)[0]) == [], part


def python(flows, *args):
    result = subprocess.run(
        [sys.executable, *args], cwd=flows.folder, env=flows.environment(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_readmes_flow_passes_the_tests_that_the_manual_gives(flows):
    flows.write("order-sync", block("README.md", "yaml", "name: order-sync"))
    flows.write("order-sync.test.yaml", block("docs/reference/testing.md", "yaml", "cases:"))
    assert "1 passed, 0 failed" in flows.command("test").stderr
    flows.write("test_order_sync.py", block("docs/reference/testing.md", "python", "run_flow"))
    assert "1 passed" in python(flows, "-m", "pytest")


async def test_the_python_client_runs_the_starter_flow(embedded):
    embedded.command("init")
    await said(embedded.worker(), "Serving")
    assert (
        python(embedded, "-c", block("docs/reference/python.md", "python", "connect()"))
        == "completed Hello, world!\n"
    )


def test_every_test_that_the_docs_name_exists():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", text("docs/internals/proof.md"))
    missing = [test for file, test in named if f"def {test}(" not in text(f"tests/{file}")]
    assert named and not missing
