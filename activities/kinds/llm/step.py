"""Performs an `llm` step: one chat completion, and the checks of its answer."""

import re

from catchflow.activities.kinds.llm.errors import ProviderError, failure
from catchflow.activities.kinds.llm.kind import Llm
from catchflow.kinds import (
    AttemptContext,
    Json,
    Object,
    StepError,
    invalid_input,
    mismatches,
    parse_json,
    schema_mistake,
    to_json,
)

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_MAX_TOKENS = 10**12


async def perform(llm: Llm, attempt: AttemptContext) -> Json:
    attempt.doing = f"The model {llm.model:.100} at {llm.connection!r}"
    if llm.schema_ is not None and (mistake := schema_mistake(llm.schema_)):
        raise invalid_input(f"{attempt.doing} was not asked: {mistake}.")
    status, body = await _ask(llm, _request(llm), attempt)
    attempt.usage = _usage(body)
    text = _text(status, body, attempt)
    value = None if llm.schema_ is None else _value(text, llm.schema_, attempt)
    return {"text": text, "value": value, "usage": attempt.usage}


def _request(llm: Llm) -> Object:
    request: Object = {"model": llm.model, "max_tokens": llm.max_tokens, "temperature": llm.temperature}
    instructions = [llm.system] if llm.system else []
    if llm.schema_ is not None:
        # Some providers ignore `response_format`, and OpenAI takes only an object's schema there.
        instructions.append(f"Answer with only JSON that fits this schema: {to_json(llm.schema_).decode()}")
        if llm.schema_.get("type") == "object":
            wanted = {"name": "answer", "schema": {"properties": {}} | llm.schema_}
            request["response_format"] = {"type": "json_schema", "json_schema": wanted}
    request["messages"] = [
        *([{"role": "system", "content": "\n\n".join(instructions)}] if instructions else []),
        *(message.written() for message in llm.messages),
        *([{"role": "user", "content": llm.prompt}] if llm.prompt else []),
    ]
    return {key: value for key, value in (request | llm.options).items() if value is not None}


async def _ask(llm: Llm, request: Object, attempt: AttemptContext) -> tuple[int, Json]:
    """Give the status and body of an answer that HTTP takes for a success."""
    http = {"method": "POST", "connection": llm.connection, "url": "chat/completions", "json": request}
    doing = attempt.doing
    try:
        try:
            answer = await attempt.delegate("http", http)
        finally:
            posting, attempt.doing = attempt.doing, doing
    except StepError as failed:
        status = failed.error["status"]
        # A failed OAuth login has a status too, and is not the model's answer.
        if status is None or status < 400 or not failed.error["message"].startswith(posting):
            raise
        error = ProviderError(status, failed.error["body"])
        # OpenAI's reasoning models know only the newer name, and many other servers only the older.
        if status == 400 and "max_tokens" in request and _wants_newer_name(error):
            renamed = {
                "max_completion_tokens" if key == "max_tokens" else key: v for key, v in request.items()
            }
            return await _ask(llm, renamed, attempt)
        raise error.explained(attempt, failed.retry_after) from None
    return answer["status"], answer["body"]


def _wants_newer_name(error: ProviderError) -> bool:
    return error.code == "bad_request" and "max_completion_tokens" in error.message


def _part(value: Json, key: str) -> Json:
    return value.get(key) if isinstance(value, dict) else None


def _usage(body: Json) -> dict[str, int]:
    def count(key: str) -> int:
        tokens = _part(_part(body, "usage"), key)
        return int(tokens) if type(tokens) in (int, float) and 0 < tokens < _MAX_TOKENS else 0

    usage = {key: count(key) for key in ("prompt_tokens", "completion_tokens")}
    return usage | {"total_tokens": count("total_tokens") or sum(usage.values())}


def _text(status: int, body: Json, attempt: AttemptContext) -> str:
    choices = _part(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if error := _part(body, "error") or _part(choice, "error"):
        raise ProviderError(status, {"error": error}).explained(attempt)
    message, reason = _part(choice, "message"), _part(choice, "finish_reason")
    text = _part(message, "content")
    if isinstance(text, list):
        text = "".join(part for piece in text if isinstance(part := _part(piece, "text"), str))
    text = text if isinstance(text, str) else ""
    found = {"text": text, "finish_reason": reason}
    if refusal := _part(message, "refusal"):
        raise failure("refused", f"{attempt.doing} refused: {refusal}", found | {"text": refusal})
    if reason in ("content_filter", "refusal"):
        raise failure("refused", f"{attempt.doing} had its answer stopped by a content filter.", found)
    if reason in ("length", "model_length"):
        raise failure("cut_off", f"{attempt.doing} ran out of tokens before its answer was complete.", found)
    if reason in ("error", "aborted", "insufficient_system_resource"):
        raise failure("server_error", f"{attempt.doing} broke off its answer.", found)
    if not text.strip():
        raise failure("unexpected_answer", f"{attempt.doing} answered {status}, but with no text.", body)
    return text


def _value(text: str, schema: Object, attempt: AttemptContext) -> Json:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = parse_json(fenced[1] if fenced else text)
    except ValueError as error:
        message = f"{attempt.doing} gave an answer that is not JSON: {error}."
        raise failure("schema_mismatch", message, {"text": text}) from None
    if findings := mismatches(value, schema, "value"):
        listed = "; ".join(f"{finding['field']}: {finding['message']}" for finding in findings)
        message = f"{attempt.doing} gave an answer that does not fit the schema: {listed}."
        raise failure("schema_mismatch", message, {"text": text})
    return value
