"""Finds the kinds that installed packages, Catchflow among them, name in their entry points."""

import inspect
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from catchflow.language.errors import CatchflowError
from catchflow.language.models.fields import Model

log = logging.getLogger(__name__)
K = TypeVar("K", bound=Model)

# Each call reads every installed package's metadata.
_entry_points = cache(entry_points)


class Registry(Mapping[str, type[K]]):
    """The kinds of one entry point group, by name. They are imported on first use.

    Another package's kind that can't be used is left out with a warning, so that it stops only its own flows.
    """

    def __init__(self, group: str, contract: type[K], noun: str, reserved: Collection[str]) -> None:
        self._group, self._contract, self._noun, self.reserved = group, contract, noun, reserved
        self._unusable: dict[str, str] = {}

    def __getitem__(self, name: str) -> type[K]:
        return self._kinds[name]

    def __contains__(self, name: object) -> bool:
        return name in self._kinds

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)

    def refuse_unusable(self, written: Any) -> None:
        """Raise ValueError with the reason if one of the keys names a kind that was left out."""
        for name, why in self._unusable.items():
            if isinstance(written, dict) and name in written:
                raise ValueError(why)

    @cached_property
    def _kinds(self) -> dict[str, type[K]]:
        entries = _entry_points().select(group=self._group)
        kinds = {entry.name: entry.load() for entry in entries if _is_built_in(entry)}
        if not kinds:
            raise CatchflowError(
                f"Catchflow's installation is older than its source, and lists no {self._noun}s. "
                "Install it again: in its folder, run `pip install --editable .`"
            )
        others = [entry for entry in entries if not _is_built_in(entry)]
        taken = {*kinds, *self.reserved, *dir(Model)}
        for entry in others:
            try:
                if entry.name in taken:
                    raise ValueError("Catchflow uses that name itself")
                if rivals := [e.value for e in others if e.name == entry.name and e.value != entry.value]:
                    raise ValueError(f"{rivals[0]} has the same name")
                kinds[entry.name] = self._checked(entry)
            except Exception as error:  # Importing a package can raise anything.
                why = f"the {self._noun} {entry.name!r} ({entry.value}) can't be used: {error}"
                log.warning("Warning: %s", why, extra={"event": "kind_unusable"})
                if entry.name not in taken:
                    self._unusable[entry.name] = why
        return dict(sorted(kinds.items()))

    def _checked(self, entry: EntryPoint) -> type[K]:
        if not re.fullmatch(r"[a-z]([a-z0-9_]{0,38}[a-z0-9])?", entry.name):
            raise ValueError("wanted a name of up to 40 small letters, digits and _, starting with a letter")
        kind = entry.load()
        if not (isinstance(kind, type) and issubclass(kind, self._contract)):
            raise ValueError(f"wanted a subclass of catchflow.kinds.{self._contract.__name__}")
        if inspect.isabstract(kind):
            raise ValueError(f"it has no method {' or '.join(sorted(kind.__abstractmethods__))}")
        # A model that can't be built would otherwise take the model of every flow with it.
        kind.model_json_schema()
        # A misspelt credential would be shown.
        for key in getattr(kind, "credential_fields", ()):
            if key not in kind.keys():  # noqa: SIM118 (it is no dict)
                raise ValueError(f"its credential_fields name {key!r}, which is not one of its keys")
        return kind


def _is_built_in(entry: EntryPoint) -> bool:
    return entry.value.startswith("catchflow.")
