"""How many failures a flow or a loop puts up with."""

from catchflow.language.errors import Error, StepError
from catchflow.language.values import Object


def allowed_errors(budget: Object | None, total: int | None) -> int | None:
    """How many errors a budget allows, or None for any number.

    A rate applies once the `total` that it is of is known.
    """
    most, rate = (budget or {}).get("max_errors"), (budget or {}).get("max_rate")
    by_rate = None if rate is None or total is None else int(rate * total + 1e-9)
    return min((limit for limit in (most, by_rate) if limit is not None), default=None)


def over_budget(what: str, last: Error | None) -> Error:
    """The error for a budget that is used up."""
    message = what + (f" The last: {last['message']}" if last else "")
    suggestion = "Fix what makes them fail, then resume the run."
    return StepError("error_budget", message, type="resource", suggestion=suggestion).error
