"""The route that takes a file into the object store."""

from fastapi import Response, UploadFile

from catchflow.api.routing import Deployed, answer, api_router
from catchflow.temporal.attachments import put_upload

router = api_router("Uploads", takes_json=False)


@router.post("/uploads", status_code=201)
async def upload(deployment: Deployed, file: UploadFile) -> Response:
    """Answers with a reference to the file. Put that in a run's input, in place of the file's content."""
    cluster = deployment.client.cluster
    return answer(
        await put_upload(cluster, file.filename or "", file.content_type or "", await file.read()), 201
    )
