"""The values that a run's expressions saw, beside those that they will see after a correction."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import UNSET

from catchflow.language.errors import StepError
from catchflow.language.expressions import Path, parse, pruned, render, templates_in, uses_of
from catchflow.language.values import Json, digest


@dataclass
class Known:
    """A value before and after. They are one object if it stays. `old` is UNSET if there was none, or none is at hand."""

    old: Json
    new: Json
    _verdicts: dict[Path, bool] = field(default_factory=dict)

    def differs_at(self, path: Path = ()) -> bool:
        """Whether the part at this path has changed."""
        if self.old is UNSET:
            return True
        if self.old is not self.new and path not in self._verdicts:
            old, new = (digest(pruned({"": value}, [("", *path)])) for value in (self.old, self.new))
            self._verdicts[path] = old != new
        return self._verdicts.get(path, False)

    def map(self, convert: Callable[[Json], Json]) -> "Known":
        return Known(UNSET if self.old is UNSET else convert(self.old), convert(self.new))


@dataclass
class Comparison:
    """The names in a scope: `known` with both of their values, or only known to have `changed`.

    A name that is in neither field keeps its value, which is not at hand.
    """

    known: dict[str, Known] = field(default_factory=dict)
    # By name, the parts of a value that only running the steps will tell.
    changed: dict[str, list[Path]] = field(default_factory=dict)

    def copy(self) -> "Comparison":
        return Comparison(dict(self.known), dict(self.changed))

    def put(self, name: str, value: Known | None) -> None:
        """Set a name's values. None says that it stays, and is not at hand."""
        self.known.pop(name, None)
        self.changed.pop(name, None)
        if value:
            self.known[name] = value

    def change(self, name: str, parts: Iterable[Path] = ((),)) -> None:
        """Note that these parts of a name will change, to values that are not at hand."""
        self.put(name, None)
        self.changed[name] = list(parts)

    def bind(self, name: str, written: Json, source: "Comparison") -> None:
        """Give the name to what `written` evaluates to in `source`."""
        if value := source.evaluate(written):
            self.put(name, value)
        elif isinstance(written, dict) and not uses_of(list(written)):
            self.change(name, [(key,) for key, part in written.items() if source.differs(part)])
        else:
            self.change(name, [()] * source.differs(written))

    def touched(self, uses: Iterable[Path]) -> Path | None:
        """The first of these that may have another value."""
        for path in uses:
            name, rest = str(path[0]), path[1:]
            if name in self.known and self.known[name].differs_at(rest):
                return path
            if any(_overlap(part, rest) for part in self.changed.get(name, ())):
                return path
        return None

    def differs(self, written: Json) -> bool:
        """Whether any template in a value may give something else."""
        touched = (source for _, source in templates_in(written) if self.touched(parse(source).uses))
        return any(not (value := self.evaluate(source)) or value.differs_at() for source in touched)

    def evaluate(self, written: Json) -> Known | None:
        """A value's results before and after. None if it will fail, or needs what is not at hand."""
        if not self.can_evaluate(written):
            return None
        try:
            new = self.new_value(written)
        except StepError:
            return None
        if not self.touched(uses := uses_of(written)):
            return Known(new, new)
        old = {str(path[0]): self.known[str(path[0])].old for path in uses}
        if all(value is not UNSET for value in old.values()):
            with suppress(StepError):
                return Known(render(written, old), new)
        return Known(UNSET, new)

    def can_evaluate(self, written: Json) -> bool:
        templates = (parse(source) for _, source in templates_in(written))
        return all(not t.calls and all(path[0] in self.known for path in t.uses) for t in templates)

    def new_value(self, written: Json) -> Json:
        """A value's result after the correction, if `can_evaluate` holds for it. Raises StepError."""
        return render(written, {name: value.new for name, value in self.known.items()})


def _overlap(one: Path, other: Path) -> bool:
    return all(str(a) == str(b) for a, b in zip(one, other, strict=False))
