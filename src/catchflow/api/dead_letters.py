"""Routes for dead letters. Their ids hold a slash."""

from typing import Annotated

from fastapi import Body, Query, Response
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from catchflow.api.routing import STARTS_A_RUN, Deployed, Fields, Waits, answer, api_router
from catchflow.client.recovery.dead_letters import by_id
from catchflow.client.shapes import DeadLetter
from catchflow.language.values import Json

router = api_router("Dead letters")


class LetterFilters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    flow: str | None = None
    code: str | None = None
    run: str | None = None
    limit: int = Field(50, ge=1, le=10_000)


class DeadLetterList(TypedDict):
    dead_letters: list[DeadLetter]
    more: bool


class Replay(Fields):
    item: Json = Field(None, description="A corrected item or message, in place of the dead letter's.")
    repeat_writes: bool = Field(
        False, description="Allow writes that have finished, or may have, to be sent again."
    )


@router.get("/dead-letters", response_model=DeadLetterList)
async def list_dead_letters(deployment: Deployed, filters: Annotated[LetterFilters, Query()]) -> Response:
    found = await deployment.client.dead_letters(
        flow=filters.flow,
        code=filters.code,
        run=filters.run,
        limit=filters.limit + 1,
        task_queue=deployment.task_queue,
    )
    return answer({"dead_letters": found[: filters.limit], "more": len(found) > filters.limit})


@router.get("/dead-letters/{id:path}", response_model=DeadLetter)
async def get_dead_letter(deployment: Deployed, id: str) -> Response:
    return answer(await deployment.client.dead_letter(id))


@router.post("/dead-letters/{id:path}/replay", **STARTS_A_RUN)
async def replay_dead_letter(
    deployment: Deployed, waiting: Waits, id: str, replay: Annotated[Replay, Body(default_factory=Replay)]
) -> Response:
    (letter,) = await by_id(deployment.client.cluster.temporal, [id])
    replaying = await deployment.replaying(letter, [] if replay.item is None else [replay.item])
    return await waiting.answer(await replaying.start(replay.repeat_writes))


@router.delete("/dead-letters/{id:path}", status_code=204)
async def discard_dead_letter(deployment: Deployed, id: str) -> None:
    await deployment.client.discard(id)
