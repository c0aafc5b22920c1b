"""What is asked of every step kind, and of notifiers."""

from functools import partial
from typing import ClassVar

from catchflow.language.errors import FATAL_CODES
from catchflow.language.kinds import ACTIONS
from catchflow.language.kinds.contract import StepKind
from catchflow.language.loading.problems import LoadError
from catchflow.language.values import Json, Object
from catchflow.testing.conformance.kinds import KindTests
from catchflow.testing.conformance.samples import Bench, Sample

# No text among them, which a kind might take for an address.
_WRONG_VALUES: tuple[Json, ...] = (None, -1.5, [[]], {"": None})


class StepTests(KindTests):
    """The tests of a step kind that connects to no server of its own."""

    _installed = ACTIONS
    _has_server: ClassVar[bool] = False

    @property
    def _step_kind(self) -> type[StepKind]:
        assert issubclass(self._model, StepKind)
        return self._model

    def _flow(self, fields: Object, **keys: Json) -> Object:
        return {"steps": [{"id": "it", self.kind: fields, "retry": "none", "timeout": "1m"} | keys]}

    def test_it_is_tested_as_what_it_is(self) -> None:
        assert self._has_server or not self._step_kind.schemes, "derive from NetworkStepTests"
        assert isinstance(self, NotifierTests) == self._step_kind.is_notifier, (
            "NotifierTests are for notifiers"
        )

    def test_its_declarations_fit_its_fields(self, sample: Sample) -> None:
        kind = self._step_kind
        assert {kind.shorthand_field, *kind.credential_fields} <= {None, *kind.keys()}
        assert not FATAL_CODES.intersection(kind.error_codes or ())
        assert kind.default_timeout > 0
        assert kind.is_notifier or not (kind.wants_recovery or kind.has_delivery_id)
        label = kind.diagram_label(sample.at(sample.server)[0])
        assert isinstance(label, str) and "://" not in label
        self._check_hidden(sample, label)

    def test_it_completes_and_shows_no_credential(self, sample: Sample, bench: Bench) -> None:
        project = bench.project(sample, {"main": self._flow(sample.at(sample.server)[0])})
        assert project.problems() == []
        assert project.plan("main").flow.steps[0].effect in ("read", "idempotent", "write")
        record = bench.run(project, "main")
        assert not record["error"], record["error"]["message"]
        self._check_hidden(sample, record)

    def test_a_wrong_value_is_an_error_that_rules_can_handle(self, sample: Sample, bench: Bench) -> None:
        fields, flows = sample.at(sample.server)[0], {}
        for key in fields:
            flow = self._flow(fields | {key: "{{ input.value }}"}, timeout="3s")
            try:
                bench.project(sample, {"main": flow}).plan("main")
                flows[key] = flow
            except (ValueError, LoadError):
                continue  # This field takes no expression.
        project = bench.project(sample, flows)
        for key in flows:
            for value in _WRONG_VALUES:
                error = bench.run(project, key, {"value": value})["error"]
                # A number may pass for an address, which the bench then refuses.
                if error and error["code"] != "blocked":
                    self._check_error(error, self._step_kind.error_codes)


class NotifierTests(StepTests):
    """Add these for a kind that may be listed under `notify`."""

    def test_it_delivers_an_alert_once(self, sample: Sample, bench: Bench) -> None:
        flow = {
            "on_failure": {"notify": [{self.kind: sample.at(sample.server)[0], "retry": "none"}]},
            "steps": [{"fail": "It <b>broke</b>\r\n" * 2000}],
        }
        before = sample.writes() if sample.writes else 0
        record = bench.run(bench.project(sample, {"main": flow}), "main")
        handler = bench.call(partial(bench.client.wait, record["on_failure"][0]["id"]))
        assert not handler["error"], handler["error"]["message"]
        assert not sample.writes or sample.writes() == before + 1
        self._check_hidden(sample, handler)

    def test_it_takes_alerts_of_any_event_with_no_error(self, sample: Sample, bench: Bench) -> None:
        notifier = self._step_kind.model_validate(sample.at(sample.server)[0])
        project = bench.project(sample, {"main": self._flow(notifier.as_notifier())})
        run = {"id": "sync-1", "flow": "sync", "status": "completed", "error": None, "url": None}
        for event in ("recovered", "approval", "one_of_a_later_release"):
            assert bench.run(project, "main", {"event": event, "flow_run": run})["error"] is None
