"""What `slack` and `discord` share: fitting text to a limit, and posting to a webhook."""

from collections.abc import Callable

import httpx

from catchflow.activities.kinds.http.kind import Http
from catchflow.activities.kinds.http.step import exchange
from catchflow.activities.kinds.messages.kinds import Chat
from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Object

_CUT = "… (cut)"


def fitted(text: str, escape: Callable[[str], str], limit: int) -> str:
    """Escaped, and cut between escapes. The limit counts UTF-16 units, the stricter reading."""
    text = text[: limit + 1]
    # A word joiner after @ is invisible, and keeps any service from seeing a mention.
    for word in ("everyone", "here", "channel", "all"):
        text = text.replace(f"@{word}", f"@\u2060{word}")
    pieces = [escape(character) for character in text]
    widths = [len(piece.encode("utf-16-le")) // 2 for piece in pieces]
    if (excess := sum(widths) - limit) <= 0:
        return "".join(pieces)
    while excess > -len(escape(_CUT)):
        excess -= widths.pop()
    return "".join(pieces[: len(widths)]) + escape(_CUT)


async def post(chat: Chat, service: str, message: Object, query: Object, attempt: AttemptContext) -> Object:
    request = Http.model_construct(
        method="POST", url=chat.url, connection=chat.connection, query=query, json_=message, delivery=True
    )
    try:
        # The URL's path is the credential, so messages leave it out.
        return await exchange(request, attempt, _status, f"The message to {service}")
    except StepError as failure:
        if failure.error["status"] in (401, 403, 404, 410) or failure.error["code"] == "bad_redirect":
            failure.error["suggestion"] = "Check the webhook's URL, and that its channel still exists."
        raise


async def _status(response: httpx.Response, attempt: AttemptContext) -> Object:
    return {"status": response.status_code}
