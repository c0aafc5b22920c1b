"""A user's flow in Python, as a type checker and a fresh interpreter see it."""

import dataclasses
import inspect
import re
import subprocess
import sys

from catchflow import StepContext, StepError
from tests.acceptance.test_manual import ROOT, block, python, text
from tests.support.server import bearer, spawned

USERS_FLOW = """
from datetime import timedelta
from catchflow import Flow, Project, Settings, Step
from catchflow.models import Http, Retry, Rule, Trigger, Webhook
from orders import Order, charge, orders

flow = Flow(
    name="all",
    inputs={"order": Order, "note": {"type": "string"}},
    triggers=[Trigger(webhook=Webhook(secret="{{ secrets.A }}", wait=timedelta(seconds=2)), if_="{{ body }}")],
    steps=[
        Step(http=Http(url="https://example.com", json_=[1], as_="xml"), retry="standard", timeout="5s"),
        Step(http={"url": "https://example.com"}, on_error=Rule(when={"status": 404}, fallback=None)),
        Step(if_="{{ input.note }}", then=[Step(flow=orders)], else_=[Step(call="charge")]),
        Step(for_each="{{ input.order.lines }}", as_="line", steps=[Step(wait=1)]),
    ],
    finally_=[Step(call=charge, with_={"amount": 1})],
)
Project([flow], settings=Settings(connections={"shop": "https://example.com"}))
print(flow.name.upper(), flow.steps[0].id)

Step(call=charge, tiemout=timedelta(seconds=1))  # wrong
Step(call=charge, timeout={})  # wrong
Step(call=3)  # wrong
Http(ulr="https://example.com")  # wrong
Retry(max_attempts="3")  # wrong
Flow(name="no-steps")  # wrong
"""


def test_the_typed_models_are_up_to_date():
    check = [sys.executable, ROOT / "scripts/write_models.py", "--check"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_mypy_takes_the_manuals_flows_and_finds_each_mistake(tmp_path):
    (tmp_path / "orders.py").write_text(text("examples/python/orders.py"))
    (tmp_path / "manual.py").write_text(block("docs/reference/python.md", "python", "Flow("))
    (tmp_path / "own.py").write_text(USERS_FLOW)
    # With none of this project's settings, and so without pydantic's plugin.
    mypy = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={ROOT / '.mypy_cache/users'}", "."]
    said = subprocess.run(mypy, cwd=tmp_path, capture_output=True, text=True).stdout
    wrong = [f"own.py:{n}" for n, line in enumerate(USERS_FLOW.splitlines(), 1) if line.endswith("# wrong")]
    assert list(dict.fromkeys(re.findall(r"^(\S+:\d+): error", said, re.MULTILINE))) == wrong, said


def test_the_manuals_programs_run_as_written(flows):
    assert python(flows, "-c", block("docs/reference/python.md", "python", "Flow(")) == "1 x tea\n"
    assert python(flows, "-c", block("docs/reference/python.md", "python", "@catchflow.step")) == ""


def test_a_mistake_in_a_python_file_has_its_line(flows):
    flows.write("bad.py", "from catchflow import Step\n\nStep(set=1, tiemout=3)")
    said = flows.command("validate", "bad.py").stderr
    assert said.startswith("bad.py:3: in Step(...), unknown key 'tiemout' (did you mean 'timeout'?)")


async def test_a_served_python_flow_answers_its_webhook_and_has_its_pages(flows):
    flows.write("catchflow", "modules: [shop.py]")
    flows.write(
        "shop.py",
        """
        from datetime import timedelta
        from pydantic import BaseModel
        from catchflow import Flow, Step
        from catchflow.models import Signature, Token, Trigger, Webhook

        class Order(BaseModel):
            item: str

        def quote(order: Order) -> dict:
            return {"price": len(order.item)}

        signature = Signature(token=Token(header="Authorization"))
        hook = Webhook(secret="{{ secrets.SHOP }}", signature=signature, wait=timedelta(minutes=1))
        shop = Flow(
            name="shop",
            inputs=Order,
            triggers=[Trigger(webhook=hook, if_="{{ body.item != 'ping' }}")],
            steps=[Step(id="price", call=quote, with_={"order": "{{ input }}"})],
        )
        """,
    )
    async with spawned(flows, CATCHFLOW_SECRET_SHOP="the-shops-token") as http:
        for item, answer in (("tea", {"price": 3}), ("ping", {"ignored": True})):
            sent = await http.post("/hooks/shop", data={"item": item}, headers=bearer("the-shops-token"))
            assert (sent.status_code, sent.json()) == (200, answer)
        assert (await http.get("/api/flows/shop")).json()["inputs"]["item"]["type"] == "string"
        assert "quote" in (await http.get("/flows/shop")).text


def test_all_of_a_custom_steps_context_and_error_is_documented():
    page = text("docs/reference/python.md")
    assert [field.name for field in dataclasses.fields(StepContext) if f"`{field.name}`" not in page] == []
    arguments = inspect.signature(StepError).parameters
    assert [name for name in arguments if f" {name}: " not in StepError.__doc__] == []
