"""The `run_flow` fixture, for flow tests from pytest."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pytest
from anyio.from_thread import start_blocking_portal

from catchflow.language.loading.project import Project
from catchflow.language.models.flows import Flow
from catchflow.testing.cases import Case
from catchflow.testing.running import Outcome, rehearsal

__all__ = ["Outcome", "run_flow"]


@pytest.fixture(scope="session")
def run_flow() -> Iterator[Callable[..., Outcome]]:
    """`run_flow(file, input=..., submission=..., mocks=..., expect=...)`, with the fields of a YAML case.

    In place of a file it takes a Flow, or a Project with the flow's name as `flow`. It runs on a thread of its
    own, so that tests need no async plugin.
    """
    load = cache(Project.load)
    # By the flow's identity. Each project holds its flow, so no other gets that id.
    of_flows: dict[int, Project] = {}

    def project_of(source: Path | str | Flow | Project) -> Project:
        if isinstance(source, Flow) and id(source) not in of_flows:
            of_flows[id(source)] = Project([source])
        if isinstance(source, Flow):
            return of_flows[id(source)]
        return source if isinstance(source, Project) else load(source)

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(rehearsal()) as stage:

        def run(source: Path | str | Flow | Project, flow: str | None = None, **fields: Any) -> Outcome:
            project, case = project_of(source), Case(**fields)
            name = flow or (source.name if isinstance(source, Flow) else project.entry)
            outcome = portal.call(stage.run, project, name or "", case)
            if found := outcome.mismatches(case.expect) if "expect" in fields else outcome.missing_mocks:
                pytest.fail("\n".join(found), pytrace=False)
            return outcome

        yield run
