"""Checks the ids that a flow declares, and what its expressions refer to."""

from dataclasses import dataclass, field

from catchflow.language.expressions import is_template, parse, templates_in
from catchflow.language.expressions.functions import FUNCTIONS
from catchflow.language.loading.problems import Place, Problem
from catchflow.language.values import Json, Object, nearest

_RUN_FIELDS = ("id", "flow", "started_at", "url", "status")
GLOBAL_NAMES = frozenset({"input", "run", "submission"})
RESERVED = {*GLOBAL_NAMES, "item", "index", "error", "secrets", "loop", "range", "self"}
RESERVED |= {"true", "false", "none", "True", "False", "None", "and", "or", "not", "in", "is", "if", "else"}
# Finding the nearest name is slow in a large flow.
_MAX_HINTS = 20


@dataclass
class References:
    """Tracks a flow's step ids, and checks each expression against the names that it can see."""

    inputs: dict[str, Object]
    problems: list[Problem]
    ids: dict[str, Place] = field(default_factory=dict)
    # Reported at the end, when a step that comes too late can be told from one that doesn't exist.
    _unknown: list[tuple[str, set[str], Place]] = field(default_factory=list)

    def _refuse(self, place: Place, message: str) -> None:
        self.problems.append(place.problem(message))

    def declare(self, step_id: str | None, place: Place, names: set[str]) -> None:
        """Check a step's id, and add it to the `names` that later expressions can see."""
        if step_id is None:
            return
        if step_id in RESERVED or step_id.endswith("_error"):
            self._refuse(place / "id", f"the id {step_id!r} would hide a built-in name; choose another")
        first = self.ids.setdefault(step_id, place)
        if first.at != place.at:
            line = (first / "id").problem("").line
            self._refuse(place / "id", f"the id {step_id!r} is also used{f' on line {line}' * bool(line)}")
        names.update((step_id, f"{step_id}_error"))

    def check_one_expression(self, value: Json, place: Place) -> None:
        """Report a value that is text, and not one whole expression."""
        try:
            if isinstance(value, str) and not (is_template(value) and parse(value).is_whole):
                self._refuse(place, f"wanted one expression, all inside {{{{ }}}}; found {value!r:.60}")
        except ValueError:
            return  # `check_templates` reports it.

    def check_templates(self, value: Json, place: Place, names: set[str], shared: bool = False) -> bool:
        """Report mistakes in the value's templates, and return whether any uses a secret."""
        secret = False
        for at, source in templates_in(value, place.at):
            here = Place(place.source, at)
            try:
                uses = parse(source).uses
            except ValueError as error:
                self._refuse(here, str(error))
                continue
            for root, *rest in uses:
                secret |= root == "secrets"
                if root not in names:
                    self._unknown.append((str(root), set(names), here))
                elif root == "secrets" and not rest:
                    self._refuse(here, "name the secret, as in secrets.API_KEY")
                elif root == "run" and rest and rest[0] not in _RUN_FIELDS:
                    self._refuse(here, f"`run` has the fields {', '.join(_RUN_FIELDS)}; found {rest[0]!r}")
                elif root == "input" and rest and not shared:
                    self._check_input_name(str(rest[0]), here)
        return secret

    def _check_input_name(self, name: str, place: Place) -> None:
        inputs = self.inputs
        if inputs and name not in inputs:
            self._refuse(place, f"`inputs` declares no {name!r}{nearest(name, inputs)}")

    def report_unknown_names(self) -> None:
        """Report the names that had no value.

        Call it last, when all ids are known and the hints can be exact.
        """
        for number, (name, names, place) in enumerate(self._unknown):
            if name == "secrets":
                message = "secrets are only for the fields of steps that do I/O; here one would be stored"
            elif name.removesuffix("_error") in self.ids:
                where = "later, beside this one, or inside a loop or an `in_doubt` check"
                message = f"{name!r} has no value here: that step runs {where}"
            elif name in ("item", "index", "error"):
                message = f"{name!r} only exists inside {'an error rule' if name == 'error' else 'a loop'}"
            elif name in FUNCTIONS:
                message = f"{name!r} is a function; call it, as in {name}()"
            elif name == "state":
                message = "'state' only exists in the rounds of a `repeat` that has `state` or `next`"
            else:
                message = f"unknown name {name!r}{nearest(name, names) if number < _MAX_HINTS else ''}"
            self._refuse(place, message)
