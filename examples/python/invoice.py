"""A flow and a custom step in Python. Run it with `python invoice.py` or `catchflow run invoice.py`."""

import asyncio

import catchflow
from catchflow import Flow, Step, StepError


@catchflow.step(effect="read")
def total(prices: list[float], tax: float = 0.2) -> float:
    if not prices:
        raise StepError("empty_order", "An order needs at least one line.")
    return round(sum(prices) * (1 + tax), 2)


invoice = Flow(
    name="invoice",
    inputs={"prices": {"type": "array", "default": [10, 5]}},
    steps=[Step(id="sum", call={"name": "total", "with": {"prices": "{{ input.prices }}"}})],
)

if __name__ == "__main__":
    print(asyncio.run(catchflow.run(invoice, steps=[total]))["output"])
