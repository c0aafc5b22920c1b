"""What `slack` and `discord` share: fitting text to a limit, and posting to a webhook."""

from collections.abc import Callable, Iterable
from itertools import islice

from catchflow.activities.kinds.http.kind import Http
from catchflow.activities.kinds.http.messages import Response
from catchflow.activities.kinds.http.step import exchange
from catchflow.activities.kinds.messages.kinds import Chat
from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Object

_CUT = "… (cut)"


def without_mentions(text: str) -> str:
    """Text that notifies no whole channel.

    A word joiner after @ is invisible, and keeps any service from seeing a mention.
    """
    for word in ("everyone", "here", "channel", "all"):
        text = text.replace(f"@{word}", f"@\u2060{word}")
    return text


def fitted(text: str, escape: Callable[[str], str], limit: int) -> str:
    """Text that is escaped, and cut to the limit between escapes."""
    return joined(map(escape, without_mentions(text[: limit + 1])), escape, limit)


def joined(pieces: Iterable[str], escape: Callable[[str], str], limit: int) -> str:
    """As many whole pieces as fit. The limit counts UTF-16 units, the stricter reading."""
    kept = list(islice(pieces, limit + 1))
    widths = [len(piece.encode("utf-16-le")) // 2 for piece in kept]
    if (excess := sum(widths) - limit) <= 0:
        return "".join(kept)
    while excess > -len(escape(_CUT)):
        excess -= widths.pop()
    return "".join(kept[: len(widths)]) + escape(_CUT)


async def post(chat: Chat, service: str, message: Object, query: Object, attempt: AttemptContext) -> Object:
    """Post a message to a chat's webhook."""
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


async def _status(response: Response, attempt: AttemptContext) -> Object:
    return {"status": response.status}
