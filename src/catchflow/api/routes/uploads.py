"""The route that takes a file into the object store."""

from fastapi import Response, UploadFile

from catchflow.api.routing import Deployed, answer, api_router

router = api_router("Uploads", takes_json=False)


@router.post("/uploads", status_code=201)
async def upload(deployment: Deployed, file: UploadFile) -> Response:
    """Answers with a reference to the file. Put that in a run's input, in place of the file's content."""
    name, data = file.filename or "", await file.read()
    return answer(await deployment.client.upload(name, data, content_type=file.content_type or ""), 201)
