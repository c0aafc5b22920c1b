"""The worker's secrets, and their removal from all that leaves an activity."""

import os
import time
from functools import lru_cache
from pathlib import Path

from catchflow.language.errors import StepError
from catchflow.language.masking.redaction import Finder, Index, Redactor, WholeTextFinder
from catchflow.language.masking.secret_parts import DISTINCTIVE_LENGTH
from catchflow.language.values import nearest
from catchflow.language.values.charsets import decode_text

_PREFIX = "CATCHFLOW_SECRET_"
_REREAD_SECONDS = 1.0


class Secrets:
    """The secrets by name.

    Each comes from CATCHFLOW_SECRET_NAME, or else from the file NAME in CATCHFLOW_SECRETS_DIR, which may be
    rotated.
    """

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._read_at = -_REREAD_SECONDS
        # Those long enough to be looked for everywhere, and not only in the steps that use them.
        self.distinctive: frozenset[str] = frozenset()

    def refresh(self) -> None:
        """Read the secrets again, once a second at most."""
        if time.monotonic() - self._read_at < _REREAD_SECONDS:
            return
        folder = os.environ.get("CATCHFLOW_SECRETS_DIR")
        files = [file for file in Path(folder).glob("[!.]*") if file.is_file()] if folder else []
        self._values = {file.name.upper(): _text_of(file) for file in files} | {
            name.removeprefix(_PREFIX).upper(): value
            for name, value in os.environ.items()
            if name.startswith(_PREFIX)
        }
        self._read_at = time.monotonic()
        self.distinctive = frozenset(v for v in self._values.values() if len(v) >= DISTINCTIVE_LENGTH)

    def __getitem__(self, name: str) -> str:
        if not self._values.get(name.upper()):
            is_there = name.upper() in self._values
            why = ": it is empty, or its file is not UTF-8 text" if is_there else nearest(name, self._values)
            raise StepError(
                "missing_secret",
                f"The worker has no secret {name}{why}.",
                type="data",
                suggestion=f"Set {_PREFIX}{name.upper()} in the worker's environment.",
            )
        return self._values[name.upper()]


def _text_of(file: Path) -> str:
    """A file that is not text, such as a key store, holds no secret that a step could send."""
    try:
        return decode_text(file.read_bytes(), encoding="utf-8").replace("\r\n", "\n").rstrip("\r\n")
    except ValueError:
        return ""


@lru_cache(maxsize=256)
def redactor(secrets: frozenset[str]) -> Redactor:
    return Redactor(*finders(secrets))


@lru_cache(maxsize=256)
def finders(secrets: frozenset[str]) -> list[Finder]:
    """What finds these secrets. Short ones are found only whole."""
    short = {secret for secret in secrets if len(secret) < DISTINCTIVE_LENGTH}
    found: list[Finder] = [Index(secrets - short)] if secrets - short else []
    return [*found, WholeTextFinder(short)] if short else found
