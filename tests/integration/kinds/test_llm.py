"""The `llm` step, against a local server that answers in the shapes of several providers."""

import pytest

from catchflow import Project
from tests.support.flows import steps_of
from tests.support.models import completion
from tests.support.service import Reply

CHAT = "/v1/chat/completions"
SCHEMA = "{type: object, required: [total], properties: {total: {type: number}}}"
QUICKLY = "retry: {max_attempts: 3, delays: [10ms]}"


@pytest.fixture
def ask(flows):
    flows.write("catchflow", "connections: {ai: {url: $URL/v1, auth: {bearer: llm-key-4711-abcd}}}")

    def ask(fields="prompt: Hello", more=QUICKLY):
        return flows.run(f"steps: [{{id: it, llm: {{connection: ai, model: small, {fields}}}, {more}}}]")

    return ask


def error(status, message="No.", **fields):
    return Reply(status, {"error": {"message": message, **fields}})


def gemini(limit, delay="0.2s"):
    details = [
        {"violations": [{"quotaId": f"GenerateRequests{limit}PerProjectPerModel"}]},
        {"retryDelay": delay},
    ]
    fields = {"code": 429, "message": "You exceeded your current quota.", "details": details}
    return Reply(429, [{"error": fields}])


async def test_it_sends_a_chat_and_gives_text_and_usage(ask, service):
    service.on(CHAT, completion("Hi."))
    record = await ask(
        "system: Be brief., messages: [{role: assistant, content: Well?}], prompt: Hello, "
        "temperature: 0, max_tokens: 9, options: {seed: 7}"
    )
    usage = {"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42}
    assert record["output"] == {"text": "Hi.", "value": None, "usage": usage}
    (call,) = service.calls(CHAT)
    said = (("system", "Be brief."), ("assistant", "Well?"), ("user", "Hello"))
    messages = [{"role": role, "content": content} for role, content in said]
    assert call.json == {"model": "small", "messages": messages, "temperature": 0, "max_tokens": 9, "seed": 7}
    assert (call.headers["Authorization"], call.key) == ("Bearer llm-key-4711-abcd", None)


async def test_with_a_schema_the_value_is_parsed_exactly_even_from_a_code_block(ask, service):
    service.on(CHAT, completion('```json\n{"total": 98765432109876.543}\n```'))
    record = await ask(f"prompt: Sum it, schema: {SCHEMA}")
    assert repr(record["output"]["value"]["total"]) == "98765432109876.543"
    sent = service.calls(CHAT)[0].json
    assert sent["response_format"]["json_schema"]["schema"]["required"] == ["total"]
    assert '"required":["total"]' in sent["messages"][0]["content"]


ANSWERS = {
    "rate_limited": [error(429, code="rate_limit_exceeded", type="tokens"), gemini("PerMinute", "0s"), 429],
    "quota_exhausted": [
        error(429, type="insufficient_quota", code="project_spend_limit_exceeded"),
        error(402, code=402),
        error(400, "Your credit balance is too low to access the API."),
        gemini("PerDay"),
    ],
    "prompt_too_long": [
        error(400, code="context_length_exceeded"),
        error(400, "prompt is too long: 200082 tokens > 200000 maximum"),
        Reply(400, {"object": "error", "message": "This model's maximum context length is 4096 tokens."}),
        error(400, code=400, type="exceed_context_size_error"),
        error(429, "Request too large for small on tokens per min", code="rate_limit_exceeded"),
        Reply(413, body="<html>"),
    ],
    "refused": [
        completion(None, refusal="I can't help with that."),
        completion("Well", finish_reason="content_filter"),
        error(400, code="content_filter", type=None),
        error(403, "Your input was flagged for harassment", code=403),
    ],
    "cut_off": [completion('{"total": 1', finish_reason="length"), completion("", finish_reason="length")],
    "schema_mismatch": [completion("About ten."), completion('{"total": "ten"}')],
    "server_error": [error(529, type="overloaded_error"), error(200, code=502), Reply(502, body="<html>")],
    "unexpected_answer": [completion(""), {"choices": [], "usage": "none"}, Reply(body="<html>")],
    "unauthorized": [error(401, "Incorrect API key provided: llm-key-4711-abcd")],
    "not_found": [error(404, code="model_not_found")],
    "bad_request": [error(400, code=["odd"]), Reply(400, {"error": "Bad."})],
}
RETRIED = ("rate_limited", "schema_mismatch", "server_error", "unexpected_answer")


@pytest.mark.parametrize("code", ANSWERS)
async def test_each_failure_has_its_code_and_its_retry_default(ask, service, code):
    for answer in ANSWERS[code]:
        service.on(CHAT, answer)
        record = await ask(f"prompt: Sum it, schema: {SCHEMA}", "retry: {delays: [1ms]}")
        assert (record["error"]["code"], record["error"]["attempts"]) == (code, 1 + (code in RETRIED)), answer
        assert "llm-key-4711" not in str(record)


@pytest.mark.parametrize("limited", [Reply(429, {}, headers={"Retry-After": "0.2"}), gemini("PerMinute")])
async def test_it_waits_as_long_as_the_provider_asks(ask, service, limited):
    service.on(CHAT, limited, completion("Hi."))
    assert steps_of(await ask())["it"]["attempt_history"][0]["retry_in"] == 0.2


async def test_it_is_retried_as_a_read_and_has_two_minutes(ask, flows, service):
    service.on(CHAT, Reply(drop=True), completion("Hi."))
    first, _ = steps_of(await ask(more="name: a"))["it"]["attempt_history"]
    assert (first["error"]["code"], first["error"]["outcome_unknown"]) == ("connection_failed", False)
    assert Project.load(flows.folder).plan("main").flow.steps[0].timeouts == [120]


@pytest.mark.parametrize("activities", ["shared", "per_step"])
async def test_usage_and_cost_count_every_attempt_once(ask, flows, service, activities):
    # Answers that fail the schema, HTTP and `expect`, and then a good one.
    service.on(CHAT, completion("No JSON"), 503, completion('{"total": 0}'), completion('{"total": 1}'))
    record = await flows.run(
        f"""
        activities: {activities}
        steps:
          - id: it
            llm: {{connection: ai, model: small, prompt: Sum it, schema: {SCHEMA}}}
            expect: "{{{{ output.value.total }}}}"
            cost: "{{{{ output.usage.total_tokens }}}}"
            retry: {{max_attempts: 4, delays: [10ms]}}
        """
    )
    assert record["output"]["usage"] == {"prompt_tokens": 90, "completion_tokens": 36, "total_tokens": 126}
    assert [made.get("cost") for made in steps_of(record)["it"]["attempt_history"]] == [42, None, 42, 42]
    assert record["cost"] == 126


async def test_a_step_that_fails_has_cost_all_the_same_and_uses_up_credits(ask, flows, service):
    flows.write("catchflow", "connections: {ai: $URL/v1}\ncredits: {per_run: 50}")
    service.on(CHAT, completion("No JSON"))
    record = await ask("prompt: a, schema: {}", f"{QUICKLY}, cost: '{{{{ output.usage.total_tokens }}}}'")
    assert (record["error"]["code"], record["cost"], len(service.calls(CHAT))) == ("out_of_credits", 84, 2)
    assert steps_of(record)["it"]["attempt_history"][0]["usage"]["total_tokens"] == 42


async def test_a_model_that_knows_only_the_newer_name_of_max_tokens_gets_that(ask, service):
    service.on(
        CHAT, error(400, "Use 'max_completion_tokens' instead.", param="max_tokens"), completion("Hi.")
    )
    assert steps_of(await ask("prompt: a, max_tokens: 9"))["it"]["attempts"] == 1
    assert [call.json.get("max_completion_tokens") for call in service.calls(CHAT)] == [None, 9]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ("system: a", "give a prompt"),
        ("prompt: a, schema: {type: objekt}", "did you mean 'object'?"),
        ("prompt: a, options: {stream: true}", "`stream` can't be one of the options"),
    ],
)
def test_mistakes_are_found_at_load(ask, flows, fields, why):
    flows.write("main", f"steps: [{{llm: {{connection: ai, model: small, {fields}}}}}]")
    (problem,) = Project.load(flows.folder).problems()
    assert why in problem.message
