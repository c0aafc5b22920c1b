"""Hides the credentials that an author has written out in a step's fields."""

import re

from catchflow.language.kinds import ACTIONS
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.values import Json

_USERINFO = re.compile(r"(?<=://)[^/?#]*@")
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|token|secret|api-?key", re.IGNORECASE)


def without_userinfo(url: str) -> str:
    return _USERINFO.sub("", url, count=1)


def masked(kind: str, fields: Json) -> Json:
    """A step's fields for records and alerts, without credentials that the author wrote out in full."""
    if kind not in ACTIONS or not isinstance(fields, dict):
        return fields
    shown = dict(fields)
    if isinstance(fields.get("url"), str):
        shown["url"] = without_userinfo(fields["url"])
    if isinstance(headers := fields.get("headers"), dict):
        shown["headers"] = {k: REDACTED if _CREDENTIAL_HEADER.search(k) else v for k, v in headers.items()}
    return shown | {key: REDACTED for key in ACTIONS[kind].credential_fields if key in fields}
