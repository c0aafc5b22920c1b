"""The worker's secrets, and their removal from all that leaves an activity."""

import base64
import html
import json
import os
import re
import time
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, quote_plus

from catchflow.language.calls import REDACTED
from catchflow.language.errors import StepError
from catchflow.language.values import Json, nearest, to_json

_PREFIX = "CATCHFLOW_SECRET_"
_REREAD_SECONDS = 1.0
# A shorter secret would match ordinary data, so it is looked for only in the steps that use it.
_DISTINCTIVE_LENGTH = 8


class Secrets:
    """From CATCHFLOW_SECRET_NAME, else the file NAME in CATCHFLOW_SECRETS_DIR, which may be rotated."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._read_at = -_REREAD_SECONDS
        self.distinctive: frozenset[str] = frozenset()

    def refresh(self) -> None:
        if time.monotonic() - self._read_at < _REREAD_SECONDS:
            return
        folder = os.environ.get("CATCHFLOW_SECRETS_DIR")
        files = [file for file in Path(folder).glob("[!.]*") if file.is_file()] if folder else []
        self._values = {f.name.upper(): f.read_text("utf-8-sig", "replace").rstrip("\r\n") for f in files} | {
            name.removeprefix(_PREFIX).upper(): value
            for name, value in os.environ.items()
            if name.startswith(_PREFIX)
        }
        self._read_at = time.monotonic()
        self.distinctive = frozenset(v for v in self._values.values() if len(v) >= _DISTINCTIVE_LENGTH)

    def __getitem__(self, name: str) -> str:
        if not self._values.get(name.upper()):
            raise StepError(
                "missing_secret",
                f"The worker has no secret {name}{nearest(name, self._values.keys() - {name.upper()})}.",
                type="data",
                suggestion=f"Set {_PREFIX}{name.upper()} in the worker's environment.",
            )
        return self._values[name.upper()]


def _spellings(secret: str) -> set[str]:
    """The forms in which a service may echo a secret."""
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, secret.strip(), escaped, escaped.replace("/", "\\/"), to_json(secret).decode()[1:-1]}
    forms |= {html.escape(secret), repr(secret)[1:-1]}
    for encoded in (
        quote(secret, safe=""),
        quote(secret),
        quote_plus(secret),
        quote(secret, "!$&'()*+,/:;=?@"),
    ):
        forms |= {encoded, re.sub("%..", lambda match: match[0].lower(), encoded)}
    data = secret.encode()
    forms.add(base64.b64encode(data).decode())
    # Inside longer base64, as in Basic auth, it has one of three alignments, and its neighbours blur its ends.
    for offset in range(3):
        whole = base64.b64encode(bytes(offset) + data).decode()
        middle = whole[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        if len(middle) >= _DISTINCTIVE_LENGTH:
            forms |= {middle, middle.replace("+", "-").replace("/", "_")}
    return forms - {""}


class Redactor:
    def __init__(self, secrets: frozenset[str]) -> None:
        self._forms = sorted(
            {form for secret in secrets for form in _spellings(secret)}, key=len, reverse=True
        )
        self._in_json = [to_json(form)[1:-1] for form in self._forms]

    def __call__(self, value: Json) -> Json:
        if not self._forms:
            return value
        data = to_json(value)
        return self._walk(value) if any(form in data for form in self._in_json) else value

    def _walk(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self._walk(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if isinstance(value, str):
            for form in self._forms:
                value = value.replace(form, REDACTED)
            return value
        return REDACTED if str(value) in self._forms else value

    def binary(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form.encode(), REDACTED.encode())
        return data


redactor = lru_cache(maxsize=256)(Redactor)
