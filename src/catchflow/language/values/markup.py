"""Text in which the author's own words can be told from the data that expressions put into it."""

from collections.abc import Sequence

# Where in a text the author's words start and end.
Spans = list[tuple[int, int]]
# Stands for one piece of data in a skeleton.
HOLE = "\0"


class Markup(str):
    """A field's text, which knows the spans that its author wrote.

    The value of a field whose author may write markup. The text is as for any field: nothing is escaped.
    """

    own: Spans

    def __new__(cls, text: str, own: Sequence[tuple[int, int]] = ()) -> "Markup":
        made = super().__new__(cls, text)
        made.own = list(own)
        return made


def taken_apart(text: str) -> tuple[str, list[str]]:
    """The author's words with a HOLE for each piece of data, and those pieces. Text of no known origin is data."""
    own = text.own if isinstance(text, Markup) else []
    skeleton, data, done = [], [], 0
    for start, end in [*own, (len(text), len(text))]:
        if start > done:
            skeleton.append(HOLE)
            data.append(text[done:start])
        skeleton.append(text[start:end].replace(HOLE, "\ufffd"))
        done = end
    return "".join(skeleton), data
