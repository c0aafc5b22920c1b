"""The `file` step."""

import base64
from contextlib import suppress

from catchflow.activities.kinds.storage.blobs import body_of, listing, load, refuse_secrets, save, storage
from catchflow.activities.kinds.storage.kinds import File
from catchflow.language.durations import timestamp
from catchflow.language.errors import StepError
from catchflow.language.kinds.content import Reference
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json, Object, parse_json
from catchflow.storage.attachments import FILES, plain_type, reference


async def perform(file: File, attempt: AttemptContext) -> Json:
    if file.read:
        attempt.doing = f"Reading {file.read.path or file.read.name or 'an attachment'}"
        return await _read(file, file.read, attempt)
    if file.write:
        attempt.doing = f"Writing {file.write}"
        refuse_secrets(attempt)
        blob = await body_of(file, attempt, plain_type(None, file.write))
        assert blob
        return await save(Reference(path=file.write), blob.data, attempt)
    if file.delete:
        attempt.doing = f"Deleting {file.delete}"
        # S3 can't tell whether it was there, and a retry must not fail for its first attempt's success.
        with storage(attempt) as store, suppress(FileNotFoundError):
            attempt.sent = True
            await store.delete_async(attempt.store_key(Reference(path=file.delete)))
        return {"path": file.delete}
    attempt.doing = f"Listing {file.list_ or 'the files'}"
    return await _list(file.list_ or "", attempt)


async def _read(file: File, stored: Reference, attempt: AttemptContext) -> Json:
    blob = await load(stored, attempt)
    if file.as_ == "base64":
        return base64.b64encode(attempt.redact.binary(blob.data)).decode()
    text = blob.text(file.encoding)
    try:
        return parse_json(text) if file.as_ == "json" else text
    except ValueError as error:
        raise StepError("parse_error", f"{blob.name} is not JSON: {error}.", type="data") from None


async def _list(folder: str, attempt: AttemptContext) -> list[Object]:
    return [
        # Not validated: one odd name that someone put there must not hide all the others.
        reference(Reference.model_construct(path=entry["path"].removeprefix(f"{FILES}/")), entry["size"])
        | {"modified": timestamp(entry["last_modified"].timestamp())}
        for entry in await listing(f"{FILES}/{folder}", attempt)
    ]
