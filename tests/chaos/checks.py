"""The guarantees. Each check yields what breaks it, and none uses Catchflow's code."""

from collections import Counter, defaultdict
from itertools import dropwhile, pairwise

from tests.chaos.project import (
    CHECKED,
    CORRECTIONS,
    CUT_AT,
    HTTP_ALONE,
    ITEMS,
    LANES,
    LARGE,
    NEIGHBOUR,
    WRITES,
)

_RETRIED = ("read", "retried", "large", "judged", "checked")
# What a fault may do to a run, and what its flow is written to do.
_FAULT_CODES = {"worker_lost", "timeout", "connection_failed"}
_PLANNED = {
    "refused": 422,
    "nested_refused": 422,
    "inner_refused": 422,
    "undone": "failed",
    "rejected": "rejected",
    "inner_again": "again",
}
_STARTED_OVER = ["b/0", "undo/0", "b/1", "undo/1", "b/2", "c/2"]


def _runs(evidence, status=None):
    return [run for run in evidence.executions.values() if run.is_run and status in (None, run.status)]


def _by_path(arrivals):
    found = defaultdict(list)
    for arrival in arrivals:
        found[arrival.path].append(arrival)
    return found


def every_run_ends(evidence):
    for run in evidence.executions.values():
        ends = ("completed", "failed", "terminated") if run.type in CUT_AT else ("completed", "failed")
        if (run.is_run or run.is_handler) and run.status not in ends:
            yield f"{run.id} is {run.status}"


def every_resumed_run_completes_in_the_end(evidence):
    for id in {resume.run: resume.id for resume in evidence.resumes}.values():
        if (run := evidence.executions[id]).status != "completed":
            yield f"{id} is {run.status}: {run.result!r:.300}"


def every_correction_is_followed(evidence):
    """The step that was given an output is not sent again, the skipped one never, and the rest use the new values."""
    sent = Counter(
        (arrival.run, arrival.treatment, arrival.step)
        for arrival in evidence.requests
        if evidence.accepted.get(arrival.run) in CORRECTIONS
    )
    for (name, *request), times in sent.items():
        if request not in (["retried", "a"], ["once", "d"], ["once", "e"]) and [*request, times] != [
            "drop",
            "b",
            1,
        ]:
            yield f"{name} sent {'/'.join(request)} {times} times"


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
    """But for a resume, which sends once more what was refused, and what it named as in doubt."""
    resumes = defaultdict(list)
    for resume in evidence.resumes:
        resumes[resume.run].append(resume)
    for path, arrivals in _by_path([*evidence.requests, *evidence.messages]).items():
        for earlier, later in pairwise(arrivals if arrivals[0].treatment not in _RETRIED else ()):
            between = (
                r for r in resumes[later.run] if later.receipt and earlier.receipt < r.at <= later.receipt
            )
            if not any(later.treatment == "refuse" or later.step in resume.in_doubt for resume in between):
                yield f"{path} came {len(arrivals)} times"


def every_checked_write_is_made_exactly_once_with_no_operator(evidence):
    for name, flow in evidence.accepted.items():
        if flow in CHECKED and (status := evidence.executions[name].status) != "completed":
            yield f"{name} is {status}"
        for path in (f"/checked/{name}/{step}" for step in CHECKED.get(flow, ())):
            if (times := len(evidence.made.get(path, ()))) != 1:
                yield f"{path} was made {times} times"


def few_answered_writes_are_in_doubt(evidence):
    """A termination, and each worker that was killed while the run lasted, may lose one answer per lane."""
    by_run = defaultdict(list)
    for arrival in evidence.requests:
        by_run[arrival.run].append(arrival)
    for resume in evidence.resumes:
        before = [arrival for arrival in by_run[resume.run] if arrival.receipt < resume.at]
        last = {arrival.step: arrival.receipt for arrival in before}
        lost = [step for step in resume.in_doubt if last.get(step) in evidence.answered]
        flow, since = evidence.accepted[resume.run], before[0].receipt if before else 0
        kills = (strike.receipts for strike in evidence.strikes if strike.fault == "worker killed")
        blows = (flow in CUT_AT) + sum(since <= end and start <= resume.at for start, end in kills)
        if len(lost) > LANES.get(flow, 1) * blows:
            yield f"{resume.id} has {len(lost)} answered writes in doubt after {blows} faults"


