"""The page that lists what failed, was handled or was compensated inside a run's loops."""

from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.console.site.pages import PAGE_SIZE, new_router, page
from catchflow.language.errors import CatchflowError

router = new_router()


@router.get("/items")
async def listed(
    request: Request, deployment: Deployed, run: str, status: str = "", skip: Annotated[int, Query(ge=0)] = 0
) -> Response:
    filters = {
        name: request.query_params.get(name, "").strip() or None for name in ("step", "code", "outcome")
    }
    if (status := status.strip()) and not (status.isdecimal() and len(status) < 10):
        raise CatchflowError("An answer's status is a number, such as 404.")
    number = int(status) if status else None
    found = await deployment.client.items(run, status=number, skip=skip, limit=PAGE_SIZE, **filters)
    return page(
        request,
        "runs/items",
        section="runs",
        run=run,
        found=found,
        filters=filters | {"status": status},
        skip=skip,
        page_size=PAGE_SIZE,
    )
