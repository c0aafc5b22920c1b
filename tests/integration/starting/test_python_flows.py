"""Functions, flows, models and timedeltas, where a file has names, schemas and texts."""

import enum
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, ValidationError

import catchflow
from catchflow import Flow, LoadError, Project, Step
from catchflow.models import Approval, Call, Check, Script, Until, Validate, WaitFor


class Speed(enum.Enum):
    slow = "slow"
    fast = "fast"


class Part(BaseModel):
    price: Decimal = Field(gt=0)
    parts: list["Part"] = []


class Order(BaseModel):
    order_id: int = Field(alias="orderId")
    part: Part
    speed: Speed = Speed.slow
    tags: list[str] = Field(default_factory=list)


def priced(order: Order, day: date) -> Part:
    return Part(price=order.part.price * day.day)


@catchflow.step(name="undo", effect="idempotent")
def release() -> None: ...


async def test_a_flow_brings_its_functions_subflows_and_handler(client):
    alerted = []

    def alert(code: str) -> None:
        alerted.append(code)

    arguments = {"order": "{{ input }}", "day": date(2030, 1, 3)}
    inner = Flow(
        name="inner", inputs=Order, steps=[Step(call=priced, with_=arguments, expect=Check(schema_=Part))]
    )
    handler = Flow(
        name="handler",
        roles="on_error",
        steps=[Step(call=Call(name=alert), with_={"code": "{{ input.flow_run.error.code }}"})],
    )
    outer = Flow(
        name="outer",
        inputs=Order,
        on_failure=handler,
        timeout=timedelta(minutes=5),
        steps=[
            Step(id="part", flow={"name": inner, "input": "{{ input }}"}, compensate=[Step(call=release)]),
            Step(wait=timedelta(milliseconds=1)),
            Step(wait=Until(until=datetime(2020, 1, 1, tzinfo=UTC))),
            Step(id="fixed", set=Part(price=Decimal("0.10"))),
            Step(id="sum", script="a + b", with_={"a": "{{ input.orderId }}", "b": 1}),
            Step(validate_=Validate(value="{{ input.tags }}", schema_=list[uuid.UUID] | None)),
        ],
        output=["{{ part.price + fixed.price }}", "{{ sum }}", "{{ input.speed }}"],
    )
    project = Project([outer])
    assert project.custom_steps["undo"].effect == "idempotent" and project.problems() == []
    given = Order(orderId=7, part=Part(price=Decimal("1.10")))
    assert (await client.run(project, "outer", given))["output"] == [3.4, 8, "slow"]
    error = (await client.run(project, "outer", {"part": {"price": 1, "parts": [{}]}, "speed": "x"}))["error"]
    assert [found["field"] for found in error["body"]] == ["orderId", "part.parts[0]", "speed"]
    assert alerted == ["invalid_input"]


def test_objects_give_the_same_plan_as_their_names_and_texts():
    def plan(**step):
        return Project([Flow(name="a", steps=[Step(**step)])], steps=[release]).plan("a")

    assert plan(call=release, timeout=[timedelta(minutes=1)], retry={"initial": timedelta(hours=1)}) == plan(
        call="undo", timeout="1m", retry={"initial": "1h"}
    )
    assert plan(script=Script(code="a"), with_={"a": 1}) == plan(script={"code": "a", "with": {"a": 1}})


def test_a_models_fields_are_each_a_schema_and_only_a_fixed_default_counts():
    class Form(Order):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        day: date = Field(default_factory=date.today)

    fields = Approval(message="Go?", fields=Form).fields
    assert {name: part["default"] for name, part in fields.items() if "default" in part} == {
        "speed": "slow",
        "tags": [],
    }
    assert fields["speed"]["enum"] == ["slow", "fast"] and "$defs" not in fields["speed"]
    assert WaitFor(event="done", schema_=Part).schema_["required"] == ["price"]


@pytest.mark.parametrize(
    ("step", "why"),
    [
        ({"call": lambda: 1}, "a function that has a name"),
        ({"set": 1, "with_": {}}, "`with_` goes with call, script"),
        ({"call": {"name": "a", "with": {}}, "with_": {}}, "either beside `call` or inside it"),
        ({"wait": timedelta(days=-1)}, "wanted a duration"),
        ({"wait": {"until": datetime(2030, 1, 1)}}, "a time with its offset"),
        ({"approval": {"message": "Go?", "fields": int}}, "a model with fields"),
        ({"validate_": {"value": 1, "schema": Project}}, "has no JSON Schema"),
    ],
)
def test_an_object_that_cannot_stand_there_is_refused(step, why):
    with pytest.raises(ValidationError, match=why):
        Step(**step)


def test_two_functions_or_flows_cannot_share_a_name():
    def adder(amount):
        def add() -> int:
            return amount

        return add

    with pytest.raises(LoadError, match="two functions are named 'add'"):
        Project([Flow(name="a", steps=[Step(call=adder(1)), Step(call=adder(2))])])
    twins = [Step(flow=Flow(name="twin", steps=[Step(set=n)])) for n in (1, 2)]
    with pytest.raises(LoadError, match="twin"):
        Project([Flow(name="a", steps=twins)]).plan("a")


def test_a_file_may_be_both_listed_and_imported(flows):
    flows.write("twice_read.py", "import catchflow\n@catchflow.step\ndef one(): return 1")
    flow = "from catchflow import *\nfrom twice_read import one\nf = Flow(name='f', steps=[Step(call=one)])"
    flows.write("flow.py", flow)
    flows.write("catchflow", "modules: [twice_read.py, flow.py]")
    assert Project.load(flows.folder).problems() == []
