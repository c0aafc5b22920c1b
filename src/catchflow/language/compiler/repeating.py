"""Compiles the settings of a `repeat` step, each of which sees other names."""

from catchflow.language.compiler.references import References
from catchflow.language.loading.problems import Place
from catchflow.language.models.repeating import Repeat
from catchflow.language.plan import Node
from catchflow.language.values import Object


def body_of(repeat: Repeat, is_state_an_id: bool) -> Object:
    """The compiled settings of a `repeat`. A step whose id is `state` keeps that name."""
    has_state = bool(repeat.given("state", "next")) and not is_state_an_id
    return repeat.written() | {"max": repeat.max, "has_state": has_state}


def check(node: Node, place: Place, references: References, outside: set[str], inside: set[str]) -> None:
    """Check the expressions of a `repeat`.

    `outside` has the names before it, and `inside` those at the end of a round.
    """
    body = node.body
    seen = {"state": outside, "max": outside, "while": outside | set(node.item_names)}
    for key in ("state", "next", "until", "while", "every", "max"):
        references.check_templates(body.get(key), place / key, seen.get(key, inside))
    for key in ("until", "while", "max"):
        references.check_one_expression(body.get(key), place / key)
