"""The messages that any workflow with steps in it takes."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from catchflow.language.values import Json, Object
from catchflow.temporal.protocol import REPORT
from catchflow.workflows import approvals
from catchflow.workflows.execution import Execution


class Hosting:
    execution: Execution

    @workflow.signal(name=REPORT)
    def report(self, sender: str, news: Json) -> None:
        self.execution.receive(sender, news)

    @workflow.update
    def approve(self, decision: Json = None) -> Object:
        return approvals.decide(self.execution, True, decision)

    @workflow.update
    def reject(self, decision: Json = None) -> Object:
        return approvals.decide(self.execution, False, decision)

    # An update that its validator refuses leaves nothing in the history.
    @approve.validator
    def check_approval(self, decision: Json = None) -> None:
        approvals.awaited_path(self.execution, decision)

    @reject.validator
    def check_rejection(self, decision: Json = None) -> None:
        approvals.awaited_path(self.execution, decision)

    @workflow.signal(name="approve")
    def approve_by_signal(self, decision: Json = None) -> None:
        self._decide_quietly(True, decision)

    @workflow.signal(name="reject")
    def reject_by_signal(self, decision: Json = None) -> None:
        self._decide_quietly(False, decision)

    def _decide_quietly(self, approved: bool, decision: Json) -> None:
        """A signal can't be answered, so one that an update would refuse is dropped."""
        with suppress(ApplicationError):
            approvals.decide(self.execution, approved, decision)
