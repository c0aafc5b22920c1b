"""The `llm` step."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from catchflow.kinds import (
    AttemptContext,
    Effect,
    Json,
    LoadContext,
    Mistake,
    Model,
    Name,
    Object,
    Schema,
    StepKind,
    Templated,
    Text,
    is_template,
    schema_mistake,
)

# The step sets the first two, and can't read the answers that the others ask for.
_NO_OPTIONS = ("model", "messages", "stream", "n", "tools", "functions")


def _options(options: Object) -> Object:
    for key in _NO_OPTIONS:
        if key in options:
            raise ValueError(f"`{key}` can't be one of the options")
    return options


class Message(Model):
    role: Templated[Literal["system", "developer", "user", "assistant"]]
    content: Text | list[Object] = Field(description="Text, or the protocol's parts, such as images.")


class Llm(StepKind):
    """Asks a language model, by the OpenAI-compatible chat protocol. The output is {text, value, usage}."""

    schemes = ("https", "http")
    default_timeout = 120
    error_codes = ("quota_exhausted", "prompt_too_long", "refused", "cut_off", "schema_mismatch")
    knows_if_sent = True

    connection: Name = Field(description="Its URL is what comes before /chat/completions.")
    model: Annotated[Text, Field(min_length=1)]
    system: Text | None = Field(None, description="Instructions that come first.")
    messages: Templated[list[Message]] = Field([], description="The conversation so far.")
    prompt: Text | None = Field(None, description="The user's message, which comes last.")
    schema_: Templated[Schema] | None = Field(
        None,
        alias="schema",
        description="A JSON Schema. The answer must fit it, and is the output's `value`.",
    )
    max_tokens: Templated[Annotated[StrictInt, Field(ge=1)]] | None = None
    temperature: Templated[Annotated[float, Field(ge=0)]] | None = None
    options: Templated[Annotated[Object, AfterValidator(_options)]] = Field(
        {}, description="Further fields of the request. Null leaves one out."
    )

    @model_validator(mode="after")
    def _has_question(self) -> Self:
        if not (self.prompt or self.messages):
            raise ValueError("give a prompt that is not empty, or messages")
        return self

    def effect(self, project: LoadContext) -> Effect:
        return "read"

    def mistakes(self, project: LoadContext) -> Iterator[Mistake]:
        # One with expressions in it is checked when the step runs.
        if isinstance(self.schema_, dict) and not any(mark in repr(self.schema_) for mark in ("{{", "{%")):
            if mistake := schema_mistake(self.schema_):
                yield ("schema",), mistake

    @classmethod
    def diagram_label(cls, written: Object) -> str:
        return "" if is_template(model := written.get("model", "")) else f"{model:.40}"

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.llm.step import perform

        return await perform(self, attempt)
