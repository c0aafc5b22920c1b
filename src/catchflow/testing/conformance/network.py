"""What is asked of a step kind whose server may be away, silent or cut off."""

import socket
from collections.abc import Iterator
from itertools import count

import pytest

from catchflow.language.errors import Error
from catchflow.language.loading.project import Project
from catchflow.language.values import Json
from catchflow.testing.conformance.relay import Relay
from catchflow.testing.conformance.samples import Bench, Sample
from catchflow.testing.conformance.steps import StepTests

_MAX_ANSWERS = 100


class NetworkStepTests(StepTests):
    """The tests of a step kind that connects to a server. Its sample has a `server`, and a write's has `writes`."""

    _has_server = True

    @pytest.fixture
    def relay(self, sample: Sample) -> Iterator[Relay]:
        assert sample.server, "give the sample a `server`, and write $SERVER where its address goes"
        with Relay(sample.server) as relay:
            yield relay

    def _project(self, sample: Sample, bench: Bench, address: str, **keys: Json) -> Project:
        return bench.project(sample, {"main": self._flow(sample.at(address)[0], **keys)}, address)

    def _failure(self, sample: Sample, bench: Bench, project: Project) -> Error:
        record = bench.run(project, "main")
        self._check_hidden(sample, record)
        return self._check_error(record["error"], self._step_kind.error_codes)

    def test_the_host_policy_holds(self, sample: Sample, bench: Bench, relay: Relay) -> None:
        # By name, so that the address that it resolves to must be checked.
        address = relay.address.replace("127.0.0.1", "localhost")
        flow = self._flow(sample.at(address)[0])
        project = bench.project(sample, {"main": flow}, address, deny_hosts=["127.0.0.0/8", "::1"])
        error = bench.run(project, "main")["error"]
        assert (error and error["code"], relay.connections) == ("blocked", 0)

    def test_a_server_that_is_away_may_be_tried_again(self, sample: Sample, bench: Bench) -> None:
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            project = self._project(sample, bench, f"127.0.0.1:{unheard.getsockname()[1]}")
            error = self._failure(sample, bench, project)
        assert (error["code"], error["retryable"]) == ("connection_failed", True)
        assert not (self._step_kind.knows_if_sent and error["outcome_unknown"]), "nothing was sent"

    def test_a_silent_server_is_a_timeout(self, sample: Sample, bench: Bench, relay: Relay) -> None:
        relay.is_silent = True
        error = self._failure(sample, bench, self._project(sample, bench, relay.address, timeout="500ms"))
        assert (error["code"], error["retryable"]) == ("timeout", True)

    def test_a_write_whose_answer_is_lost_is_in_doubt(
        self, sample: Sample, bench: Bench, relay: Relay
    ) -> None:
        """The line is cut in place of the server's first answer, then its second, until the step completes."""
        project = self._project(sample, bench, relay.address)
        is_read = project.plan("main").flow.steps[0].effect == "read"
        assert is_read or sample.writes, "give the sample of a write its `writes`"
        writes = sample.writes or (lambda: 0)
        for passed in range(_MAX_ANSWERS):
            answers, before = count(), writes()
            relay.hangs_up = lambda asked: next(answers) >= passed  # noqa: B023 (used within the round)
            record = bench.run(project, "main")
            self._check_hidden(sample, record)
            if not record["error"]:
                assert passed > 0, "it completed with no answer"
                assert writes() - before == (not is_read)
                return
            error = self._check_error(record["error"], self._step_kind.error_codes)
            assert error["retryable"], error["message"]
            assert not (is_read and error["outcome_unknown"])
            assert writes() - before <= error["outcome_unknown"], f"it was written: {error['message']}"
        pytest.fail(f"it did not complete with {_MAX_ANSWERS} answers")
