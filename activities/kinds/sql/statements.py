"""Finds the `:name` parameters of a statement, outside its strings, quoted names and comments."""

import re
from dataclasses import dataclass
from functools import lru_cache

# PostgreSQL's and SQLite's together: a connection's URL may be a secret, so the dialect is unknown at load.
_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n]* | /\*.*?(?:\*/|\Z) )
    | (?P<quoted> [eE]'(?:[^'\\]|\\.|'')*+'? | '[^']*+'? | "[^"]*+"? | `[^`]*+`?
        | (?P<tag>\$(?:[^\W\d]\w*+)?\$) .*? (?:(?P=tag)|\Z) )
    | (?<![:\w]) : (?P<parameter>[^\W\d]\w*)
    | (?P<numbered> [$?]\d+ )
    | (?P<word> \w[\w$]* )
    | (?P<end> ; )
    """,
    re.VERBOSE | re.DOTALL,
)
_READING = ("select", "with", "values", "table", "show", "explain", "pragma")
_TRANSACTION = ("begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release", "prepare")
# These take their data from elsewhere than `with`, or reach beyond the connection's database.
_UNSUPPORTED = ("copy", "attach", "vacuum")


@dataclass(frozen=True)
class Statement:
    """A statement, split at its parameters."""

    # Its first word, in small letters.
    verb: str
    # Of its parameters, each once.
    names: tuple[str, ...]
    has_returning: bool
    # Its text, and between the pieces each parameter's number, from 1.
    parts: tuple[str | int, ...]

    @property
    def may_be_query(self) -> bool:
        """Whether it starts as a read does. The database enforces that it is one."""
        return self.verb in _READING

    def numbered(self, mark: str) -> str:
        """Write the statement for a driver, with parameters such as $1."""
        return "".join(part if isinstance(part, str) else f"{mark}{part}" for part in self.parts)


@lru_cache(maxsize=500)
def parsed(text: str) -> Statement:
    """Read one statement. Raises ValueError."""
    words: list[str] = []
    numbers: dict[str, int] = {}
    parts: list[str | int] = []
    position, has_ended = 0, False
    if "\0" in text:
        raise ValueError("a statement can't hold a NUL character")
    for token in _TOKEN.finditer(text):
        if token["comment"]:
            continue
        # The body of a trigger or a function has statements of its own.
        if has_ended and not (words[:1] == ["create"] and "begin" in words):
            raise ValueError("give one statement; for several, use a step for each")
        has_ended = bool(token["end"])
        if token["numbered"]:
            raise ValueError(f"name each parameter, as in :id; found {token[0]:.20}")
        if token["word"]:
            words.append(token["word"].lower())
        elif name := token["parameter"]:
            parts += text[position : token.start()], numbers.setdefault(name, len(numbers) + 1)
            position = token.end()
    if not words:
        raise ValueError("the statement is empty")
    if words[0] in _TRANSACTION:
        raise ValueError(f"each step is a transaction of its own, so `{words[0]}` can't be used")
    if words[0] in _UNSUPPORTED:
        raise ValueError(f"`{words[0]}` is not supported")
    return Statement(words[0], tuple(numbers), "returning" in words, (*parts, text[position:]))
