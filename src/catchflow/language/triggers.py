"""What starts a flow by itself."""

from collections.abc import Iterator, Mapping

from catchflow.language.expressions import Path
from catchflow.language.fields import Model
from catchflow.language.values import Object


class Trigger(Model):
    """One entry of a flow's `triggers`."""

    def mistakes(
        self, inputs: dict[str, Object], connections: Mapping[str, str]
    ) -> Iterator[tuple[Path, str]]:
        """What is wrong with it, given the flow's inputs and the URL of each connection."""
        yield from ()
