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
    """One message of the conversation that is sent to the model."""

    role: Templated[Literal["system", "developer", "user", "assistant"]]
    content: Text | list[Object] = Field(description="Text, or the protocol's parts, such as images.")


class Llm(StepKind):
    """Asks a language model, and gives `{text, value, usage}`.

    It speaks the OpenAI-compatible chat protocol, without streaming or tools. `usage` has `prompt_tokens`,
    `completion_tokens` and `total_tokens`, summed over the step's attempts; `attempt_history` has each
    one's own. A `cost` is charged for each attempt, so write it over `output.usage` alone.

    These errors are retried: `rate_limited`, after the wait that the provider asks for; `schema_mismatch`;
    `unexpected_answer`, for no text; and `server_error`, for any 5xx or an error inside a 200.

    These are not: `quota_exhausted`, for credit, a spending limit or a daily quota; `prompt_too_long`, for
    the model's context or a whole minute's tokens; `refused`, by the model or a content filter; and
    `cut_off`. For `cut_off` and `schema_mismatch`, the error's `body.text` has what the model wrote.

    The codes follow the errors of OpenAI, Azure OpenAI, Anthropic, Gemini, OpenRouter, vLLM and llama.cpp.
    A refusal in plain words, which the provider doesn't mark as one, is an answer like any other.
    """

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
        description="A JSON Schema. The answer must fit it, and is the output's `value`. It is added to the "
        "instructions, and an object's is also sent as `response_format`.",
    )
    max_tokens: Templated[Annotated[StrictInt, Field(ge=1)]] | None = Field(
        None, description="A model that asks for `max_completion_tokens` gets it under that name."
    )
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
