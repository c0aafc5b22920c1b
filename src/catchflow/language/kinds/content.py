"""Bytes in steps: written out, or passed as a reference to the object store."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from catchflow.language.kinds.contract import StepKind
from catchflow.language.models.fields import Model, OrText, Templated, Text
from catchflow.language.values import Json

BODIES = ("json", "body", "body_base64", "attachment")
MAX_PATH_BYTES = 800
MAX_NAME_BYTES = 240
# A store in a folder keeps names that end in #1, #2 and so on for its unfinished writes.
_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f\\]|#[0-9]+$")


def inside_store(path: str) -> str:
    """Return a path if it stays inside the store. Raises ValueError."""
    parts = path.split("/")
    if _FORBIDDEN.search(path) or any(part in ("", ".", "..") for part in parts):
        raise ValueError(
            "wanted a path such as reports/may.csv, with no empty, '.' or '..' part, backslash, "
            f"control character or #NUMBER at its end; found {path!r:.80}"
        )
    if len(path.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > MAX_NAME_BYTES for part in parts):
        raise ValueError(f"a path has {MAX_PATH_BYTES} bytes at most, and each name in it {MAX_NAME_BYTES}")
    return path


FilePath = Templated[Annotated[Text, AfterValidator(inside_store)]]


class Reference(Model):
    """A file of the store, by its `path`, or an attachment of a run, by its `id`.

    It also has the file's `size`. It never reaches payloads or the parts of datasets.
    """

    # Listings add fields, and their entries are references too.
    model_config = ConfigDict(extra="ignore")

    format: Literal[1] = 1
    path: FilePath | None = None
    id: Templated[Annotated[str, Field(pattern=r"^[0-9a-f]{32}-[0-9a-f]{64}$")]] | None = None
    name: Text | None = None
    content_type: str | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (self.id is None):
            raise ValueError("wanted a file's path, or the reference that a step or an upload gave")
        return self


Stored = Templated[Annotated[Reference, OrText("path")]]


class Content(StepKind):
    """A step that can carry bytes."""

    json_: Json = Field(None, alias="json", description="A body of JSON.")
    body: Text | None = Field(
        None,
        description="A body of text. It is written in the encoding that its content type or XML prolog declares, "
        "or else in UTF-8. A character that the encoding lacks is `invalid_input`.",
    )
    body_base64: str | None = Field(None, description="A body of bytes, as a binary response gives them.")
    attachment: Stored | None = Field(None, description="A body from the store: a reference or a path.")

    def need_body(self) -> None:
        """Require one body. Null is refused where it would silently stand for an empty file."""
        if self.given(*BODIES) != ["json"]:
            self.exactly_one(*BODIES)

    def check_body(self, operation: str) -> None:
        """For validators: require a body with this operation, and refuse one without it."""
        self.only_with(operation, *BODIES)
        if self.given(operation):
            self.need_body()
