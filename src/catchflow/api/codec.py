"""Temporal's codec protocol at /codec, so that its UI and CLI can show encrypted and stored payloads.

It stands in front of the guard, which would turn away the UI as another site, and a reader's POST.
"""

from urllib.parse import urlsplit

from google.protobuf import json_format
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from temporalio.api.common.v1 import Payloads

from catchflow.api.access import Access
from catchflow.api.guard import Guard, capped
from catchflow.api.refusals import Refusal
from catchflow.api.sessions import drop_ended_session
from catchflow.hosting.cluster import Cluster
from catchflow.language.errors import CatchflowError
from catchflow.language.values import MAX_STORED_BYTES, spoken_size
from catchflow.storage.payloads import Codec
from catchflow.storage.store import StoreUnavailableError

DECODE = "/codec/decode"
ENCODE = "/codec/encode"


class CodecEndpoint:
    """Middleware that answers the codec's two paths, and passes all other requests on."""

    def __init__(self, app: ASGIApp, access: Access, cluster: Cluster) -> None:
        codec = cluster.temporal.data_converter.payload_codec
        assert isinstance(codec, Codec)
        self._app, self._access, self._codec, self._guard = app, access, codec, Guard(app, access)
        self._temporal = cluster.temporal
        ui = urlsplit(cluster.ui or "")
        self._origins = [f"{ui.scheme}://{ui.netloc}"] if cluster.ui else []
        self._for_browsers = CORSMiddleware(
            self._serve,
            allow_origins=self._origins,
            allow_methods=["POST"],
            allow_headers=["Authorization", "Authorization-Extras", "X-Namespace"],
            allow_credentials=True,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = scope["type"] == "http" and scope["path"] in (DECODE, ENCODE)
        await (self._for_browsers if is_ours else self._app)(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await drop_ended_session(scope, self._access, self._temporal)
            self._admit(request := Request(scope))
            body = await Request(scope, capped(request, receive, self._access.max_body)).body()
            payloads = await self._convert(scope["path"], body)
            response = Response(
                json_format.MessageToJson(payloads, indent=None), media_type="application/json"
            )
        except Refusal as refusal:
            response = refusal.response()
        response.headers["Cache-Control"] = "no-store"
        await response(scope, receive, send)

    def _admit(self, request: Request) -> None:
        self._guard.check_host(request)
        if request.headers.get("origin") not in (None, *self._origins):
            raise Refusal(403, "cross_site", "Only the site that CATCHFLOW_UI_URL names may use the codec.")
        self._guard.check_caller(request, operates=request.scope["path"] == ENCODE)
        if request.method != "POST":
            raise Refusal(405, "method_not_allowed", "The codec takes POST.", {"Allow": "POST"})

    async def _convert(self, path: str, body: bytes) -> Payloads:
        try:
            given = json_format.Parse(body, Payloads()).payloads
        except (json_format.ParseError, ValueError):
            raise Refusal(400, "invalid_payloads", 'Wanted Temporal\'s JSON: {"payloads": [...]}.') from None
        if path == ENCODE:
            # Nothing is moved to the store: with no run to belong to, `gc` would remove it.
            return Payloads(payloads=self._codec.keys.encrypted(given))
        decoded, room = Payloads(), 2 * MAX_STORED_BYTES
        for payload in given:
            try:
                decoded.payloads.extend(await self._codec.decode([payload]))
            except StoreUnavailableError as error:
                raise Refusal(503, "unavailable", str(error)) from None
            except CatchflowError as error:
                raise Refusal(400, "undecodable", str(error)) from None
            if (room := room - len(decoded.payloads[-1].data)) < 0:
                raise Refusal(
                    413, "too_large", f"These payloads are over {spoken_size(2 * MAX_STORED_BYTES)}."
                )
        return decoded
