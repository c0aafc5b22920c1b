"""Routes for dead letters. Their ids hold a slash."""

import asyncio
from typing import Annotated, NotRequired

from fastapi import Body, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from catchflow.api.routing import (
    MAX_WAIT_SECONDS,
    STARTS_A_RUN,
    Correcting,
    Deployed,
    Fields,
    Signed,
    Waits,
    answer,
    api_router,
)
from catchflow.client.deployment import Deployment
from catchflow.client.recovery import dead_letters
from catchflow.client.recovery.bulk_replay import BulkReplay
from catchflow.client.recovery.corrections import corrections_of
from catchflow.client.recovery.dead_letters import Held, by_id
from catchflow.client.shapes import DeadLetter, DiscardReport, ReplayReport
from catchflow.language.values import Json

router = api_router("Dead letters")


class LetterFilters(BaseModel):
    """Which dead letters to list."""

    model_config = ConfigDict(extra="forbid")

    flow: str | None = None
    code: str | None = None
    run: str | None = None
    limit: int = Field(50, ge=1, le=10_000)
    total: bool = Field(False, description="Also count all that match, which reads them all.")


class DeadLetterList(TypedDict):
    """The newest dead letters that match, and whether there are more."""

    dead_letters: list[DeadLetter]
    more: bool
    total: NotRequired[int]


class Replay(Correcting):
    """The corrections and the consent for replaying one dead letter."""

    item: Json = Field(None, description="A corrected item or message, in place of the dead letter's.")


class Choice(Fields):
    """Which dead letters to act on. Either `ids`, or any of the others."""

    ids: list[str] = Field([], max_length=10_000)
    flow: str | None = None
    code: str | None = None
    run: str | None = None
    all: bool = False

    async def chosen(self, deployment: Deployment) -> tuple[list[Held], list[str]]:
        temporal, scope = deployment.client.cluster.temporal, deployment.task_queue
        return await dead_letters.choose(
            temporal, scope, self.ids, every=self.all, flow=self.flow, code=self.code, run=self.run
        )


class ReplayMany(Choice, Signed):
    """Which dead letters to replay, and whether writes may be sent again."""

    repeat_writes: bool = Field(
        False, description="Allow writes that have finished, or may have, to be sent again."
    )


@router.get("/dead-letters", response_model=DeadLetterList)
async def list_dead_letters(deployment: Deployed, filters: Annotated[LetterFilters, Query()]) -> Response:
    """List the dead letters that match, newest first."""
    found = await deployment.client.dead_letters(
        flow=filters.flow,
        code=filters.code,
        run=filters.run,
        limit=filters.limit + 1,
        task_queue=deployment.task_queue,
    )
    listed = DeadLetterList(dead_letters=found[: filters.limit], more=len(found) > filters.limit)
    if filters.total:
        listed["total"] = await deployment.client.count_dead_letters(
            flow=filters.flow, code=filters.code, run=filters.run, task_queue=deployment.task_queue
        )
    return answer(listed)


@router.post("/dead-letters/replay", response_model=ReplayReport)
async def replay_dead_letters(
    request: Request,
    deployment: Deployed,
    choice: ReplayMany,
    timeout: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS)] = 60,
) -> Response:
    """Replays the chosen dead letters.

    Answers once all have been tried. After `timeout` seconds it answers 202, and those `pending` go on.
    """
    bulk = BulkReplay.of(*await choice.chosen(deployment))
    replaying = deployment.replay_in_bulk(bulk, choice.repeat_writes, choice.author(request))
    if (await asyncio.wait([replaying], timeout=timeout))[0]:
        replaying.result()
    return answer(bulk.report, 200 if replaying.done() else 202)


@router.post("/dead-letters/discard", response_model=DiscardReport)
async def discard_dead_letters(deployment: Deployed, choice: Choice) -> Response:
    chosen, _ = await choice.chosen(deployment)
    count, refusals = await dead_letters.discard_all(deployment.client.cluster.temporal, chosen)
    return answer(DiscardReport(discarded=count, refused=refusals))


@router.get("/dead-letters/{id:path}", response_model=DeadLetter)
async def get_dead_letter(deployment: Deployed, id: str) -> Response:
    return answer(await deployment.client.dead_letter(id))


@router.post("/dead-letters/{id:path}/replay", **STARTS_A_RUN)
async def replay_dead_letter(
    request: Request,
    deployment: Deployed,
    waiting: Waits,
    id: str,
    replay: Annotated[Replay, Body(default_factory=Replay)],
) -> Response:
    """Run a dead letter again, with any corrections."""
    (letter,) = await by_id(deployment.client.cluster.temporal, [id])
    corrected, corrections = (
        [] if replay.item is None else [replay.item],
        corrections_of(None, replay.skip, replay.outputs),
    )
    replaying = await deployment.replaying(letter, corrected, replay.step, corrections)
    return await waiting.answer(await replaying.start(replay.repeat_writes, replay.author(request)))


@router.delete("/dead-letters/{id:path}", status_code=204)
async def discard_dead_letter(deployment: Deployed, id: str) -> None:
    await deployment.client.discard(id)
