"""Moves a `repeat`'s finished rounds out of the journal, so that nothing in it grows with their number.

Their results go to the object store in bundles, each of which names the one before. The journal has the last name.
"""

from functools import cached_property
from itertools import pairwise

from msgspec import convert

from catchflow.engine import costs, learning
from catchflow.engine.frame import Visit
from catchflow.engine.journal import Item, Rounds, StoredStruct
from catchflow.engine.steps import results
from catchflow.language.errors import StepError
from catchflow.language.values import Json, Object, to_json

ROUNDS_PER_BUNDLE = 500
# Without a store, results that no step reads are let go once the history holds so many bytes.
_INLINE_BYTES = 1_000_000


class Bundle(StoredStruct, kw_only=True):
    """A stored format."""

    before: str | None = None
    rounds: list[Item]


class PastRounds:
    """The finished rounds of one `repeat`."""

    def __init__(self, visit: Visit, rounds: Rounds, items: dict[str, Item]) -> None:
        self._visit, self._rounds, self._items = visit, rounds, items

    @cached_property
    def _are_read(self) -> bool:
        return results.are_read(self._visit.node, self._visit.run.flow)

    async def put_away(self) -> None:
        """Move finished rounds out of the journal, if that is due.

        Call it when another round is certain. Rounds that may have to be compensated stay.
        """
        rounds, run = self._rounds, self._visit.run
        if rounds.undoable:
            return
        is_due = rounds.count - rounds.put_away > ROUNDS_PER_BUNDLE
        if not run.environment.has_store:
            if (is_due or rounds.put_away or run.inline_bytes > _INLINE_BYTES) and not self._are_read:
                self._drop(rounds.count)
        elif is_due:
            # The latest stays, for `last`.
            ended = (self._items[str(index)] for index in range(rounds.put_away, rounds.count - 1))
            kept = [
                Item(output=item.output, stored=item.stored, credentials=item.credentials) for item in ended
            ]
            rounds.bundle = await run.host.put(to_json(Bundle(before=rounds.bundle, rounds=kept)))
            self._drop(rounds.count - 1)

    def _drop(self, end: int) -> None:
        visit, changes = self._visit, self._visit.run.changes
        changes.drop(visit.at, visit.entry)
        for index in range(self._rounds.put_away, end):
            visit.entry.spent += costs.of_item(self._items.pop(str(index)))
        self._rounds.put_away = end
        visit.touch()
        for key, item in self._items.items():
            changes.add((*visit.at, key), item)


async def output_of(visit: Visit, rounds: Rounds) -> Object:
    """The output of a `repeat` that has finished."""
    ended = [(visit.entry.items or {})[str(index)] for index in range(rounds.put_away, rounds.count)]
    last = (
        None if not ended else await visit.run.host.load(at) if (at := ended[-1].stored) else ended[-1].output
    )
    listed = await _results(visit, rounds, ended)
    output = {"results": listed, "last": last, "state": rounds.state, "rounds": rounds.count}
    return output | {"cost": costs.of_entry(visit.entry)} if results.has_cost(visit) else output


def _share_texts(output: Json, before: Json) -> None:
    """Keep one copy of what rounds have in common. Headers alone are a third of a small response's memory."""
    if isinstance(output, dict) and isinstance(before, dict):
        for key, value in output.items():
            if isinstance(value, str) and value == before.get(key):
                output[key] = before[key]
            else:
                _share_texts(value, before.get(key))


async def _results(visit: Visit, rounds: Rounds, latest: list[Item]) -> Json:
    if rounds.put_away and not results.are_wanted(visit):
        return results.unread(rounds.count, is_kept=bool(rounds.bundle))
    bundles, name = [latest], rounds.bundle
    while name:
        bundle = convert(await visit.run.host.load((name, None)), Bundle)
        for earlier, later in pairwise(bundle.rounds):
            _share_texts(later.output, earlier.output)
        bundles.append(bundle.rounds)
        name = bundle.before
    ended = [item for bundle_rounds in reversed(bundles) for item in bundle_rounds]
    if len(ended) == rounds.count:
        learning.learn_named(visit, ended)
        return await results.of_items(visit, ended)
    if not results.are_read(visit.node, visit.run.flow):
        return results.unread(rounds.count, is_kept=False)
    raise StepError(
        "no_store",
        f"The results of the first rounds of {visit.node.id} were not kept, since no step read them then.",
        type="validation",
        suggestion=f"Start it over with `resume --step {visit.node.id}`. With CATCHFLOW_STORE all are kept.",
    )