def each_write_has_one_key_of_its_own(evidence):
    """It may get a new one only while each of its attempts has been refused."""
    owners = {}
    for path, arrivals in _by_path([*evidence.requests, *evidence.messages]).items():
        keys = [arrival.key for arrival in arrivals]
        binding = {arrival.key for arrival in dropwhile(lambda a: a.receipt in evidence.refused, arrivals)}
        if arrivals[0].treatment != "read":
            if len(binding) > 1 or None in keys or any(owners.setdefault(key, path) != path for key in keys):
                yield f"{path} has the keys {keys}"


def every_failed_run_has_one_on_error_run(evidence):
    handlers = evidence.handlers()
    for run in _runs(evidence):
        if handlers[run.id] != run.has_failed:
            yield f"{run.id} is {run.status} and has {handlers[run.id]} on-error runs"


def every_failed_run_is_alerted_under_one_id(evidence):
    for notifier, alerts in evidence.alerts.items():
        ids = defaultdict(set)
        for id, body in alerts:
            if "event" not in body:
                ids[body["flow_run"]["id"]].add(id)
        for run in _runs(evidence):
            if len(ids[run.id]) != (run.has_failed and (notifier == "http" or run.type not in HTTP_ALONE)):
                yield f"{run.id} is {run.status} and has {len(ids[run.id])} alerts by {notifier}"


def _follows(arrival, quoted):
    """The same run and item, and in a chain of writes the step before."""
    (id, _, item), (quoted_id, _, quoted_item) = arrival.step.partition("/"), quoted.step.partition("/")
    is_next = not id.startswith("w") or quoted_id == f"w{int(id[1:]) - 1}"
    return (arrival.run, item) == (quoted.run, quoted_item) and is_next


def every_outcome_is_true(evidence):
    """A completed run did all its work, and a failed one names a cause that it could have had."""
    published = {message.path for message in evidence.messages}
    sent = {(arrival.run, arrival.step) for arrival in evidence.requests}
    for run in _runs(evidence, "completed"):
        if run.type == NEIGHBOUR:
            continue
        name = run.input["name"]
        if run.type != evidence.accepted.get(name):
            continue
        if len(run.result) != ITEMS.get(run.type, 1) or run.type in ("undone", "dropped", "rejected"):
            yield f"{run.id} completed with {run.result}"
        for index, receipt in enumerate(run.result):
            if receipt is None and run.type in ("wide_loop", "letters", "cut_loop", *LARGE):
                continue
            arrival = evidence.requests[receipt]
            if arrival.run != name or (run.type in ITEMS and not arrival.path.endswith(f"/c/{index}")):
                yield f"result {index} of {run.id} is the answer to {arrival.path}"
        if run.type.endswith("writes") and any((name, f"w{n}") not in sent for n in range(len(WRITES))):
            yield f"{run.id} completed without one of its steps"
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
        if arrival.after is not None and not _follows(arrival, evidence.requests[arrival.after]):
            yield f"{arrival.path} quotes the answer to {evidence.requests[arrival.after].path}"
        if arrival.after in evidence.refused:
            yield f"{arrival.path} quotes an answer that was a refusal"
        if arrival.path.endswith("/gated") and evidence.accepted[arrival.run] == "rejected":
            yield f"{arrival.path} was sent without approval"


