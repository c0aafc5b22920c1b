"""The `slack` step."""

from itertools import chain

from catchflow.activities.kinds.messages.chat import fitted, joined, post
from catchflow.activities.kinds.messages.kinds import Chat
from catchflow.activities.kinds.messages.notices import notice
from catchflow.activities.kinds.messages.slack_markup import escape, has_markup, pieces
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json, Object

_MAX_HEADER = 150
_MAX_SECTION = 3000


async def perform(chat: Chat, attempt: AttemptContext) -> Json:
    """Post a message or an alert to Slack."""
    said = notice(chat.alert, chat.title, chat.text, chat.link)
    blocks = [_plain("header", said.title, _MAX_HEADER)] if said.title else []
    marked_up = ""
    if chat.text and has_markup(chat.text):
        # A sample alert says first that it is one.
        before = map(escape, said.body.removesuffix(chat.text))
        marked_up = joined(chain(before, pieces(chat.text, _MAX_SECTION)), escape, _MAX_SECTION)
        blocks.append(_section(marked_up))
    elif said.body:
        blocks.append(_plain("section", said.body, _MAX_SECTION))
    if said.link:
        blocks.append(_section(f"<{escape(said.link)}|{'Open' if chat.link else 'Open the run'}>"))
    leads_with_markup = bool(marked_up) and not said.title
    message = {
        # What a phone or a desktop shows.
        "text": marked_up if leads_with_markup else fitted(said.title or said.body, escape, _MAX_SECTION),
        "blocks": blocks,
        "mrkdwn": leads_with_markup,
        "unfurl_links": False,
        "unfurl_media": False,
    }
    return await post(chat, "Slack", message, {}, attempt)


def _plain(kind: str, words: str, limit: int) -> Object:
    return {
        "type": kind,
        "text": {"type": "plain_text", "text": fitted(words, escape, limit), "emoji": False},
    }


def _section(markup: str) -> Object:
    # Without `verbatim`, Slack would make links and mentions of whatever looks like one.
    return {"type": "section", "text": {"type": "mrkdwn", "text": markup, "verbatim": True}}
