"""Counts a step's calls, to choose among a mock's answers."""

import re
from collections import Counter

from catchflow.engine.calls.call import StepCall
from catchflow.language.plan import Plan

_INDEXED = re.compile(r"([\w-]+)\[\d+\]")


class CallCounts:
    """Counts the calls of each step.

    The count goes on when a step is run again, and begins anew for another item or another subflow's run.
    """

    def __init__(self, plan: Plan) -> None:
        nodes = [(flow.name, node) for flow in plan.flows.values() for node in flow.nodes()]
        self._repeats = {(name, node.id) for name, node in nodes if node.kind == "repeat"}
        again = (node for _, node in nodes if node.kind == "repeat" or (node.retry and not node.effect))
        called = (
            step.body["name"] for node in again for step in (node, *node.inner()) if step.kind == "flow"
        )
        self._flows_run_again = {flow.name for key in called for flow in plan.of(key).flows.values()}
        self._latest: Counter[tuple[str, str]] = Counter()
        self._before: Counter[tuple[str, str]] = Counter()

    def of(self, call: StepCall, attempt: int) -> int:
        """Which of the step's calls this attempt is, from 1."""
        path = _INDEXED.sub(
            lambda loop: loop[1] if (call.flow, loop[1]) in self._repeats else loop[0], call.path
        )
        place = call.flow if call.flow in self._flows_run_again else call.run_id, path
        if attempt == 1:
            self._before[place] = self._latest[place]
        self._latest[place] = self._before[place] + attempt
        return self._latest[place]
