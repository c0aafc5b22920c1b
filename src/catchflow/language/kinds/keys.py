"""The installed kinds as the keys of a step and of a notifier."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import create_model

from catchflow.language.kinds import ACTIONS
from catchflow.language.kinds.contract import StepKind
from catchflow.language.models.fields import Model, OrText

NOTIFIERS = {name: kind for name, kind in ACTIONS.items() if kind.is_notifier}


def _keys(title: str, kinds: Mapping[str, type[StepKind]]) -> type[Model]:
    fields: dict[str, Any] = {}
    for name, kind in kinds.items():
        written: Any = Annotated[kind, OrText(kind.shorthand_field)] if kind.shorthand_field else kind
        fields[name] = (written | None, None)
    return create_model(title, __base__=Model, **fields)


if TYPE_CHECKING:
    from catchflow.activities.kinds.completion import ActionKeys as ActionKeys
    from catchflow.activities.kinds.completion import NotifierKeys as NotifierKeys
else:
    ActionKeys, NotifierKeys = _keys("ActionKeys", ACTIONS), _keys("NotifierKeys", NOTIFIERS)
