"""A working use of a kind, and the bench on which the conformance tests run it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from anyio.from_thread import BlockingPortal

from catchflow.client import Client
from catchflow.engine.record.shapes import RunRecord
from catchflow.language.loading.project import Project
from catchflow.language.models.flows import Flow
from catchflow.language.models.settings import Settings
from catchflow.language.values import Json, Object, from_json, to_json

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A use of a kind that works, however often it is run. In `fields` and `connections`, $SERVER is `server`."""

    fields: Object
    connections: Object = field(default_factory=dict)
    # HOST:PORT of a server on this machine that the test has set up.
    server: str | None = None
    # Those in its fields and connections. They must never be shown.
    credentials: Sequence[str] = ()
    # For a write: how many the server has taken.
    writes: Callable[[], int] | None = None
    # For a trigger: sends one message with this JSON.
    send: Callable[[Json], None] | None = None
    custom_steps: Sequence[Callable[..., Json]] = ()

    def at(self, address: str | None) -> tuple[Object, Object]:
        """Give its fields and connections, with this address for $SERVER."""
        written = to_json([self.fields, self.connections])
        fields, connections = from_json(written.replace(b"$SERVER", (address or "$SERVER").encode()))
        return fields, connections


@dataclass(frozen=True)
class Bench:
    """A Temporal server of the tests' own, with an event loop on another thread."""

    portal: BlockingPortal
    client: Client
    root: Path

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run a coroutine function on that loop, for two minutes at most."""
        return self.portal.call(lambda: asyncio.wait_for(work(), 120))

    def project(
        self, sample: Sample, flows: Mapping[str, Object], address: str | None = None, **policy: Json
    ) -> Project:
        """Make a project that reaches no other machine, whatever the kind makes of its fields."""
        settings = {
            "connections": sample.at(address or sample.server)[1],
            "policy": {"allow_hosts": ["127.0.0.0/8", "::1"]} | policy,
        }
        return Project(
            [Flow.model_validate({"name": name, **flow}) for name, flow in flows.items()],
            settings=Settings.model_validate(settings),
            steps=sample.custom_steps,
            root=self.root,
        )

    def run(self, project: Project, flow: str, input: Json = None) -> RunRecord:
        """Run a flow and its on-error flow, with nothing mocked."""
        return self.call(lambda: self.client.run(project, flow, input))
