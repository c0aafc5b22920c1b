"""What the API's routes share: how they read JSON, and how they answer with a run."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from catchflow.api.refusals import Refusal, Refused, refusal_of
from catchflow.client.deployment import Deployment, read_json
from catchflow.client.shapes import RunRecord
from catchflow.engine.start import MAX_COMMENT_LENGTH, Author
from catchflow.history import records
from catchflow.language.errors import StepError
from catchflow.language.values import Json, to_json
from catchflow.language.values.charsets import media_type

MAX_WAIT_SECONDS = 3600


class Fields(BaseModel):
    """A request's body."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Signed(Fields):
    """The body of a request that is recorded with who made it, and why."""

    by: str | None = Field(None, max_length=80, description="The person, if the token is a service's.")
    comment: str | None = Field(None, max_length=MAX_COMMENT_LENGTH)

    def name(self, request: Request) -> str:
        """The name to record. With tokens, the record always shows whose token it was."""
        caller: str = request.state.caller.name
        return (
            f"{self.by} (via {caller})" if self.by and request.app.state.access.tokens else self.by or caller
        )

    def author(self, request: Request) -> Author:
        return Author(by=self.name(request), comment=self.comment)


class Correcting(Signed):
    """What a resume and a replay both take. A step is named by its id, or by its path, such as `rows[3]/send`."""

    step: str | None = Field(None, description="Resend this step and all that follows.", examples=[None])
    skip: list[str] = Field(
        [], description="Go on without these steps. Their outputs are null.", examples=[[]]
    )
    outputs: dict[str, Json] = Field({}, description="Take these as the steps' outputs.", examples=[{}])
    repeat_writes: bool = Field(
        False, description="Allow writes that have finished, or may have, to be sent again."
    )


class Accepted(TypedDict):
    """A run that has been started, and where to read its record.

    With `?wait=true` the answer is instead 200 and the run's record, once it has ended. After `timeout`
    seconds, or if the server stops, it is 202 after all, and the run goes on.
    """

    id: str
    url: str
    created: bool


# For `router.post(..., **STARTS_A_RUN)`.
STARTS_A_RUN: dict[str, Any] = {
    "status_code": 202,
    "response_model": Accepted,
    "responses": {200: {"model": RunRecord, "description": "With `wait`: the run has ended, well or not."}},
}


class _BoundedRequest(Request):
    async def json(self) -> Json:
        try:
            return read_json(await self.body(), self.headers.get("content-type"))
        except StepError as error:
            # FastAPI would replace any other exception with a message that says nothing.
            raise refusal_of(error) from None


class _JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_json(plain: Request) -> Response:
            request = _BoundedRequest(plain.scope, plain.receive)
            kind = media_type(request.headers.get("content-type"))
            if kind != "application/json" and await request.body():
                raise Refusal(415, "not_json", "Send JSON, with the header `Content-Type: application/json`.")
            return await handle(request)

        return handle_json


def api_router(tag: str, takes_json: bool = True) -> APIRouter:
    """A router under /api, with the token scheme and the error shape declared for the OpenAPI page."""
    return APIRouter(
        prefix="/api",
        tags=[tag],
        route_class=_JsonRoute if takes_json else APIRoute,
        # This only gives the OpenAPI page its Authorize button. The guard does the checking.
        dependencies=[Depends(HTTPBearer(auto_error=False, scheme_name="token"))],
        responses={"4XX": {"model": Refused, "description": "Refused"}},
    )


async def _deployment(request: Request) -> Deployment:
    return request.app.state.deployment  # type: ignore[no-any-return]


Deployed = Annotated[Deployment, Depends(_deployment)]


def answer(value: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Answer with a value as JSON.

    A route's `response_model` is for the OpenAPI page, and would drop fields that it lacks.
    """
    return Response(to_json(value), status, headers, "application/json")


@dataclass
class Waiting:
    """The `wait` and `timeout` parameters of a route that starts a run."""

    request: Request
    deployment: Deployed
    wait: Annotated[bool, Query(description="Answer with the run's record once it has ended.")] = False
    timeout: Annotated[
        float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait before answering 202 after all.")
    ] = 60

    async def answer(self, run_id: str, created: bool = True) -> Response:
        """Answer with the run's record if it was waited for and has ended, or else with 202 and its address."""
        path = f"/api/runs/{quote(run_id, safe='')}"
        if self.wait and await self.deployment.ends_within(run_id, self.timeout):
            return answer(
                await records.record(self.deployment.client.cluster.temporal, run_id), 200, {"Location": path}
            )
        url = str(self.request.base_url).rstrip("/") + path
        return answer(Accepted(id=run_id, url=url, created=created), 202, {"Location": path})


Waits = Annotated[Waiting, Depends()]
