"""`approve`."""

from catchflow.cli.deciding import decision_command

approve = decision_command("approve", True, "Let a run that waits for approval go on.")
