"""`reject`."""

from catchflow.cli.deciding import decision_command

reject = decision_command("reject", False, "Stop a run that waits for approval.")
