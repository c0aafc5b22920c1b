"""Finds each matcher of a flow, in retries, rules and messages, and reports what `matchers` says is wrong."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from catchflow.language.compiler import matchers
from catchflow.language.compiler.matchers import RaisedCodes
from catchflow.language.loading.problems import Place, Problem
from catchflow.language.models.custom import CustomStep
from catchflow.language.models.flows import Defaults, Flow, Step, When
from catchflow.language.models.retries import Retry
from catchflow.language.models.settings import Settings
from catchflow.language.plan import Node, walk


@dataclass(frozen=True)
class MatcherChecks:
    """Checks one flow's matchers, and adds their mistakes to `problems`."""

    flow: Flow
    # The project's flows, for the codes that they raise.
    flows: Callable[[], Iterable[Flow]]
    problems: list[Problem]

    def check_step(self, node: Node, step: Step, place: Place) -> None:
        """Check the matchers in a step's own `retry` and `on_error`."""
        has_subflow = any(inner.kind == "flow" for inner in walk([node])) if step.on_error else False
        self._check_handling(step, place, self._raised_by([step]), has_subflow)

    def check_shared(
        self,
        flow_place: Place,
        settings: Settings,
        settings_place: Place,
        custom_steps: Mapping[str, CustomStep],
    ) -> None:
        """Check the matchers in the settings of the flow and of the project, which apply to many steps."""
        anywhere = cache(lambda: matchers.raised_in_project([self.flow, *self.flows()], custom_steps))
        for name, retry in settings.retry_policies.items():
            self._check_retry(retry, settings_place / "retry_policies" / name, anywhere)
        here = cache(self._raised_by(matchers.steps_of(self.flow)))
        for owner, place, raised in ((self.flow, flow_place, here), (settings, settings_place, anywhere)):
            self._check_handling(owner.defaults, place / "defaults", raised, has_subflow=True)
            for code in owner.messages:
                self._refuse_if(place / "messages" / code, matchers.message_mistake(code, raised))

    def _check_handling(
        self, owner: Step | Defaults, place: Place, raised: Callable[[], RaisedCodes], has_subflow: bool
    ) -> None:
        if isinstance(owner.retry, Retry):
            self._check_retry(owner.retry, place / "retry", raised)
        for number, rule in enumerate(owner.on_error or ()):
            if isinstance(when := rule.when, When):
                here = place / "on_error" / number / "when"
                for n, name in enumerate(when.type):
                    self._refuse_if(here / "type" / n, matchers.type_mistake(name))
                for n, code in enumerate(when.code):
                    self._refuse_if(here / "code" / n, matchers.rule_mistake(code, raised, has_subflow))
                for n, status in enumerate(when.status):
                    self._refuse_if(here / "status" / n, matchers.status_mistake(status, raised))

    def _check_retry(self, retry: Retry, place: Place, raised: Callable[[], RaisedCodes]) -> None:
        for key, entries in (("on", retry.on or []), ("except", retry.except_)):
            for n, matcher in enumerate(entries):
                self._refuse_if(place / key / n, matchers.retry_mistake(matcher, raised, key == "on"))

    def _raised_by(self, steps: list[Step]) -> Callable[[], RaisedCodes]:
        return lambda: matchers.raised_by(
            steps, lambda name: next((f for f in self.flows() if f.name == name), None)
        )

    def _refuse_if(self, place: Place, mistake: str | None) -> None:
        if mistake:
            self.problems.append(place.problem(mistake))
