"""Works out what a step takes from its flow and its project: defaults, retry policies and connections."""

from dataclasses import dataclass
from typing import Any

from catchflow.language.kinds.contract import StepKind
from catchflow.language.loading.problems import Place, Problem
from catchflow.language.models.flows import Defaults, Flow, Step
from catchflow.language.models.retries import PRESETS, Policy, Retry
from catchflow.language.models.settings import Settings
from catchflow.language.plan import Guards, Node
from catchflow.language.values import nearest

_UNGUARDED = Guards()


@dataclass(frozen=True)
class StepSettings:
    """Looks up the settings of one flow's steps, and adds the names that it can't find to `problems`."""

    flow: Flow
    place: Place
    settings: Settings
    settings_place: Place
    problems: list[Problem]

    def guards(self, node: Node, step: Step) -> Guards | None:
        """The circuits, rate limits, cost and cache of a step and its connection, if it has any."""
        guards = Guards(
            cost=step.cost, cache_seconds=max((r.cached for r in node.rules if r.cached), default=None)
        )
        name = node.body.get("connection")
        for owner, setting in (
            (f"{self.flow.name}/{node.id}", step),
            (name, self.settings.connections.get(name)),
        ):
            if setting and setting.circuit:
                guards.circuits.append(setting.circuit.model_dump() | {"name": setting.circuit.name or owner})
            if setting and setting.rate_limit:
                guards.rate_limits[owner] = setting.rate_limit
        return None if guards == _UNGUARDED else guards

    def check_connection(self, name: str, action: StepKind, place: Place) -> None:
        """Check that the project has this connection, and that this kind of step can use it."""
        known = self.settings.connections
        if name not in known:
            self._refuse(place, f"catchflow.yaml has no connection {name!r}{nearest(name, known)}")
        elif (
            action.schemes
            and (scheme := known[name].url.partition("://")[0].lower()).isalpha()
            and scheme not in action.schemes
        ):
            self._refuse(
                place, f"{name!r} is a connection for {scheme}; wanted {' or '.join(action.schemes)}"
            )

    def inherited(self, key: str, step: Step, place: Place) -> tuple[Any, Place]:
        """The step's own setting, else the flow's default, else the project's."""
        layers: list[tuple[Step | Defaults, Place]] = [
            (step, place),
            (self.flow.defaults, self.place / "defaults"),
            (self.settings.defaults, self.settings_place / "defaults"),
        ]
        for layer, where in layers:
            if (value := getattr(layer, key)) is not None:
                return value, where / key
        return None, place

    def policy(self, setting: Retry | str | None, place: Place) -> Policy:
        """The retry policy that a `retry` spells out or names. Without one, it is `standard`."""
        if isinstance(setting, Retry):
            return setting.policy(written=True)
        name, named = setting or "standard", self.settings.retry_policies
        if name not in named and name not in PRESETS:
            known = [*named, *PRESETS]
            hint = nearest(name, known) or f"; the policies are {', '.join(known)}"
            self._refuse(place, f"unknown retry policy {name!r}{hint}")
        retry = named.get(name) or Retry.model_validate(PRESETS.get(name, {}))
        return retry.policy(written=setting is not None)

    def _refuse(self, place: Place, message: str) -> None:
        self.problems.append(place.problem(message))
