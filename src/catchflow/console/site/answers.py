"""Redirect after POST. The page that answers a form gets an address of its own, so that Back and Reload work."""

import secrets
from dataclasses import dataclass
from urllib.parse import quote

from cachetools import TTLCache
from fastapi import Request
from fastapi.responses import RedirectResponse, Response

from catchflow.api.access import Caller
from catchflow.api.refusals import Refusal

PATH = "/answers/"
MAX_UNSENT_BYTES = 2**20
_KEPT_SECONDS = 3600
_ALL_PAGES_BYTES, _ALL_UNSENT_BYTES = 32 * 2**20, 8 * 2**20
# What an entry costs besides its body.
_ENTRY_BYTES = 1000
# Browsers follow 20 redirects.
MAX_HOPS = 15
_COOKIE = "catchflow_unsent"


@dataclass(frozen=True)
class KeptPage:
    """The page that answered a form, kept for the caller who sent it."""

    caller: Caller
    status: int
    body: bytes


@dataclass(frozen=True)
class UnsentForm:
    """A form that was turned away because its sign-in had ended."""

    action: str
    # URL-encoded, as it came.
    body: bytes
    # Only the browser that sent it has this, so that nobody can lead an operator to a form of their making.
    proof: str


def _size(kept: KeptPage | UnsentForm) -> int:
    return len(kept.body) + _ENTRY_BYTES


def ask_again(path: str, hops: int) -> Response:
    """Have the browser ask again on a new connection, which a load balancer may take to another server."""
    return RedirectResponse(f"{path}?hops={hops + 1}", 303, {"Connection": "close"})


class Answers:
    """Keeps the pages that answered forms, and the forms that were not sent.

    They stay in this server's memory, since what was typed may be secret, and Temporal may be away.
    """

    def __init__(self) -> None:
        self._server = secrets.token_hex(4)
        # Apart, so that those who are not signed in can't crowd out the pages of those who are.
        self._pages = TTLCache[str, KeptPage](_ALL_PAGES_BYTES, _KEPT_SECONDS, getsizeof=_size)
        self._unsent = TTLCache[str, UnsentForm](_ALL_UNSENT_BYTES, _KEPT_SECONDS, getsizeof=_size)

    def redirect_to_page(self, caller: Caller, answer: Response) -> Response:
        """Keep a page, and redirect to it."""
        page = KeptPage(caller, answer.status_code, bytes(answer.body))
        if _size(page) > _ALL_PAGES_BYTES:
            return answer
        self._pages[key := self._new_key()] = page
        return RedirectResponse(PATH + key, 303)

    def redirect_to_form(self, action: str, body: bytes) -> Response:
        """Keep a form whose sign-in has ended, and redirect to it.

        The guard leads there by way of the sign-in page.
        """
        form = self._unsent[key := self._new_key()] = UnsentForm(action, body, secrets.token_hex(16))
        response = RedirectResponse(PATH + key, 303)
        response.set_cookie(_COOKIE, form.proof, _KEPT_SECONDS, path=PATH + key, httponly=True)
        return response

    def find(self, request: Request, key: str) -> KeptPage | UnsentForm | None:
        if (page := self._pages.get(key)) and page.caller == request.state.caller:
            return page
        form = self._unsent.get(key)
        proof = request.cookies.get(_COOKIE, "").encode()
        return form if form and secrets.compare_digest(form.proof.encode(), proof) else None

    def ask_elsewhere(self, key: str, hops: int) -> Response:
        """Have the browser ask again, so that a load balancer takes it to the server that has the answer."""
        if key.startswith(self._server) or hops >= MAX_HOPS:
            message = "The answer to that form is no longer kept. Nothing was sent again."
            raise Refusal(410, "not_found", message)
        return ask_again(PATH + quote(key), hops)

    def _new_key(self) -> str:
        return self._server + secrets.token_hex(16)
