"""The `ftp` step."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from catchflow.language.kinds.content import Content
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import Effect, LoadContext
from catchflow.language.models.fields import Name, Templated, Text
from catchflow.language.values import Json


def _remote_path(path: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", path) or ".." in re.split(r"[/\\]", path) or len(path) > 2000:
        raise ValueError(f"wanted a path with no '..' or control character; found {path!r:.80}")
    return path


def _remote_file(path: str) -> str:
    if path.rpartition("/")[2].strip() in ("", "."):
        raise ValueError(f"wanted a path that ends in a file's name; found {path!r:.80}")
    return _remote_path(path)


RemoteFile = Templated[Annotated[Text, AfterValidator(_remote_file)]]


class Ftp(Content):
    """Lists, gets or puts files over FTP, FTPS or SFTP.

    Paths are below the URL's. ftps:// verifies TLS for commands and data: implicit on port 990, and AUTH
    TLS on any other. sftp:// needs a connection. FTP and FTPS are passive, and data connections go to the
    address of the control connection, whichever the server names.

    In a name that is not UTF-8, each odd byte appears as a private character, from U+F780 for 0x80 to
    U+F7FF for 0xFF. It is turned back, so a listed `path` reaches the same file.

    A temporary (4xx) reply is a `server_error`. Many servers give one reply for missing and forbidden,
    which is `not_found`.
    """

    schemes = ("ftp", "ftps", "sftp")
    knows_if_sent = True

    url: str = ""
    connection: Name | None = None
    list_: Templated[Annotated[Text, AfterValidator(_remote_path)]] | None = Field(
        None,
        alias="list",
        description="A folder. The output is up to 100,000 of {name, path, type, size, modified}, by name; `type` "
        "is file, folder or other. `modified` is in UTC. A server without MLSD gives only its local "
        "time, to the minute or day, for folders, and for files too if it lacks MDTM.",
    )
    get: RemoteFile | None = Field(None, description="A file. The output is a reference.")
    put: RemoteFile | None = Field(
        None,
        description="A file, in a folder that exists. It is uploaded as catchflow-KEY.part and then renamed; that "
        "file stays if no attempt succeeds. The output is {path, size}.",
    )
    in_place: StrictBool = Field(
        False, description="For servers that allow no renaming of a finished upload."
    )

    @model_validator(mode="after")
    def _one_operation(self) -> Self:
        if bool(self.url) == bool(self.connection):
            raise ValueError("give either a url or a connection")
        self.exactly_one("list", "get", "put")
        self.only_with("put", "in_place")
        self.check_body("put")
        return self

    def effect(self, project: LoadContext) -> Effect:
        """Count a put as a write.

        A put is not idempotent: the other side may have taken the first copy away and acted on it.
        """
        return "write" if self.given("put") else "read"

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.ftp.step import perform

        return await perform(self, attempt)
