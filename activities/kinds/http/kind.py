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
    """Makes a request, and gives `{status, headers, links, cookies, body}`.

    A status of 400 or more fails the step, unless it is under `accept`. JSON is parsed, and gzip, deflate,
    Brotli and Zstandard are decompressed. A binary body, or one of no type that is not text, is base64,
    with `encoding: base64` in the output.

    Header names are in lower case. A repeated header is joined by commas, except that several `set-cookie`
    give a list. `links` has the Link header's absolute URLs by relation. `cookies` are credentials, and are
    sent only where you put them.

    Text is decoded by the first of: a byte order mark, the content type's charset, an XML prolog or HTML
    <meta>, and UTF-8. A label means what it does in a browser, and others such as cp850 work too. For an
    answer that declares the wrong one, fetch it with `attachment` and read it with `file` and an
    `encoding`.

    A read whose answer can't be used fails. An accepted write, a redirect or a status under `accept`
    completes, with the reason in `body_error`. A `body` with no Content-Type goes as text/plain in UTF-8.
    """

    schemes = ("http", "https")
    credential_fields = ("signing_secret",)
    content_field = "body"
    knows_if_sent = True
    is_notifier = True
    has_delivery_id = True

    method: Templated[Method] = Field(
        "GET", description="The request's method. GET, HEAD and OPTIONS are reads."
    )
    url: str = Field(
        "",
        description="Absolute, or a path below the connection's URL. With a connection, another origin is "
        "refused.",
    )
    connection: Name | None = Field(None, description="A connection from catchflow.yaml.")
    query: Templated[dict[str, Json]] = Field(
        default_factory=dict,
        description="The URL's parameters. A list repeats its key, and null leaves it out.",
    )
    headers: Templated[dict[str, Text | None]] = Field(
        default_factory=dict, description="The request's headers."
    )
    form: Templated[dict[str, Json]] | None = Field(None, description="A body of form fields.")
    files: Templated[dict[str, Stored]] = Field(
        default_factory=dict,
        description="Stored files to send as multipart/form-data. `form` gives the other fields.",
    )
    accept: Templated[OneOrMany[Status]] = Field(
        default_factory=list, description="Statuses that are no failure."
    )
    as_: Templated[BodyFormat] | None = Field(
        None,
        alias="as",
        description="How to read the answer, whatever its type. `xml` reads it as `fromxml` does, and `lines` is "
        "JSON Lines.",
    )
    redirects: Templated[StrictBool] = Field(
        True,
        description="With false, a redirect is the output. Otherwise up to 10 are followed. A 301 keeps the "
        "method and body. After a 303, or a 302 to a POST, a write that is no `delivery` counts as "
        "done and the request becomes a GET.",
    )
    signing_secret: str | None = Field(
        None, description="Signs the request as Standard Webhooks does. The secret is `whsec_` and base64."
    )
    delivery: StrictBool | None = Field(
        None,
        description="Counts only the receiver's own 2xx as success. It follows a 301, 307 or 308, unless that "
        "ends on a web page. Any other redirect is `bad_redirect`. It is on by default for notifiers, "
        "signed writes and the writes of on-error flows.",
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
