"""The steps that compute: `call` in the worker, and `html` and `script` in a process of their own."""

from collections.abc import Iterator
from inspect import Parameter
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, field_validator, model_validator

from catchflow.language.expressions import is_template
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import Effect, LoadContext, Mistake, StepKind
from catchflow.language.models.fields import Identifier, Model, OrText, Templated
from catchflow.language.models.objects import FunctionName
from catchflow.language.values import Json, Object, nearest


class HtmlField(Model):
    """A value to take from a page, found by a CSS selector."""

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


class Html(StepKind):
    """Gives a page's `{title, text}`, or the fields that CSS selectors pick.

    `text` has one line per block, without scripts, styles or elements that have the `hidden` attribute.
    JavaScript is not run. A field with no match is a `missing_value` error, unless it has `optional` or
    `all`.

    A page is 20 MiB at most. It is parsed in a process of its own, within the step's timeout and, on Linux,
    1 GiB of memory.
    """

    shorthand_field = "page"
    knows_if_sent = True
    is_pure = True

    page: Templated[Annotated[Page, OrText("body")]] = Field(description="An `http` step's output, or HTML.")
    fields: dict[str, Annotated[HtmlField, OrText("css")]] = {}
    base: str | None = Field(None, description="The page's URL, to make `href`, `src` and `action` absolute.")

    def effect(self, project: LoadContext) -> Effect:
        return "read"

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.compute.html import perform

        return await perform(self, attempt)


class Script(StepKind):
    """Runs Python in a sandbox, and gives its last expression.

    The interpreter is Monty, in another process. It has no files, network, environment or third-party
    packages, and part of the standard library, such as json, re, math and datetime. The result must be
    JSON, and what it prints is dropped. A number that no float holds comes in as a Decimal, and a Decimal
    in the result keeps its digits. An exception is a `script_error`, with its traceback in `stack_trace`.

    It gets 256 MiB and four fifths of the step's timeout, and is not retried if it uses that time up. A
    worker runs one script per core; waiting for a core doesn't use up the default timeout.
    """

    shorthand_field = "code"
    knows_if_sent = True
    is_pure = True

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

    def effect(self, project: LoadContext) -> Effect:
        return "read"

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.compute.script import perform

        return await perform(self, attempt)


class Call(StepKind):
    """Calls a Python function of yours, and gives its result."""

    shorthand_field = "name"
    error_codes = None

    name: FunctionName
    with_: Templated[dict[str, Json]] = Field({}, alias="with")

    def effect(self, project: LoadContext) -> Effect:
        custom = project.custom_steps.get(self.name)
        return custom.effect if custom else "write"

    def mistakes(self, project: LoadContext) -> Iterator[Mistake]:
        if not (custom := project.custom_steps.get(self.name)):
            hint = (
                nearest(self.name, project.custom_steps)
                or "; list its file under `modules` in catchflow.yaml"
            )
            yield ("name",), f"no custom step is named {self.name!r}{hint}"
            return
        parameters = custom.parameters
        if not isinstance(self.with_, dict) or any(
            p.kind is Parameter.VAR_KEYWORD for p in parameters.values()
        ):
            return
        for name in self.with_.keys() - parameters.keys():
            yield ("with", name), f"{self.name} has no parameter {name!r}{nearest(name, parameters)}"
        for name in parameters.keys() - self.with_.keys():
            if parameters[name].default is Parameter.empty:
                yield ("with",), f"{self.name} needs {name!r} under `with`"

    @classmethod
    def diagram_label(cls, written: Object) -> str:
        return str(written["name"])

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.compute.call import perform

        return await perform(self, attempt)
