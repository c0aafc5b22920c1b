"""Tells providers' errors apart. They agree on statuses, but each has its own words for the reason."""

import re
from dataclasses import dataclass

from catchflow.kinds import AttemptContext, Json, Object, StepError, to_json

_RETRYABLE = ("rate_limited", "server_error", "schema_mismatch", "unexpected_answer")
_SUGGESTIONS = {
    "rate_limited": "Give the connection a `rate_limit`, or allow longer delays under `retry`.",
    "quota_exhausted": "Add credit or raise the limit at the provider, then resume the run.",
    "prompt_too_long": "Send less text, lower `max_tokens`, or use a model with a larger context.",
    "refused": "Change the prompt, or handle `refused` under `on_error`.",
    "cut_off": "Raise `max_tokens`, or ask for a shorter answer.",
    "schema_mismatch": "Describe the fields in the prompt, loosen the schema, or use a stronger model.",
    "not_found": "Check the model's name, and that the connection's URL ends just before /chat/completions.",
    "unexpected_answer": "Check that the connection's URL is that of an OpenAI-compatible API.",
}
# A code of ours, with the `code` or `type` that providers give it and the words of those that give none.
_SIGNS = (
    (
        "quota_exhausted",
        # OpenAI's, Anthropic's and Gemini's. "Exceeded your current quota" proves nothing, since Gemini says
        # that of its limits per minute too.
        r"insufficient_quota|billing_\w+|credit_balance_exhausted|\w*(spend|usage)_limit_\w+|quota_exceeded",
        r"credit balance is too low|reached your specified (\w+ )?API usage limits",
    ),
    (
        "prompt_too_long",
        # OpenAI's, Anthropic's and llama.cpp's; then the words of vLLM, Anthropic and Gemini.
        r"context_length_exceeded|string_above_max_length|request_too_large|exceed_context_size_error",
        r"maximum context length|prompt is too long|input token count.{0,40} exceeds|exceeds? the context",
    ),
    (
        "refused",
        # Azure's and OpenAI's; then OpenRouter's words.
        r"content_filter|content_policy_violation",
        r"input was flagged|prompt was flagged",
    ),
)
_BY_STATUS = {401: "unauthorized", 402: "quota_exhausted", 403: "forbidden", 404: "not_found"}
_BY_STATUS |= {408: "server_error", 413: "prompt_too_long", 429: "rate_limited"}
# Gemini names the limit that was met, and the wait, only among the error's details.
_DAILY_QUOTA = re.compile(r'"quotaId":"\w*PerDay')
_RETRY_DELAY = re.compile(r'"retryDelay":"([0-9]{1,9}(?:\.[0-9]+)?)s"')


def failure(code: str, message: str, body: Json, status: int | None = None) -> StepError:
    """The step's error of this code, with its advice."""
    retryable, hint = code in _RETRYABLE, _SUGGESTIONS.get(code)
    return StepError(
        code, message, type="partner", retryable=retryable, suggestion=hint, status=status, body=body
    )


@dataclass(frozen=True)
class ProviderError:
    """An answer that is an error. A gateway may send one with the status 200, and put the real one inside."""

    status: int
    body: Json

    @property
    def fields(self) -> Object:
        body = self.body[0] if isinstance(self.body, list) and self.body else self.body
        error = body.get("error", body) if isinstance(body, dict) else None
        return error if isinstance(error, dict) else {"message": error}

    @property
    def message(self) -> str:
        message = self.fields.get("message")
        return " ".join(message[:2000].split()) if isinstance(message, str) else ""

    @property
    def code(self) -> str:
        fields, status = self.fields, self.status
        if status < 400:
            status = inner if type(inner := fields.get("code")) is int and inner >= 400 else 500
        names = [name for key in ("code", "type") if isinstance(name := fields.get(key), str)]
        for code, named, worded in _SIGNS:
            if any(re.fullmatch(named, name[:100]) for name in names) or re.search(worded, self.message):
                return code
        if status == 429 and _DAILY_QUOTA.search(to_json(fields).decode()):
            return "quota_exhausted"
        # OpenAI's words for one request that needs more tokens than a whole minute allows.
        if status == 429 and self.message.startswith("Request too large"):
            return "prompt_too_long"
        return _BY_STATUS.get(status) or ("server_error" if status >= 500 else "bad_request")

    def explained(self, attempt: AttemptContext, retry_after: float | None = None) -> StepError:
        said = f": {self.message}" if self.message else "."
        error = failure(self.code, f"{attempt.doing} answered {self.status}{said}", self.body, self.status)
        delay = _RETRY_DELAY.search(to_json(self.fields).decode())
        error.retry_after = retry_after or (float(delay[1]) if delay else None)
        return error
