import asyncio
import datetime
import time
import urllib.error

import httpx
import pydantic
import pytest

import catchflow
from catchflow import Flow, LoadError, Project, Step, StepContext, StepError
from catchflow.language.models.retries import PRESETS


class Line(pydantic.BaseModel):
    price: int
    day: datetime.date


@catchflow.step
def total(lines: list[Line], tax: float = 0.5) -> dict:
    return {"total": sum(line.price for line in lines) * (1 + tax), "last": lines[-1].day}


@catchflow.step(name="flaky")
async def succeed_at_last(context: StepContext, retryable: bool) -> list:
    if context.attempt < 3:
        raise StepError("not_yet", "Too early.", retryable=retryable)
    return [context.attempt, len(context.idempotency_key)]


@catchflow.step
def misbehave(how: str):
    if how == "exit":
        raise SystemExit(3)
    if how == "hang":
        time.sleep(3)
    return object()


async def run(client, name, retry=None, timeout=10, **arguments):
    flow = Flow(name="f", steps=[Step(call={"name": name, "with": arguments}, retry=retry, timeout=timeout)])
    return await client.run(Project([flow], steps=[total, succeed_at_last, misbehave]), "f")


async def test_arguments_are_validated_from_annotations(client):
    record = await run(client, "total", lines=[{"price": 10, "day": "2026-01-02"}])
    assert record["output"] == {"total": 15, "last": "2026-01-02"}
    error = (await run(client, "total", lines=[{"price": "ten", "day": "2026-01-02"}]))["error"]
    assert (error["code"], error["outcome_unknown"]) == ("invalid_input", False) and "price" in error[
        "message"
    ]


async def test_unknown_and_missing_arguments_are_refused_at_load(client):
    with pytest.raises(
        LoadError, match=r"(?s)needs 'lines'.*did you mean 'lines'|did you mean 'lines'.*needs 'lines'"
    ):
        await run(client, "total", line=[])


async def test_an_exception_says_whether_it_is_retried(client):
    retry = {"delays": ["1ms", "1ms"]}
    assert (await run(client, "flaky", retry, retryable=True))["output"] == [3, 32]
    error = (await run(client, "flaky", retry, retryable=False))["error"]
    assert (error["type"], error["code"], error["attempts"]) == ("raised", "not_yet", 1)
    assert "succeed_at_last" in error["stack_trace"]


@pytest.mark.parametrize(
    ("how", "code", "doubt"),
    [("exit", "SystemExit", False), ("hang", "timeout", True), ("odd", "parse_error", True)],
)
async def test_a_misbehaving_function_fails_only_its_step(client, how, code, doubt):
    error = (await run(client, "misbehave", timeout=1 if how == "hang" else 30, how=how))["error"]
    assert (error["code"], error["outcome_unknown"], error["attempts"]) == (code, doubt, 1)


@pytest.mark.parametrize(
    ("raised", "effect", "kind", "code", "attempts", "doubt"),
    [
        (ConnectionResetError("Reset."), "read", "connection", "connection_failed", 2, False),
        (TimeoutError(), "idempotent", "timeout", "timeout", 2, True),
        (ConnectionRefusedError(), "write", "connection", "connection_failed", 1, True),
        (httpx.ReadTimeout("Slow"), "write", "timeout", "timeout", 1, True),
        (urllib.error.URLError(TimeoutError()), "read", "timeout", "timeout", 2, False),
        (FileNotFoundError("a.txt"), "read", "raised", "FileNotFoundError", 1, False),
    ],
)
async def test_a_lost_connection_or_a_timeout_follows_the_rules_of_http(
    client, monkeypatch, raised, effect, kind, code, attempts, doubt
):
    # Only a policy that the author did not write leaves a write in doubt alone.
    monkeypatch.setitem(PRESETS, "standard", {"delays": ["1ms"]})

    @catchflow.step(effect=effect)
    def reach() -> None:
        raise raised

    error = (await client.run(Project([Flow(name="f", steps=[Step(call=reach)])]), "f"))["error"]
    assert [error[key] for key in ("type", "code", "attempts", "outcome_unknown")] == [
        kind,
        code,
        attempts,
        doubt,
    ]
    assert f"reach raised {type(raised).__name__}" in error["message"] and "in reach" in error["stack_trace"]


async def test_a_python_flow_runs_with_one_call(client):
    async def double(n: int) -> int:
        await asyncio.sleep(0)
        return n * 2

    inner = Flow(name="inner", steps=[Step(call={"name": "double", "with": {"n": "{{ input.n }}"}})])
    outer = Flow(
        name="outer", steps=[Step(if_=True, then=[Step(flow={"name": "inner", "input": "{{ input }}"})])]
    )
    assert (await catchflow.run(outer, {"n": 21}, flows=[inner], steps=[double]))["output"] == 42
