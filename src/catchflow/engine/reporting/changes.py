"""Changes to a journal: how they are collected, and how they are applied."""

from collections.abc import Iterable, Iterator

from msgspec import UNSET, Struct
from msgspec.structs import replace

from catchflow.engine.journal import UNDO, Address, Entry, Item, Journal, entries_of

# After an entry's address, it stands for the entry's removal.
_REMOVAL = "removal"


class Change(Struct, array_like=True, omit_defaults=True):
    """A change to a journal: an item that has ended, or an entry.

    Items and compensation steps that an entry leaves out stay.

    With neither, the entry is removed, with all that is below it.
    """

    at: Address
    item: Item | None = None
    entry: Entry | None = None


class Changes:
    """The entries and items that have changed since the last report that went into the history."""

    def __init__(self) -> None:
        self._changed: dict[Address, Entry | Item | None] = {}
        self._whole: Journal = {}
        # Counts every change, so that a lane can tell whether its last write is among those that are saved.
        self.count = 0
        self.saved = 0

    def __len__(self) -> int:
        return len(self._changed) + len(self._whole)

    def add(self, at: Address, changed: Entry | Item) -> None:
        self._changed[at] = changed
        self.count += 1

    def move_last(self, at: Address) -> None:
        """Move a change to the end, since steps are reported in the order in which they ended."""
        self._changed.pop(at, None)

    def add_all(self, journal: Journal) -> None:
        """Report a whole journal, for a history that begins with what another run or history has done."""
        self._whole = dict(journal)
        self.count += 1

    def drop_steps(self, at: Address, item: Item) -> None:
        """Forget the changes to an item's steps, since an item that ends is reported whole."""
        for key, entry in item.steps.items() if item.steps else ():
            self._forget((*at, key), entry)

    def drop(self, at: Address, entry: Entry) -> None:
        """Remove an entry and all that is below it. What is added there afterwards starts from nothing."""
        self._forget(at, entry)
        self._changed[*at, _REMOVAL] = None
        self.count += 1

    def _forget(self, at: Address, entry: Entry) -> None:
        self._changed.pop(at, None)
        self._changed.pop((*at, _REMOVAL), None)
        for index, item in entry.items.items() if entry.items else ():
            self._changed.pop((*at, index), None)
            self.drop_steps((*at, index), item)
        for key, step in (entry.undo.steps or {}).items() if entry.undo else ():
            self._forget((*at, UNDO, key), step)

    def listed(self) -> list[Change]:
        return [
            *(Change((key,), entry=entry) for key, entry in self._whole.items()),
            *(_change(at, changed) for at, changed in self._changed.items()),
        ]

    def with_outputs(self) -> Iterator[Entry | Item]:
        """The changed entries and items, and all that is reported with them, whose output is in memory."""
        items = [changed for changed in self._changed.values() if isinstance(changed, Item)]
        inner = [entry for item in items for _, entry in entries_of(item.steps)]
        inner += (entry for _, entry in entries_of(self._whole))
        inner_items = (item for entry in inner if entry.items for item in entry.items.values())
        found = (*self._changed.values(), *inner, *inner_items)
        return iter({id(each): each for each in found if each and each.output is not UNSET}.values())

    def clear(self) -> None:
        self._changed, self._whole = {}, {}


def _change(at: Address, changed: Entry | Item | None) -> Change:
    if changed is None:
        return Change(at[:-1])
    return Change(at, changed) if isinstance(changed, Item) else Change(at, entry=_alone(changed))


def _alone(entry: Entry) -> Entry:
    if entry.undo and entry.undo.steps:
        entry = replace(entry, undo=replace(entry.undo, steps={}))
    return replace(entry, items={}) if entry.items else entry


def apply(journal: Journal, changes: Iterable[Change]) -> None:
    """Apply reported changes to a journal."""
    for change in changes:
        if change.item:
            *at, key, index = change.at
            _items(_journal_at(journal, at), key)[index] = change.item
        elif change.entry:
            *at, key = change.at
            _put(_journal_at(journal, at), key, change.entry)
        else:
            *at, key = change.at
            _journal_at(journal, at).pop(key, None)


def entry_at(journal: Journal, at: Address) -> Entry:
    """The entry at an address, which is added if there is none."""
    return _journal_at(journal, list(at[:-1])).setdefault(at[-1], Entry())


def _put(journal: Journal, key: str, entry: Entry) -> None:
    if old := journal.get(key):
        if entry.items is not None and not entry.items:
            entry.items = old.items or {}
        if entry.undo and old.undo and old.undo.steps and not entry.undo.steps:
            entry.undo.steps = old.undo.steps
        if old.phase in (None, "begun") and entry.phase not in (None, "begun"):
            # Compensation follows the order in which steps ended.
            del journal[key]
    journal[key] = entry


def _items(journal: Journal, key: str) -> dict[str, Item]:
    entry = journal.setdefault(key, Entry())
    if entry.items is None:
        entry.items = {}
    return entry.items


def _journal_at(journal: Journal, at: list[str]) -> Journal:
    for key, below in zip(at[::2], at[1::2], strict=True):
        holder = journal[key].undo if below == UNDO else _items(journal, key).setdefault(below, Item())
        assert holder
        if holder.steps is None:
            holder.steps = {}
        journal = holder.steps
    return journal
