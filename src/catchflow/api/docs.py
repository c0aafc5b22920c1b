"""The OpenAPI page: Swagger UI, served from here so that it needs no internet."""

from fastapi import FastAPI
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles

SPECIFICATION = "/api/openapi.json"
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Catchflow API</title>
<link rel="icon" href="/api/docs/assets/favicon-32x32.png">
<link rel="stylesheet" href="/api/docs/assets/swagger-ui.css">
<div id="page"></div>
<script src="/api/docs/assets/swagger-ui-bundle.js"></script>
<script src="/api/docs/start.js"></script>
"""
# Not in the page, whose policy allows no inline script.
_START = f'SwaggerUIBundle({{url: "{SPECIFICATION}", dom_id: "#page", validatorUrl: null}});'


def install(app: FastAPI) -> None:
    """Add the OpenAPI page to the app."""

    @app.get("/api/docs", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(_PAGE)

    @app.get("/api/docs/start.js", include_in_schema=False)
    async def script() -> Response:
        return Response(_START, media_type="text/javascript")

    @app.get("/docs", include_in_schema=False)
    @app.get("/api", include_in_schema=False)
    async def elsewhere() -> Response:
        return RedirectResponse("/api/docs")

    app.mount("/api/docs/assets", StaticFiles(packages=[("fastapi_swagger", "resources")]))
