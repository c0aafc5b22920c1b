"""Why a run or an item failed, in the terms by which incidents, digests and bulk actions group failures."""

import re
from typing import Literal

from msgspec import Struct

from catchflow.engine.record.shapes import RunRecord
from catchflow.language.errors import Error
from catchflow.language.values import digest

# Why a failed run is no work for anybody. A `part` is a subflow, an on-error run or a replay, whose failure
# is its caller's or a dead letter's.
Exemption = Literal["dry_run", "rejected", "part"]

_INCIDENT_ID = re.compile(r"inc-[0-9a-f]{12}")
_FROM_OUTSIDE = ("partner", "timeout", "connection")
# Messages begin with what was tried, such as "GET https://shop/orders" or "The mail to ann through relay".
_HOST = re.compile(
    r"(?:://(?:[^\s/@]*@)?|^The (?:mail|publish) to .*? (?:through|on) )([\w.:\[\]*-]{0,260}[\w\]*])"
)


class Cause(Struct, frozen=True):
    """What a failure came from: a flow's step, a code, and for a service its status and host.

    Failures that have the same one are one incident. `flow` is the run's, even if a subflow failed it.
    """

    flow: str
    step: str | None
    code: str
    status: int | None = None
    host: str | None = None

    @classmethod
    def of(cls, flow: str, error: Error) -> "Cause":
        return cls(flow, error["step"], error["code"], error["status"], _host(error))

    @property
    def id(self) -> str:
        """The id of its incident, which is the same in every process and on every night."""
        return f"inc-{digest(self.flow, self.step, self.code, self.status, self.host)[:12]}"


def is_incident_id(text: str) -> bool:
    return bool(_INCIDENT_ID.fullmatch(text))


def _host(error: Error) -> str | None:
    """The host that an error came from.

    It is read from the message, which has had its secrets removed, and which errors of every release have.
    """
    found = error["type"] in _FROM_OUTSIDE and _HOST.search(error["detail"] or error["message"])
    return found[1].lower() if found else None


class Diagnosis(Struct, frozen=True):
    """What a failed run says of itself in its memo, so that lists need not read its history."""

    cause: Cause
    exemption: Exemption | None = None

    @classmethod
    def of(cls, record: RunRecord, error: Error) -> "Diagnosis":
        cause = Cause.of(record["flow"], error)
        if record["dry_run"] or record["role"] == "test":
            return cls(cause, "dry_run")
        if record["role"] not in ("run", "detached", "workflow"):
            return cls(cause, "part")
        return cls(cause, "rejected" if (error["type"], error["code"]) == ("approval", "rejected") else None)
