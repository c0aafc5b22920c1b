"""Replays or discards all the dead letters that a list's filters match.

A replay asks once, and takes no letter that is newer than that question. It goes on if its page is left,
and leaves out letters that would send a write twice until those writes have been seen. If the server stops,
the letters that it had not reached stay in the list.
"""

import asyncio
import secrets
from collections import Counter
from typing import Annotated, Literal

from cachetools import TTLCache
from fastapi import Form, Request
from fastapi.responses import Response
from pydantic import BaseModel, NonNegativeInt

from catchflow.api.refusals import refusal_of
from catchflow.api.routing import Deployed
from catchflow.client.recovery import dead_letters
from catchflow.client.recovery.bulk_replay import AT_ONCE, BulkReplay
from catchflow.client.recovery.consent import RepeatsWritesError
from catchflow.console.dead_letters.letters import discard_chosen
from catchflow.console.site.answers import MAX_HOPS, ask_again
from catchflow.console.site.pages import PAGE_SIZE, go_to, link, new_router, page
from catchflow.engine.start import Author
from catchflow.history.records import NotFoundError

router = new_router()
_KEPT, _KEPT_SECONDS = 20, 86400


def recent_replays() -> TTLCache[str, tuple[BulkReplay, asyncio.Task[None]]]:
    """A cache of the latest bulk replays, for the pages that follow them."""
    return TTLCache(_KEPT, _KEPT_SECONDS)


class _Matching(BaseModel):
    verb: Literal["replay", "discard"]
    flow: str = ""
    code: str = ""
    run: str = ""
    alerts: bool = False
    # The time of the newest letter that the operator was told of. Later ones were not agreed to.
    agreed: str = ""


@router.post("/actions/matching-letters")
async def act(request: Request, deployment: Deployed, asked: Annotated[_Matching, Form()]) -> Response:
    chosen, _ = await dead_letters.choose(
        deployment.client.cluster.temporal,
        deployment.task_queue,
        every=True,
        flow=asked.flow,
        code=asked.code,
        run=asked.run,
        kind="notification" if asked.alerts else None,
    )
    if not asked.agreed:
        causes = Counter(
            (one.held.flow, letter.error["code"])
            for one in chosen
            for letter in one.held.letters.values()
            if letter.error
        )
        newest = max((one.held.created_at for one in chosen), default="")
        shown = {"causes": causes, "newest": newest, "at_once": AT_ONCE, "section": "dead-letters"}
        return page(request, "dead_letters/matching_letters", asked=asked, **shown)
    chosen = [one for one in chosen if one.held.created_at <= asked.agreed]
    if asked.verb == "discard":
        return await discard_chosen(deployment.client, chosen)
    bulk, key = BulkReplay.of(chosen), secrets.token_hex(8)
    task = deployment.replay_in_bulk(bulk, False, Author(by=request.state.caller.name))
    # Its page needs only the report.
    task.add_done_callback(lambda _: chosen.clear())
    request.app.state.bulk_replays[key] = bulk, task
    return go_to(link("/replays/", key))


@router.get("/replays/{key}")
async def progress(request: Request, key: str, hops: NonNegativeInt = 0) -> Response:
    """Show how far a replay of many dead letters has come."""
    if not (found := request.app.state.bulk_replays.get(key)):
        if hops < MAX_HOPS:
            return ask_again(link("/replays/", key), hops)
        raise NotFoundError("No server knows of that replay. The list of dead letters has what is left.")
    bulk, task = found
    error = task.exception() if task.done() and not task.cancelled() else None
    risky = [refused for refused in bulk.refused if isinstance(refused.error, RepeatsWritesError)]
    return page(
        request,
        "dead_letters/bulk_replay",
        total=bulk.total,
        report=bulk.report,
        is_done=task.done(),
        trouble=error and refusal_of(error).error["message"],
        risky=[letter_id for refused in risky for letter_id in refused.letter_ids],
        refused=[refused for refused in bulk.refused if not isinstance(refused.error, RepeatsWritesError)],
        most=PAGE_SIZE,
        section="dead-letters",
    )
