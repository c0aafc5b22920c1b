"""The `slack` step."""

import html
from functools import partial

from catchflow.activities.kinds.messages.chat import fitted, post
from catchflow.activities.kinds.messages.kinds import Chat
from catchflow.activities.kinds.messages.notices import notice
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json, Object

_MAX_HEADER = 150
_MAX_SECTION = 3000
# Every mention and link is written in angle brackets.
_escape = partial(html.escape, quote=False)


async def perform(chat: Chat, attempt: AttemptContext) -> Json:
    said = notice(chat.alert, chat.title, chat.text, chat.link)
    blocks: list[Object] = [
        {"type": kind, "text": {"type": "plain_text", "text": fitted(words, _escape, limit), "emoji": False}}
        for kind, words, limit in (("header", said.title, _MAX_HEADER), ("section", said.body, _MAX_SECTION))
        if words
    ]
    if said.link:
        link = f"<{_escape(said.link)}|{'Open' if chat.link else 'Open the run'}>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    message = {
        # What a phone or a desktop shows.
        "text": fitted(said.title or said.body, _escape, _MAX_SECTION),
        "blocks": blocks,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }
    return await post(chat, "Slack", message, {}, attempt)
