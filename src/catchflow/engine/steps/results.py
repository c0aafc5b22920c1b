"""A loop's output. Results that are in the object store come back only if the flow reads them."""

from collections import Counter
from collections.abc import Callable, Iterator

from catchflow.engine import costs
from catchflow.engine.frame import Visit
from catchflow.engine.journal import Item
from catchflow.language.errors import Error, StepError
from catchflow.language.expressions import uses_of
from catchflow.language.plan import FlowPlan, Node
from catchflow.language.values import Json, Object


async def output_of(
    visit: Visit,
    items: dict[str, Item],
    indexes: Callable[[], Iterator[str]],
    value_at: Callable[[str], Json],
) -> Object:
    """The output of a `for_each` that has finished."""
    ended = [items[index] for index in indexes()]
    is_costed = has_cost(visit)
    failures = [
        {"index": int(index), "item": value_at(index), "error": item.error}
        | ({"cost": costs.of_item(item)} if is_costed else {})
        for index, item in zip(indexes(), ended, strict=True)
        if item.error
    ]
    return {
        "results": await of_items(visit, ended),
        "failures": failures,
        "total": len(ended),
        "successful": len(ended) - len(failures),
        "failed": len(failures),
        "errors": dict(Counter(item.error["code"] for item in ended if item.error)),
        "error_rate": len(failures) / len(ended) if ended else 0,
    } | ({"cost": costs.of_entry(visit.entry)} if is_costed else {})


def has_cost(loop: Visit) -> bool:
    """Whether its output has a `cost`. A dry run has lost the costs of its writes, and its steps may read them."""
    return loop.run.plan.has_costs or loop.run.flow.dry_run


def partial_error(output: Object) -> Error:
    """The error of a loop that has gone on past failed items."""
    first = output["failures"][0]["error"]
    message = f"{output['failed']} of {output['total']} items failed. The first: {first['message']}"
    error = StepError("items_failed", message, type=first["type"], body=output["errors"]).error
    return {**error, "category": "partial"}


async def of_items(visit: Visit, items: list[Item]) -> Json:
    """The items' results in order, or a note in their place if they are stored and no step reads them."""
    run = visit.run
    results = [None if item.error or item.stored else item.output for item in items]
    stored = sorted((item.stored, place) for place, item in enumerate(items) if item.stored)
    if stored and not are_wanted(visit):
        return unread(len(items), is_kept=True)
    for where, place in stored:
        results[place] = await run.host.load(where)
    return results


def unread(count: int, is_kept: bool) -> str:
    """What stands in for results."""
    return f"({count:,} results, which no step reads, {'are in the object store' if is_kept else 'were not kept'})"


def are_wanted(visit: Visit) -> bool:
    return visit.run.reads_all_results or are_read(visit.node, visit.run.flow)


def are_read(loop: Node, flow: FlowPlan) -> bool:
    """Whether anything in the flow reads a loop's results."""
    paths = [*flow.uses, *(p for node in flow.finally_ for p in node.uses), *uses_of(flow.output)]
    paths += flow.message_uses
    named = {path[0] for path in paths if path[0] != loop.id or path[1:2] in ((), ("results",))}

    def is_read_in(block: list[Node], is_last_read: bool) -> bool:
        for node in block:
            is_read = node.id in named or (is_last_read and node is block[-1])
            inside = "output" not in node.body if node.is_loop else is_read
            if (node is loop and is_read) or any(is_read_in(inner, inside) for inner in node.blocks.values()):
                return True
            if any(is_read_in(inner, False) for inner in node.side_blocks):
                return True
        return False

    return is_read_in(flow.steps, not flow.output) or is_read_in(flow.finally_, False)
