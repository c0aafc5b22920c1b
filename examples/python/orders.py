"""A flow in Python. Run it with `python orders.py` or `catchflow run orders.py`, and test it with `pytest`."""

import asyncio
from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, Field

import catchflow
from catchflow import Flow, Step, StepContext, StepError
from catchflow.models import Retry

CARD_LIMIT = 1000
# It stands in for a warehouse: the items that are set aside, by reservation.
reservations: dict[str, list[str]] = {}


class Line(BaseModel):
    item: str
    price: Decimal = Field(gt=0)


class Order(BaseModel):
    lines: list[Line] = Field([Line(item="tea", price=Decimal(10))], min_length=1)
    tax: Decimal = Decimal("0.2")


@catchflow.step(effect="read")
def total(order: Order) -> Decimal:
    return round(sum(line.price for line in order.lines) * (1 + order.tax), 2)


@catchflow.step(effect="idempotent")
def reserve(order: Order, context: StepContext) -> str:
    reservations[context.idempotency_key] = [line.item for line in order.lines]
    return context.idempotency_key


def release(reservation: str) -> None:
    reservations.pop(reservation, None)


def charge(amount: Decimal) -> str:
    if amount > CARD_LIMIT:
        raise StepError("declined", f"The card doesn't cover {amount}.", suggestion="Ask for another card.")
    return f"Charged {amount}"


orders = Flow(
    name="orders",
    inputs=Order,
    steps=[
        Step(id="amount", call=total, with_={"order": "{{ input }}"}),
        Step(
            id="reserved",
            call=reserve,
            with_={"order": "{{ input }}"},
            timeout=timedelta(seconds=30),
            retry=Retry(delays=[timedelta(seconds=1), timedelta(minutes=1)]),
            compensate=[Step(id="released", call=release, with_={"reservation": "{{ reserved }}"})],
        ),
        Step(id="charged", call=charge, with_={"amount": "{{ amount }}"}),
    ],
)

if __name__ == "__main__":
    order = Order(lines=[Line(item="tea", price=Decimal(10)), Line(item="cup", price=Decimal(5))])
    print(asyncio.run(catchflow.run(orders, order))["output"])
