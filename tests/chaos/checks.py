"""The guarantees. Each check yields what breaks it, and none uses Catchflow's code."""

from collections import Counter, defaultdict

from tests.chaos.project import ITEMS

_RETRIED = ("read", "retried", "large")
# What a fault may do to a run, and what its flow is written to do.
_FAULT_CODES = {"worker_lost", "timeout", "connection_failed"}
_PLANNED = {
    "refused": 422,
    "nested_refused": 422,
    "inner_refused": 422,
    "undone": "failed",
    "rejected": "rejected",
}


def _runs(evidence, status=None):
    return [run for run in evidence.executions.values() if run.is_run and status in (None, run.status)]


def _by_path(arrivals):
    found = defaultdict(list)
    for arrival in arrivals:
        found[arrival.path].append(arrival)
    return found


def every_run_ends(evidence):
    for run in evidence.executions.values():
        if (run.is_run or run.is_handler) and run.status not in ("completed", "failed"):
            yield f"{run.id} is {run.status}"


def no_recorded_result_is_fetched_again(evidence):
    """Once a request has quoted a step's receipt, that step is never sent again."""
    requests, recorded = evidence.requests, {}
    for arrival in requests:
        if arrival.path in recorded:
            yield f"{arrival.path} came again after its receipt {recorded[arrival.path]} was used"
        if arrival.after is not None:
            recorded.setdefault(requests[arrival.after].path, arrival.after)
    for arrival in (*requests, *evidence.messages):
        if arrival.after is not None:
            if recorded.setdefault(path := requests[arrival.after].path, arrival.after) != arrival.after:
                yield f"two different results of {path} were used"


def no_write_without_a_retry_is_sent_twice(evidence):
    resumed = {id.partition("~")[0] for id in evidence.resumed}
    for path, arrivals in _by_path([*evidence.requests, *evidence.messages]).items():
        first = arrivals[0]
        # A resume sends the refused write again, as it is meant to.
        allowed = 1 + (first.treatment == "refuse" and first.run in resumed)
        if first.treatment not in _RETRIED and len(arrivals) > allowed:
            yield f"{path} came {len(arrivals)} times"


def each_write_has_one_key_of_its_own(evidence):
    owners = {}
    for path, arrivals in _by_path([*evidence.requests, *evidence.messages]).items():
        keys = {arrival.key for arrival in arrivals}
        if arrivals[0].treatment != "read":
            if len(keys) > 1 or None in keys or owners.setdefault(keys.pop(), path) != path:
                yield f"{path} has the keys {[arrival.key for arrival in arrivals]}"


def every_failed_run_has_one_on_error_run(evidence):
    handlers = Counter(
        run.input["flow_run"]["id"]
        for run in evidence.executions.values()
        if run.is_handler and "event" not in run.input
    )
    for run in _runs(evidence):
        if handlers[run.id] != (run.status == "failed"):
            yield f"{run.id} is {run.status} and has {handlers[run.id]} on-error runs"


def every_failed_run_is_alerted_under_one_id(evidence):
    for notifier, alerts in evidence.alerts.items():
        ids = defaultdict(set)
        for id, body in alerts:
            if "event" not in body:
                ids[body["flow_run"]["id"]].add(id)
        for run in _runs(evidence):
            if len(ids[run.id]) != (run.status == "failed"):
                yield f"{run.id} is {run.status} and has {len(ids[run.id])} alerts by {notifier}"


def every_outcome_is_true(evidence):
    """A completed run did all its work, and a failed one names a cause that it could have had."""
    published = {message.path for message in evidence.messages}
    for run in _runs(evidence, "completed"):
        name = run.input["name"]
        if run.id.partition("~")[0] != run.id and run.id not in evidence.resumed:
            continue
        if len(run.result) != ITEMS.get(run.type, 1) or run.type in ("undone", "dropped", "rejected"):
            yield f"{run.id} completed with {run.result}"
        for index, receipt in enumerate(run.result):
            if receipt is None and run.type in ("batched_loop", "letters"):
                continue
            arrival = evidence.requests[receipt]
            if arrival.run != name or (run.type in ITEMS and not arrival.path.endswith(f"/c/{index}")):
                yield f"result {index} of {run.id} is the answer to {arrival.path}"
        if run.type == "chain" and not {f"/once/{name}/publish", f"/retried/{name}/publish"} <= published:
            yield f"{run.id} completed, but the queue lacks a message of it"
    for run in _runs(evidence, "failed"):
        error = run.result
        if error["code"] not in _FAULT_CODES and _PLANNED.get(run.type, 0) not in (
            error["code"],
            error["status"],
        ):
            yield f"{run.id} failed with {error['code']}: {error['message']}"
    for arrival in evidence.requests:
        if arrival.path.endswith("/gated") and evidence.accepted[arrival.run] == "rejected":
            yield f"{arrival.path} was sent without approval"


def no_secret_is_kept(evidence):
    yield from evidence.leaks


def no_worker_dies_unasked(evidence):
    yield from evidence.deaths


CHECKS = (
    every_run_ends,
    no_recorded_result_is_fetched_again,
    no_write_without_a_retry_is_sent_twice,
    each_write_has_one_key_of_its_own,
    every_failed_run_has_one_on_error_run,
    every_failed_run_is_alerted_under_one_id,
    every_outcome_is_true,
    no_secret_is_kept,
    no_worker_dies_unasked,
)


def violations(evidence):
    """By the name of each check that fails."""
    return {check.__name__: found for check in CHECKS if (found := list(check(evidence)))}


def figures(evidence):
    runs, arrivals = _runs(evidence), [*evidence.requests, *evidence.messages]
    writes = _by_path(arrival for arrival in arrivals if arrival.treatment != "read")
    return {
        "accepted runs": len(evidence.accepted),
        "resumed runs": len(evidence.resumed),
        "runs with subflows and resumes": dict(Counter(run.status for run in runs)),
        "failures": dict(Counter(run.result["code"] for run in _runs(evidence, "failed"))),
        "faults": dict(evidence.faults),
        "requests": len(evidence.requests),
        "messages": len(evidence.messages),
        "distinct writes": len(writes),
        "writes resent under a retry": sum(
            len(a) > 1 and a[0].treatment in _RETRIED for a in writes.values()
        ),
        "failure alerts": {
            notifier: sum("event" not in body for _, body in alerts)
            for notifier, alerts in evidence.alerts.items()
        },
        "searched for secrets": dict(evidence.searched),
    }
