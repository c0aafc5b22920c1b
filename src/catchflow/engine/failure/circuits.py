"""Which circuit has stopped a run, so that its banner leads to the right runs."""

from catchflow.language.errors import Error


def stopped_by(circuit: str) -> str:
    """The key in the `counts` of a run that the circuit has stopped."""
    return f"circuit {circuit}"


def count_of(error: Error | None) -> str | None:
    """The `stopped_by` key of an error, if it is an open circuit's."""
    if error and error["code"] == "circuit_open" and isinstance(body := error["body"], dict):
        return stopped_by(str(body.get("circuit")))
    return None
