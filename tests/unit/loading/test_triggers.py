import pytest

from catchflow import Project
from catchflow.language.models.triggers import envelope

HOOK = 'webhook: {secret: "{{ secrets.HOOK }}"}'


def problems(folder, trigger, inputs="{}"):
    (folder / "catchflow.yaml").write_text("connections: {broker: 'amqp://broker', shop: 'https://shop'}")
    (folder / "main.yaml").write_text(
        f"name: main\ninputs: {inputs}\nsteps: [{{set: 1}}]\ntriggers:\n  - {trigger}\n"
    )
    return [(problem.line, problem.message) for problem in Project.load(folder).problems()]


def test_a_required_input_that_the_schedule_does_not_give_is_refused_at_load(tmp_path):
    trigger = "{every: 1h, input: {region: north}}"
    assert problems(tmp_path, trigger, "{region: {type: string}, day: {default: 1}}") == []
    ((line, message),) = problems(tmp_path, trigger, "{region: {type: string}, day: {type: integer}}")
    assert line == 5 and "day: is required" in message


@pytest.mark.parametrize(
    ("trigger", "expected"),
    [
        ("{}", "exactly one of every, cron"),
        ("{every: 1h, cron: '@daily'}", "exactly one of"),
        ("{every: 500ms}", "1s or more"),
        ("{every: 1h, timezone: UTC}", "`timezone` goes with cron"),
        ("{every: 1h, catch_up: 1s}", "catch_up"),
        ("{every: 1h, input: {at: '{{ now }}'}}", "input is fixed"),
        ("{cron: 0 0 9 * * *}", "five fields"),
        ("{cron: 61 * * * *}", "bad minute"),
        ("{cron: 0 0 31 2 *}", "bad day-of-month"),
        ("{cron: 0 0 L * *}", "can't express L"),
        ("{cron: '0 0 * * MON#2'}", "can't express L"),
        ("{cron: '@daily', timezone: Europe/Berln}", "did you mean 'Europe/Berlin'"),
        ("{webhook: {}}", "`secret` is missing"),
        ("{webhook: {secret: hunter2}}", "secrets.NAME"),
        (f"{{{HOOK}, input: {{a: '{{{{ secrets.HOOK }}}}'}}}}", "unknown name 'secrets'"),
        ("{every: 1h, if: true}", "`if` goes with webhook or amqp"),
        (f"{{{HOOK}, if: body.paid}}", "an expression in {{ }}"),
        (f"{{{HOOK}, if: '{{{{ body.a }}}} == 1'}}", "one expression"),
        ("{amqp: {connection: broker, queue: q}, if: '{{ input.a }}'}", "unknown name 'input'"),
        (f"{{{HOOK[:-1]}, signature: shopfy}}}}", "did you mean 'shopify'"),
        (f"{{{HOOK[:-1]}, signature: {{}}}}}}", "either hmac or token"),
        (f"{{{HOOK[:-1]}, signature: {{hmac: {{}}}}}}}}", "`header` is missing"),
        (f"{{{HOOK[:-1]}, signature: {{hmac: {{header: X, algorithm: md5}}}}}}}}", "'sha256'"),
        (f"{{{HOOK[:-1]}, wait: 1h}}}}", "5m at most"),
        ("{amqp: {connection: brokr, queue: q}}", "did you mean 'broker'"),
        ("{amqp: {connection: shop, queue: q}}", "amqp://"),
        ("{amqp: {connection: broker, queue: ''}}", "queue"),
    ],
)
def test_a_mistake_in_a_trigger_is_refused_with_its_line(tmp_path, trigger, expected):
    ((line, message),) = problems(tmp_path, trigger)
    assert line == 5 and expected in message and "hunter2" not in message


def test_a_body_with_other_keys_is_the_input_itself():
    assert envelope({"input": 1, "submission": {"id": 2}}) == (1, {"id": 2})
    assert envelope({"input": 1, "model": "x"}) == ({"input": 1, "model": "x"}, None)
