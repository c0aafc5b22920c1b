"""The pages of dead letters."""

from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client import Client
from catchflow.client.recovery import consent, dead_letters
from catchflow.console.pages import PAGE_SIZE, as_json, go_to, link, new_router, page
from catchflow.history.holders import Held
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Json, parse_json, size
from catchflow.language.wording import counted

router = new_router()
_MAX_EDITED_BYTES = 200_000


@router.get("/dead-letters")
async def listed(
    request: Request, deployment: Deployed, alerts: bool = False, skip: Annotated[int, Query(ge=0)] = 0
) -> Response:
    filters = {name: request.query_params.get(name, "").strip() or None for name in ("flow", "code", "run")}
    end = skip + PAGE_SIZE
    temporal, kind = deployment.client.cluster.temporal, "notification" if alerts else None
    holders = dead_letters.matching(temporal, scope=deployment.task_queue, kind=kind, **filters)
    entries = await dead_letters.first(holders, end + 1)
    return page(
        request,
        "dead_letters",
        letters=entries[skip:end],
        next_skip=end if len(entries) > end else None,
        filters=filters,
        alerts=alerts,
        flows=sorted({*deployment.project.names, filters["flow"] or ""} - {""}),
    )


def _letter_page(request: Request, held: Held, typed: str | None = None, mistake: str = "") -> Response:
    (letter,) = held.entries()
    if typed is None and size(letter["item"]) <= _MAX_EDITED_BYTES:
        # A message is the text that arrived, which may be no JSON at all.
        typed = letter["item"] if letter["kind"] == "message" else as_json(letter["item"])
    status = 422 if mistake else 200
    return page(
        request, "dead_letter", status, letter=letter, typed=typed, mistake=mistake, section="dead-letters"
    )


@router.get("/dead-letters/{letter_id:path}")
async def shown(request: Request, deployment: Deployed, letter_id: str) -> Response:
    (held,) = await dead_letters.by_id(deployment.client.cluster.temporal, [letter_id])
    return _letter_page(request, held)


async def _chosen(request: Request, client: Client) -> list[Held]:
    letter_ids = [str(letter_id) for letter_id in (await request.form()).getlist("letter")]
    if not letter_ids:
        raise CatchflowError("No dead letter is selected. Tick some first.")
    return await dead_letters.by_id(client.cluster.temporal, letter_ids)


@router.post("/actions/replay")
async def replay(request: Request, deployment: Deployed) -> Response:
    form, chosen = await request.form(), await _chosen(request, deployment.client)
    corrected: list[Json] = []
    if "item" in form:
        if len(form.getlist("letter")) != 1:
            raise CatchflowError("An item corrects one dead letter.")
        try:
            corrected = [parse_json(str(form["item"]))]
        except ValueError as error:
            return _letter_page(request, chosen[0], str(form["item"]), f"This is not valid JSON: {error}.")
    ready, rows = [], []
    for held in chosen:
        try:
            ready.append(await deployment.replaying(held, corrected))
        except CatchflowError as error:
            if corrected:
                advice = str(error).removesuffix(" Correct it with --item.")
                return _letter_page(request, held, str(form["item"]), advice)
            if len(chosen) == 1:
                raise
            rows.append({"id": held.id, "started": None, "refusal": str(error)})
    agreed = {replaying.chosen.id: str(form.get(f"agreed {replaying.chosen.id}", "")) for replaying in ready}
    needed = {replaying.chosen.id: consent.needed(replaying.effects) for replaying in ready}
    if any(needed[holder] not in ("", agreed[holder]) for holder in needed):
        fields = [(name, value) for name, value in form.multi_items() if not name.startswith("agreed ")]
        fields += [(f"agreed {holder}", value) for holder, value in needed.items()]
        effects = [replaying.effects for replaying in ready]
        return page(request, "replay", effects=effects, fields=fields)
    if len(chosen) == 1:
        return go_to(link("/runs/", await ready[0].start(agreed[chosen[0].id]), done="replaying"))
    for replaying in ready:
        try:
            started = await replaying.start(agreed[replaying.chosen.id])
            rows.append({"id": replaying.chosen.id, "started": started, "refusal": None})
        except CatchflowError as error:
            rows.append({"id": replaying.chosen.id, "started": None, "refusal": str(error)})
    return page(request, "started", title="Replaying", rows=rows, section="dead-letters")


@router.post("/actions/discard")
async def discard(request: Request, deployment: Deployed) -> Response:
    form, chosen = await request.form(), await _chosen(request, deployment.client)
    if "agreed" not in form:
        return page(request, "discard", letters=[entry for held in chosen for entry in held.entries()])
    count, refusals = await dead_letters.discard_all(deployment.client.cluster.temporal, chosen)
    if refusals:
        raise CatchflowError(f"Discarded {counted(count, 'dead letter')}. {' '.join(refusals)}")
    return go_to(link("/dead-letters", done="discarded"))
