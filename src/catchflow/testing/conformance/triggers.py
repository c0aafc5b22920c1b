"""What is asked of every trigger kind."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

import pytest

from catchflow.activities.connections.resolver import ConnectionResolver
from catchflow.activities.resources import Resources
from catchflow.engine.start import Environment
from catchflow.language.errors import Error, StepError, invalid_input
from catchflow.language.kinds import LISTENERS
from catchflow.language.kinds.triggers import FlowPausedError, TriggerKind
from catchflow.language.values import MAX_INLINE_BYTES, Json, from_json
from catchflow.testing.conformance.kinds import KindTests
from catchflow.testing.conformance.samples import Bench, Sample

_Key = tuple[str, ...]


class _Recorder(ConnectionResolver):
    """A `TriggerContext` that starts no runs, and notes what it is asked."""

    max_bytes = MAX_INLINE_BYTES

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources, "The trigger")
        resources.secrets.refresh()
        self.started: list[tuple[Json, _Key]] = []
        self.kept: list[str] = []
        # What the next calls of `start` raise.
        self.troubles: list[Exception] = []
        self.handled_count = 0
        self.is_listening = False

    def wants(self, headers: Mapping[str, Json], read_body: Callable[[], Json]) -> bool:
        return True

    async def start(self, input: Json, submission: Json = None, *, key: _Key) -> tuple[str, bool]:
        self.started.append((input, key))
        if self.troubles:
            raise self.troubles.pop(0)
        return "run", True

    async def keep(self, key: _Key, body: str, error: Error) -> None:
        self.kept.append(body)

    def handled(self, is_rejected: bool = False, *, is_ignored: bool = False) -> None:
        self.handled_count += 1

    def listening(self) -> None:
        self.is_listening = True

    async def back_off(self, trouble: Exception) -> None:
        await asyncio.sleep(0.05)

    def warn(self, event: str, message: str) -> None:
        pass


class TriggerTests(KindTests):
    """The tests of a trigger kind. Its sample has `send`, and no message waits when a test begins."""

    _installed = LISTENERS

    def _parts(self, sample: Sample, bench: Bench, **policy: Json) -> tuple[TriggerKind, _Recorder]:
        environment = Environment(has_store=False, has_search_attributes=False, url=None, scope="conformance")
        resources = Resources(bench.client.cluster, bench.project(sample, {}, **policy), environment)
        return LISTENERS[self.kind].model_validate(sample.at(sample.server)[0]), _Recorder(resources)

    def _handled(self, sample: Sample, bench: Bench, count: int, *troubles: Exception) -> _Recorder:
        """Send messages, and listen as a server does until each is handled."""
        assert sample.send, "give the sample a `send`"
        for number in range(count):
            sample.send({"n": number})
        trigger, recorder = self._parts(sample, bench)
        recorder.troubles += troubles

        async def listen() -> None:
            while True:
                with suppress(FlowPausedError, ConnectionError):
                    await trigger.listen(recorder)
                await asyncio.sleep(0.05)

        async def until_handled() -> None:
            listening = asyncio.create_task(listen())
            try:
                while recorder.handled_count < count:
                    if (await asyncio.wait([listening], timeout=0.02))[0]:
                        listening.result()
            finally:
                listening.cancel()
                await asyncio.wait([listening])
                await recorder.resources.aclose()

        bench.call(until_handled)
        return recorder

    def test_each_message_starts_a_run_under_a_key_of_its_own(self, sample: Sample, bench: Bench) -> None:
        recorder = self._handled(sample, bench, 2)
        assert sorted(input["n"] for input, _ in recorder.started) == [0, 1]
        assert len({key for _, key in recorder.started}) == 2
        assert recorder.is_listening

    def test_a_message_outlasts_trouble_and_a_pause_under_one_key(self, sample: Sample, bench: Bench) -> None:
        recorder = self._handled(sample, bench, 1, ConnectionError("Temporal is away"), FlowPausedError())
        assert recorder.started == [recorder.started[0]] * 3

    def test_a_message_that_can_start_no_run_is_kept(self, sample: Sample, bench: Bench) -> None:
        recorder = self._handled(sample, bench, 1, invalid_input("It doesn't fit."))
        assert list(map(from_json, recorder.kept)) == [{"n": 0}]

    def test_the_host_policy_holds_if_it_has_a_server(self, sample: Sample, bench: Bench) -> None:
        assert sample.server or not LISTENERS[self.kind].schemes, "give the sample a `server`"
        if sample.server:
            trigger, recorder = self._parts(sample, bench, deny_hosts=["127.0.0.0/8", "::1"])
            with pytest.raises(StepError, match="Blocked by policy"):
                bench.call(lambda: trigger.listen(recorder))
