"""The installed kinds as the keys of a step, a notifier and a trigger."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import create_model

from catchflow.language.kinds import ACTIONS, LISTENERS
from catchflow.language.kinds.contract import StepKind
from catchflow.language.models.fields import Model, OrText

NOTIFIERS = {name: kind for name, kind in ACTIONS.items() if kind.is_notifier}


def _keys(title: str, kinds: Mapping[str, type[Model]]) -> type[Model]:
    fields: dict[str, Any] = {}
    for name, kind in kinds.items():
        shorthand = kind.shorthand_field if issubclass(kind, StepKind) else None
        written: Any = Annotated[kind, OrText(shorthand)] if shorthand else kind
        fields[name] = (written | None, None)
    return create_model(title, __base__=Model, **fields)


if TYPE_CHECKING:
    from catchflow.activities.kinds.completion import ActionKeys as ActionKeys
    from catchflow.activities.kinds.completion import NotifierKeys as NotifierKeys
    from catchflow.triggers.kinds import ListenerKeys as ListenerKeys
else:
    ActionKeys, NotifierKeys = _keys("ActionKeys", ACTIONS), _keys("NotifierKeys", NOTIFIERS)
    ListenerKeys = _keys("ListenerKeys", LISTENERS)
