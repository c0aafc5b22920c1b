"""The `http` step."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, model_validator

from catchflow.language.kinds.content import BODIES, Content, Stored
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import Answer, Effect, LoadContext
from catchflow.language.models.fields import Name, OneOrMany, Templated, Text
from catchflow.language.values import Json, Object, text

Method = Annotated[
    Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
]
BodyFormat = Literal["json", "text", "xml", "lines"]
Status = Annotated[StrictInt, Field(ge=100, le=599)]


class Http(Content):
    """An HTTP request. A status of 400 or more fails the step, unless it is under `accept`."""

    schemes = ("http", "https")
    credential_fields = ("signing_secret",)
    content_field = "body"
    knows_if_sent = True
    is_notifier = True
    has_delivery_id = True

    method: Templated[Method] = "GET"
    url: str = Field("", description="Absolute, or a path below the connection's URL.")
    connection: Name | None = None
    query: Templated[dict[str, Json]] = Field(default_factory=dict)
    headers: Templated[dict[str, Text | None]] = Field(default_factory=dict)
    form: Templated[dict[str, Json]] | None = None
    files: Templated[dict[str, Stored]] = Field(
        default_factory=dict, description="Sent with `form` as multipart/form-data."
    )
    accept: Templated[OneOrMany[Status]] = Field(
        default_factory=list, description="Statuses that are no failure."
    )
    as_: Templated[BodyFormat] | None = Field(
        None, alias="as", description="How to read the answer, whatever its type. `lines` is JSON Lines."
    )
    redirects: Templated[StrictBool] = Field(True, description="With false, a redirect is the output.")
    signing_secret: str | None = Field(None, description="Signs the request as Standard Webhooks does.")
    delivery: StrictBool | None = Field(
        None,
        description="A redirect to a page fails it. By default for signed writes, and in on-error flows.",
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.at_most_one("form", *BODIES)
        self.at_most_one("files", *BODIES)
        if self.given("attachment"):
            self.exactly_one("attachment")
        if not self.url and not self.connection:
            raise ValueError("give a url, a connection, or both")
        return self

    def effect(self, project: LoadContext) -> Effect:
        if self.method in ("GET", "HEAD", "OPTIONS"):
            return "read"
        return "idempotent" if self.method in ("PUT", "DELETE") else "write"

    def as_notifier(self) -> Object:
        has_body = self.given("form", "files", *BODIES)
        return (
            {"method": "POST", "delivery": True}
            | ({} if has_body else {"json": "{{ input }}"})
            | self.written()
        )

    @classmethod
    def diagram_label(cls, written: Object) -> str:
        return text(written.get("method"))

    @classmethod
    def answer_in(cls, output: Json) -> Answer:
        from catchflow.activities.kinds.http.response import answer_in

        return answer_in(output)

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.http.step import perform

        return await perform(self, attempt)
