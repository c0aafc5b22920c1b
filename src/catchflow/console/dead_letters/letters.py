"""The pages of dead letters."""

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client import Client
from catchflow.client.monitoring.letter_counts import Total
from catchflow.client.recovery import advice, consent, dead_letters, replays
from catchflow.client.recovery.dead_letters import BeingReplayedError
from catchflow.console.repair.form import RepairForm
from catchflow.console.site.pages import (
    MAX_EDITED_BYTES,
    PAGE_SIZE,
    as_json,
    go_to,
    link,
    new_router,
    page,
    typed_in,
)
from catchflow.engine.start import Author
from catchflow.history.holders import Held
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Json, Object, parse_json, size
from catchflow.language.wording import counted

router = new_router()
# Then the page is sent with what has been counted, and fills in by itself.
_PATIENCE_SECONDS = 0.3


@router.get("/dead-letters")
async def listed(
    request: Request, deployment: Deployed, alerts: bool = False, skip: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """Show a page of dead letters, or with `alerts` of undelivered notifications."""
    filters = {name: request.query_params.get(name, "").strip() or None for name in ("flow", "code", "run")}
    temporal, kind = deployment.client.cluster.temporal, "notification" if alerts else None
    shown: list[Held] = []
    passed = 0
    async with aclosing(
        dead_letters.matching(temporal, scope=deployment.task_queue, kind=kind, **filters)
    ) as all_:
        while passed <= skip + PAGE_SIZE and (held := await anext(all_, None)):
            indexes = list(held.held.letters)
            if wanted := indexes[max(0, skip - passed) : skip + PAGE_SIZE - passed]:
                shown.append(held.only(wanted))
            passed += len(indexes)
    reading = asyncio.gather(*map(partial(dead_letters.remaining, temporal), shown))
    # The last page has its own count. A later one could name a letter that no page has.
    if is_last := passed <= skip + PAGE_SIZE:
        total, current = None, await reading
    else:
        counting = request.app.state.letter_counts.total(
            **filters, kind=kind, shown=[held.id for held in shown], patience=_PATIENCE_SECONDS
        )
        total, current = await asyncio.gather(counting, reading)
    letters = [entry for held in current if held for entry in _with_replays(held)]
    return page(
        request,
        "dead_letters/dead_letters",
        letters=letters,
        total=total or Total(skip + len(letters), is_counting=False),
        skip=skip,
        next_skip=None if is_last else skip + PAGE_SIZE,
        filters=filters,
        alerts=alerts,
        flows=sorted({*deployment.project.names, filters["flow"] or ""} - {""}),
    )


def _with_replays(held: Held) -> list[Object]:
    """Each entry, with the `replay` that has it, if one does."""
    return [entry | {"replay": held.replay_of(entry["id"].rpartition("/")[2])} for entry in held.entries()]


async def _letter_page(
    request: Request, client: Client, held: Held, refused: RepairForm | None = None, typed: str | None = None
) -> Response:
    (letter,) = _with_replays(held)
    letter["advice"] = await advice.for_letter(client.cluster.temporal, held)
    form = refused or RepairForm.offered(
        letter, (letter["error"]["path"] or "").partition(f"[{letter['index']}]/")[2]
    )
    if typed is None and size(letter["item"]) <= MAX_EDITED_BYTES:
        # A message is the text that arrived, which may be no JSON at all.
        typed = letter["item"] if letter["kind"] == "message" else as_json(letter["item"])
    status = 422 if refused else 200
    return page(
        request,
        "dead_letters/dead_letter",
        status,
        letter=letter,
        typed=typed,
        form=form,
        section="dead-letters",
    )


@router.get("/dead-letters/{letter_id:path}")
async def shown(request: Request, deployment: Deployed, letter_id: str) -> Response:
    (held,) = await dead_letters.by_id(temporal := deployment.client.cluster.temporal, [letter_id])
    return await _letter_page(
        request, deployment.client, await dead_letters.remaining(temporal, held) or held
    )


async def _chosen(request: Request, client: Client) -> tuple[list[Held], list[str]]:
    """The ticked letters, and the ids of those that have gone since the page was loaded."""
    letter_ids = [str(letter_id) for letter_id in (await request.form()).getlist("letter")]
    if not letter_ids:
        raise CatchflowError("No dead letter is selected. Tick some first.")
    return await dead_letters.still_there(client.cluster.temporal, letter_ids)


@router.post("/actions/replay")
async def replay(request: Request, deployment: Deployed) -> Response:
    """Replay the chosen dead letters, with the form's corrections."""
    form, (chosen, gone) = await request.form(), await _chosen(request, deployment.client)
    corrected: list[Json] = []
    typed = await typed_in(request)
    repair = RepairForm.typed(typed)

    async def again(error: CatchflowError) -> Response:
        repair.refuse(error)
        repair.refusal = repair.refusal.removesuffix(" Correct it with --item.")
        return await _letter_page(request, deployment.client, chosen[0], repair, typed.get("item"))

    if "item" in form:
        if len(form.getlist("letter")) != 1:
            raise CatchflowError("An item corrects one dead letter.")
        try:
            corrected = [parse_json(str(form["item"]))]
        except ValueError as error:
            return await again(CatchflowError(f"This is not valid JSON: {error}."))
    ready, rows = [], _refused(gone, dead_letters.GONE)
    for held in chosen:
        try:
            ready.append(
                await deployment.replaying(held, corrected, repair.step or None, repair.corrections())
            )
            rows += _refused(replays.left_out(held, ready[-1]), replays.TAKEN)
        except CatchflowError as error:
            if corrected or "comment" in form:
                return await again(error)
            if len(chosen) == 1 and not isinstance(error, BeingReplayedError):
                raise
            rows += _refused(held.letter_ids, str(error))
    agreed = {replaying.chosen.id: str(form.get(f"agreed {replaying.chosen.id}", "")) for replaying in ready}
    needed = {replaying.chosen.id: consent.needed(replaying.effects) for replaying in ready}
    if any(needed[holder] not in ("", agreed[holder]) for holder in needed):
        fields = [(name, value) for name, value in form.multi_items() if not name.startswith("agreed ")]
        fields += [(f"agreed {holder}", value) for holder, value in needed.items()]
        effects = [replaying.effects for replaying in ready]
        return page(request, "dead_letters/replay", effects=effects, fields=fields)
    author = Author(by=request.state.caller.name, comment=repair.comment)
    for replaying in ready:
        try:
            started = await replaying.start(agreed[replaying.chosen.id], author)
        except CatchflowError as error:
            rows += _refused(replaying.chosen.letter_ids, str(error))
            continue
        if len(ready) == 1 and not rows:
            return go_to(
                link("/runs/", started, done="queued" if replaying.chosen.open_turns else "replaying")
            )
        rows += [{"id": id, "started": started, "refusal": None} for id in replaying.chosen.letter_ids]
    return page(request, "site/started", title="Replaying", rows=rows, section="dead-letters")


def _refused(letter_ids: list[str], why: str) -> list[Object]:
    return [{"id": letter_id, "started": None, "refusal": why} for letter_id in letter_ids]


@router.post("/actions/discard")
async def discard(request: Request, deployment: Deployed) -> Response:
    form, (chosen, gone) = await request.form(), await _chosen(request, deployment.client)
    if "agreed" not in form:
        letters = [entry for held in chosen for entry in held.entries()]
        return page(request, "dead_letters/discard", letters=letters, gone=gone, section="dead-letters")
    return await discard_chosen(deployment.client, chosen)


async def discard_chosen(client: Client, chosen: list[Held]) -> Response:
    count, refusals = await dead_letters.discard_all(client.cluster.temporal, chosen)
    if refusals:
        raise CatchflowError(f"Discarded {counted(count, 'dead letter')}. {' '.join(refusals[:PAGE_SIZE])}")
    return go_to(link("/dead-letters", done="discarded"))
