"""Lists what went wrong or was undone inside a run's loops. The record has only the start of it."""

from dataclasses import dataclass
from typing import get_args

from temporalio.client import Client

from catchflow.client.shapes import ItemOutcome, ItemPage, ItemRecord
from catchflow.engine.record.outcomes import Found
from catchflow.history.items import outcomes_of
from catchflow.language.errors import CatchflowError
from catchflow.language.masking.credentials import mask_error

OUTCOMES: tuple[str, ...] = get_args(ItemOutcome)


@dataclass(frozen=True)
class ItemFilter:
    """Which of a run's item records to list."""

    # A loop's path, or the id of a step inside one.
    step: str | None = None
    code: str | None = None
    status: int | None = None
    outcome: str | None = None

    def __post_init__(self) -> None:
        if self.outcome and self.outcome not in OUTCOMES:
            raise CatchflowError(
                f"No outcome is called {self.outcome!r:.60}; they are {', '.join(OUTCOMES)}."
            )

    def admits(self, loop: str, found: Found) -> bool:
        error = found.error
        steps = (loop, error and error["step"], *(part.partition("[")[0] for part in found.path.split("/")))
        return (
            self.outcome in (None, found.outcome)
            and self.code in (None, error and error["code"])
            and self.status in (None, error and error["status"])
            and self.step in (None, *steps)
        )


async def page(temporal: Client, run_id: str, wanted: ItemFilter, skip: int, limit: int | None) -> ItemPage:
    """One page of a run's item records."""
    if skip < 0 or (limit is not None and limit < 1):
        raise CatchflowError("`skip` is 0 or more, and `limit` 1 or more.")
    matching = [each for each in await outcomes_of(temporal, run_id) if wanted.admits(each[0], each[2])]
    shown = matching[skip : None if limit is None else skip + limit]
    return {"items": [_record(*each) for each in shown], "total": len(matching)}


def _record(loop: str, index: int, found: Found) -> ItemRecord:
    return {
        "loop": loop,
        "index": index,
        "path": found.path,
        "item": found.item,
        "outcome": found.outcome,
        "error": found.error and mask_error(found.error, {}),
        "child": found.child,
    }