def no_healthy_run_fails_but_by_a_killed_worker(evidence):
    """Any other failure is planned, or is that of a request which the mock or RabbitMQ left unanswered."""
    unanswered = {
        (arrival.run, arrival.step.partition("/")[0])
        for arrival in evidence.requests
        if arrival.receipt not in evidence.answered
    }

    def was_struck(run, fault):
        spans = (strike.span for strike in evidence.strikes if strike.fault == fault)
        return any(run.span[0] <= end and start <= run.span[1] for start, end in spans)

    for run in _runs(evidence, "failed"):
        error = run.result
        if error["code"] == "worker_lost":
            has_cause = was_struck(run, "worker killed")
        elif error["code"] in _FAULT_CODES:
            is_publish = error["step"].startswith("amqp") and was_struck(run, "RabbitMQ killed")
            has_cause = is_publish or (run.input.get("name"), error["step"]) in unanswered
        else:
            continue
        if not has_cause:
            yield f"{run.id} failed with {error['code']} at {error['path']}: {error['message']}"


def every_abandoned_attempt_is_undone_before_the_next(evidence):
    sent = defaultdict(dict)
    for arrival in evidence.requests:
        if arrival.treatment != "read":
            sent[arrival.run][arrival.step] = None
    for name, flow in evidence.accepted.items():
        if flow in ("started_over", "retried_subflow") and list(sent[name]) != _STARTED_OVER:
            yield f"{name} wrote {list(sent[name])}"


def every_item_has_one_callback_url_and_gets_its_own_event(evidence):
    for path, arrivals in _by_path(evidence.requests).items():
        if len({arrival.callback for arrival in arrivals}) > 1:
            yield f"{path} handed out several callback URLs"
    for arrival in evidence.requests:
        if arrival.event and arrival.event != evidence.requests[arrival.after].path:
            yield f"{arrival.path} got the event for {arrival.event}"


def no_secret_is_kept(evidence):
    yield from evidence.leaks


def no_worker_dies_unasked(evidence):
    yield from evidence.deaths


def every_action_is_taken(evidence):
    yield from evidence.mishaps


CHECKS = (
    every_run_ends,
    every_resumed_run_completes_in_the_end,
    every_correction_is_followed,
    no_recorded_result_is_fetched_again,
    no_write_without_a_retry_is_sent_twice,
    every_checked_write_is_made_exactly_once_with_no_operator,
    few_answered_writes_are_in_doubt,
    each_write_has_one_key_of_its_own,
    every_failed_run_has_one_on_error_run,
    every_failed_run_is_alerted_under_one_id,
    every_outcome_is_true,
    no_healthy_run_fails_but_by_a_killed_worker,
    every_abandoned_attempt_is_undone_before_the_next,
    every_item_has_one_callback_url_and_gets_its_own_event,
    no_secret_is_kept,
    no_worker_dies_unasked,
    every_action_is_taken,
)


def violations(evidence):
    """By the name of each check that fails."""
    return {check.__name__: found for check in CHECKS if (found := list(check(evidence)))}


def figures(evidence):
    runs, arrivals = _runs(evidence), [*evidence.requests, *evidence.messages]
    writes = _by_path(arrival for arrival in arrivals if arrival.treatment != "read")
    return {
        "accepted runs": len(evidence.accepted),
        "resumes": len(evidence.resumes),
        "writes that resumes named as in doubt": sum(len(resume.in_doubt) for resume in evidence.resumes),
        "late reports": sum(run.type == "catchflow:late-report" for run in evidence.executions.values()),
        "runs with subflows and resumes": dict(Counter(run.status for run in runs)),
        "failures": dict(Counter(run.result["code"] for run in _runs(evidence, "failed"))),
        "faults": dict(evidence.faults),
        "requests": len(evidence.requests),
        "messages": len(evidence.messages),
        "distinct writes": len(writes),
        "writes resent under a retry": sum(
            len(a) > 1 and a[0].treatment in _RETRIED for a in writes.values()
        ),
        "writes with an in_doubt check": len(evidence.made),
        "requests of their checks": sum(arrival.step.startswith("found/") for arrival in evidence.requests),
        "failure alerts": {
            notifier: sum("event" not in body for _, body in alerts)
            for notifier, alerts in evidence.alerts.items()
        },
        "searched for secrets": dict(evidence.searched),
    }
