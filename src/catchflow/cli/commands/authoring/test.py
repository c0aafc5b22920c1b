"""`test`."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

import click
import uvloop

from catchflow.cli import options
from catchflow.cli.terminal import print_json, say, tell
from catchflow.language.durations import spoken
from catchflow.language.errors import CatchflowError
from catchflow.language.loading import documents, loader
from catchflow.language.loading.problems import LoadError, Problem
from catchflow.language.loading.project import Project
from catchflow.language.values import Object
from catchflow.testing.cases import Case, CaseFile
from catchflow.testing.mocks import Mocks
from catchflow.testing.running import rehearsal


@dataclass(frozen=True)
class _Found:
    project: Project
    flow: str
    case: Case
    # Where the case is, with its name as the message.
    place: Problem


@click.command()
@click.argument("paths", metavar="[PATH]...", type=Path, nargs=-1)
@click.option("-k", "words", default="", help="Only the cases whose name has this in it.")
@options.as_json
def test(paths: tuple[Path, ...], words: str, as_json: bool) -> None:
    """Run the cases in *.test.yaml files. Their steps are mocked, and their waits skipped.

    It uses a Temporal server of its own, and needs no secrets.
    """
    projects: dict[Path, Project] = {}
    files = [file for path in paths or [Path()] for file in loader.case_files(path)]
    cases = [found for file in files for found in _read(file.resolve(), projects) if words in found.case.name]
    if not cases:
        raise CatchflowError("No cases were found. They go in files such as order-sync.test.yaml.")
    results = uvloop.run(_run(cases, quiet=as_json))
    failed = sum(not result["passed"] for result in results)
    if as_json:
        print_json(results)
    say(f"{len(results) - failed} passed, {failed} failed", fg="red" if failed else "green", bold=True)
    sys.exit(int(bool(failed)))


def _read(file: Path, projects: dict[Path, Project]) -> list[_Found]:
    data, source = documents.read(file)
    written = loader.validated(CaseFile, data, source)
    beside = [
        found for found in loader.flow_files(file.parent, deep=False) if f"{found.stem}.test" == file.stem
    ]
    if not written.flow and not beside:
        raise LoadError(
            [source.problem((), "no flow file of the same name is beside it, so say `flow: NAME`")]
        )
    origin = loader.project_root(file) if written.flow else beside[0]
    project = projects[origin] = projects.get(origin) or Project.load(origin)
    flow = written.flow or project.entry or ""
    plan, problems = project.plan(flow), []
    for number, case in enumerate(written.cases):
        try:
            Mocks(case, plan)
        except CatchflowError as error:
            problems.append(source.problem(("cases", number, "mocks"), str(error)))
    if problems:
        raise LoadError(problems)
    return [
        _Found(project, flow, case, source.problem(("cases", n), case.name))
        for n, case in enumerate(written.cases)
    ]


async def _run(cases: list[_Found], quiet: bool) -> list[Object]:
    results, out = [], say if quiet else tell
    async with rehearsal() as stage:
        for found in cases:
            began = time.monotonic()
            outcome = await stage.run(found.project, found.flow, found.case)
            seconds, mismatches = time.monotonic() - began, outcome.mismatches(found.case.expect)
            skipped = f", skipping {spoken(sum(outcome.waits))}" if outcome.waits else ""
            out(
                f"{'✗' if mismatches else '✓'} {found.place} ({spoken(seconds)}{skipped})",
                fg="red" if mismatches else "green",
            )
            for mismatch in mismatches:
                out(f"    {mismatch}")
            where = {"file": found.place.file, "line": found.place.line, "name": found.case.name}
            results.append(where | {"passed": not mismatches, "mismatches": mismatches, "seconds": seconds})
    return results
