"""The `call` step."""

from pydantic import Field

from catchflow.language.kinds.action import Action
from catchflow.language.models.fields import Name, Templated
from catchflow.language.values import Json


class Call(Action):
    """A Python function registered with `@catchflow.step`."""

    knows_if_sent = False

    name: Name
    with_: Templated[dict[str, Json]] = Field({}, alias="with")
