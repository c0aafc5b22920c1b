"""The `discord` step."""

import re
from functools import partial

from catchflow.activities.kinds.messages.chat import fitted, post
from catchflow.activities.kinds.messages.kinds import Chat
from catchflow.activities.kinds.messages.notices import notice
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json

_MAX_TITLE = 256
_MAX_DESCRIPTION = 4096
_escape = partial(re.compile(r"[\\*_~`|<>\[\]#-]").sub, r"\\\g<0>")


async def perform(chat: Chat, attempt: AttemptContext) -> Json:
    said = notice(chat.alert, chat.title, chat.text, chat.link)
    embed = {
        # The title carries the link.
        "title": fitted(said.title or "Open" * bool(said.link), _escape, _MAX_TITLE),
        "description": fitted(said.body, _escape, _MAX_DESCRIPTION),
        "url": said.link,
    }
    message = {"embeds": [{k: v for k, v in embed.items() if v}], "allowed_mentions": {"parse": []}}
    # Without `wait`, Discord answers before it knows whether the message was saved.
    return await post(chat, "Discord", message, {"wait": True}, attempt)
