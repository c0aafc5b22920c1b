"""The pages of variables."""

from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.console.site.pages import PAGE_SIZE, Field, as_json, go_to, link, new_router, page
from catchflow.language.errors import StepError
from catchflow.language.values import parse_json

router = new_router()


@router.get("/variables")
async def listed(
    request: Request, deployment: Deployed, prefix: str = "", skip: Annotated[int, Query(ge=0)] = 0
) -> Response:
    found = await deployment.client.variables(prefix=prefix, task_queue=deployment.task_queue)
    end = skip + PAGE_SIZE
    next_skip = end if len(found) > end else None
    return page(request, "variables/variables", variables=found[skip:end], prefix=prefix, next_skip=next_skip)


@router.get("/variables/edit")
async def shown(request: Request, deployment: Deployed, name: str = "") -> Response:
    """The form of a variable, or without a name of a new one."""
    found = await deployment.client.variable(name, task_queue=deployment.task_queue) if name else None
    typed = as_json(found["value"]) if found else ""
    return page(request, "variables/variable", found=found, name=name, typed=typed, ttl="", mistake="")


@router.post("/actions/set-variable")
async def put(
    request: Request, deployment: Deployed, name: Field = "", value: Field = "", ttl: Field = ""
) -> Response:
    """Set a variable to the JSON that was typed."""
    by, queue = request.state.caller.name, deployment.task_queue
    try:
        await deployment.client.set_variable(
            name, parse_json(value), ttl=ttl or None, by=by, task_queue=queue
        )
    except ValueError as error:
        mistake = f"The value is not valid JSON: {error}. Text goes in double quotes."
    except StepError as failure:
        mistake = str(failure)
    else:
        return go_to(link("/variables", done="set"))
    typed = {"name": name, "typed": value, "ttl": ttl}
    return page(request, "variables/variable", 422, found=None, mistake=mistake, section="variables", **typed)


@router.post("/actions/delete-variable")
async def delete(request: Request, deployment: Deployed, name: Field, agreed: Field = "") -> Response:
    if not agreed:
        return page(request, "variables/delete_variable", name=name, section="variables")
    await deployment.client.delete_variable(name, task_queue=deployment.task_queue)
    return go_to(link("/variables", done="deleted"))
