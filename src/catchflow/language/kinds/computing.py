"""The steps that compute, in a process of their own: `html` and `script`."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, field_validator, model_validator

from catchflow.language.expressions import is_template
from catchflow.language.kinds.action import Action, Effect
from catchflow.language.models.fields import Identifier, Model, OrText, Templated
from catchflow.language.values import Json


class HtmlField(Model):
    css: str
    attribute: str | None = Field(None, description="By default the element's text.")
    all: StrictBool = Field(False, description="A list of every match, in place of the first.")
    optional: StrictBool = Field(False, description="No match gives null, in place of an error.")
    fields: dict[str, Annotated["HtmlField", OrText("css")]] = Field({}, description="Inside each match.")

    @model_validator(mode="after")
    def _one_value(self) -> Self:
        if self.attribute and self.fields:
            raise ValueError("give only one of attribute and fields")
        return self


class Page(Model):
    """The output of an `http` step."""

    model_config = ConfigDict(extra="ignore")

    body: str
    encoding: Literal["base64"] | None = None
    headers: dict[str, Json] = {}


class Html(Action):
    """A page's title and readable text, or the fields that CSS selectors pick from it."""

    page: Templated[Annotated[Page, OrText("body")]] = Field(description="An `http` step's output, or HTML.")
    fields: dict[str, Annotated[HtmlField, OrText("css")]] = {}
    base: str | None = Field(None, description="The page's URL, to make `href` and `src` absolute.")

    def effect(self) -> Effect:
        return "read"


class Script(Action):
    """Python in a sandbox, with no files or network. The output is its last expression."""

    code: Annotated[str, Field(max_length=100_000)]
    with_: Templated[dict[Identifier, Json]] = Field({}, alias="with", description="The script's variables.")

    @field_validator("code")
    @classmethod
    def _data_is_not_code(cls, code: str) -> str:
        if is_template(code):
            raise ValueError(
                "code can't hold `{{` or `{%`, since data would become code; pass values under `with`"
            )
        return code

    def effect(self) -> Effect:
        return "read"
