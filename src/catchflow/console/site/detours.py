"""Where a browser goes when it doesn't get the page that it asked for: to a form's answer, or to a refusal."""

from urllib.parse import parse_qsl

from fastapi import Request
from fastapi.responses import HTMLResponse, Response

from catchflow.api.guard import capped
from catchflow.api.login import to_sign_in
from catchflow.api.refusals import Refusal
from catchflow.console.site import answers
from catchflow.console.site.answers import KeptPage, UnsentForm
from catchflow.console.site.pages import new_router, page, refusal_page

router = new_router()


@router.get(answers.PATH + "{key}")
async def answer(request: Request, key: str, hops: int = 0) -> Response:
    kept: answers.Answers = request.app.state.answers
    match kept.find(request, key):
        case KeptPage(status=status, body=body):
            return HTMLResponse(body, status)
        case UnsentForm(action=action, body=body):
            fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
            return page(request, "site/unsent", action=action, fields=fields)
    return kept.ask_elsewhere(key, hops)


async def explain(request: Request, refusal: Refusal) -> Response:
    """Answer a browser that was refused before any page was reached."""
    if refusal.status_code in (404, 405):
        refusal = Refusal(refusal.status_code, "not_found", "There is no page at this address.")
    if refusal.status_code != 401:
        return refusal_page(request, refusal)
    is_form = request.headers.get("content-type") == "application/x-www-form-urlencoded"
    if not (is_form and request.method == "POST" and request.url.path.startswith("/actions/")):
        return to_sign_in(request)
    try:
        body = await Request(request.scope, capped(request, request.receive, answers.MAX_UNSENT_BYTES)).body()
    except Refusal:
        message = (
            "Your sign-in has ended, so nothing was done. Sign in again in another tab, then reload this one."
        )
        return refusal_page(request, Refusal(401, refusal.error["code"], message))
    kept: answers.Answers = request.app.state.answers
    return kept.redirect_to_form(request.url.path, body)
