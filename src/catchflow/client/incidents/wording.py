"""How incidents read, in the terminal and in the console."""

from catchflow.client.incidents.shapes import Dismissed, Incident, LeftOut
from catchflow.engine.recovery.effects import Effects
from catchflow.language.wording import counted


def cause_of(incident: Incident) -> str:
    """An incident's cause, such as "server_error (503) from pay.example.com"."""
    status = f" ({incident['status']})" if incident["status"] else ""
    return f"{incident['code']}{status}" + (f" from {incident['host']}" if incident["host"] else "")


def effects_of(found: LeftOut) -> Effects:
    """The effects that a run which was left out needs consent for."""
    return Effects(in_doubt=found["in_doubt"], repeated=found["repeated"], stranded=found["stranded"])


def contents(found: Incident | Dismissed) -> str:
    """What an incident holds, such as "3 runs and 1 dead letter"."""
    counts = {"run": found["runs"], "dead letter": found["dead_letters"], "workflow": found.get("workflows")}
    return (
        " and ".join(counted(n, what) for what, n in counts.items() if isinstance(n, int) and n) or "nothing"
    )
