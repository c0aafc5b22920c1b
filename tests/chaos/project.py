"""The flows that are run under faults.

Each request's path says how the mock treats it and names the step and item. Each write quotes the receipt of
the step before it, which is how the mock learns, without asking Catchflow, that a result was recorded.
"""

import json
from collections import Counter

SECRETS = {"CATCHFLOW_SECRET_TOKEN": "pLanTed/5ecret+4f9c1e", "CATCHFLOW_SECRET_PIN": "pLanTed-pin-77d03b"}
# How many of every 300 runs. The costly ones are few, so that 10,000 runs take minutes. Those named cut_ are terminated.
MIX = Counter(lone=110, short=108, chain=12, writes=8, small_loop=6, checked_lone=22, nested=4, branches=4)
MIX += Counter(refused=3, dropped=2, undone=2, nested_refused=1, corrected=1, approved=1, rejected=1)
MIX += Counter(wide_loop=1, letters=1, paged=1, started_over=1, retried_subflow=1, called_back=1)
MIX += Counter(cut_writes=2, cut_loop=1, cut_paged=1, cut_called_back=1)
MIX += Counter(checked_chain=2, checked_loop=1, checked_per_step=1)
# By flow, its writes. Each has an `in_doubt` check, and nobody resumes these runs.
CHECKED = {
    "checked_lone": ["a"],
    "checked_chain": [f"w{n}" for n in range(8)],
    **{
        flow: [f"{id}/{n}" for id in "bc" for n in range(12)] for flow in ("checked_loop", "checked_per_step")
    },
}
# By flow, what its first resume corrects.
CORRECTIONS = {
    "corrected": {"input": {"how": "once"}, "skip": "c", "outputs": {"b": {"body": {"how": "once"}}}}
}
LARGE = ("cut_long_loop", "long_loop")
_LONG_ITEMS = 4100
ITEMS = {
    "small_loop": 3,
    "wide_loop": 24,
    "letters": 12,
    "cut_loop": 24,
    "checked_loop": 12,
    "checked_per_step": 12,
    "called_back": 6,
    "cut_called_back": 8,
} | dict.fromkeys(LARGE, _LONG_ITEMS)
LANES = dict.fromkeys(LARGE, 100) | dict.fromkeys(ITEMS.keys() - LARGE, 4)
ITEMS |= {"paged": 8, "cut_paged": 8}
# The mock fails this request until its run has been terminated.
CUT_AT = {
    "cut_paged": "b/4",
    "cut_called_back": "c/2",
    "cut_writes": "w7",
    "cut_loop": "b/10",
    "cut_long_loop": f"b/{_LONG_ITEMS // 2}",
}
WRITES = [
    "once",
    "once",
    "retried",
    "judged",
    "once",
    "read",
    "once",
    "retried",
    "once",
    "once",
    "read",
    "read",
    "read",
    "retried",
    "once",
    "once",
]
RETRY = {"max_attempts": 20, "delays": "1s"}
_AGAIN = {"max_attempts": 3, "delays": "600ms", "on": "again"}
_DELIVER = {"max_attempts": 1000, "delays": "2s", "on": ["partner", "timeout", "connection"]}
# A lone notifier has its first attempt as a local activity.
HTTP_ALONE = ("refused", "writes", "dropped", "lone")
# A heavy run: it holds its worker's event loop for a time, and then computes without pause.
NEIGHBOUR = "neighbour"
_BLOCKER = """
import time
import catchflow

@catchflow.step
async def block(seconds: float):
    time.sleep(seconds)
"""


def call(treatment, id, after=None, looped=False, **options):
    url = f"{treatment}/{{{{ input.name }}}}/{id}" + ("/{{ index }}" if looped else "")
    request = {"connection": "mock", "url": url, "query": {"pin": "{{ secrets.PIN }}"}}
    if treatment != "read":
        request |= {"method": "POST", "json": {"after": after and f"{{{{ {after}.body.receipt }}}}"}}
        # If either changed with a fault or a resume, so would the write's key.
        request["json"]["stamp"] = ["{{ now() }}", "{{ uuid() }}"]
    retry = {"retry": RETRY} if treatment in ("read", "retried", "large", "judged", "checked") else {}
    if treatment == "checked":
        found = call("read", f"found/{id}", looped=looped) | {"id": f"found_{id}"}
        options["in_doubt"] = {
            "after": "2s",
            "steps": [found],
            "happened": f"{{{{ found_{id}.body.made is not none }}}}",
            "output": {"body": {"receipt": f"{{{{ found_{id}.body.made }}}}"}},
        }
    if treatment == "judged":
        options["expect"] = {"that": "{{ output.body.ok }}", "retryable": True}
    return {"id": id, "http": request} | retry | options


def publish(id, queue, after, **options):
    body = {"path": f"/{id}/{{{{ input.name }}}}/publish", "after": f"{{{{ {after}.body.receipt }}}}"}
    return {
        "id": f"amqp_{id}",
        "amqp": {"connection": "broker", "routing_key": queue, "json": body},
    } | options


def loop(last, reads=True, first="retried", **options):
    steps = [call("read", "a", looped=True)] * reads
    steps += [call(first, "b", "a" if reads else None, True), call(last, "c", "b", True)]
    each = {
        "for_each": "{{ range(input.items) }}",
        "concurrency": "{{ input.lanes }}",
        "output": "{{ c.body.receipt }}",
    }
    return {"steps": [{"id": "each", "steps": steps} | each | options], "output": "{{ each.results }}"}


def called_back():
    """Each item hands out a callback URL, and its last write quotes the event that it got."""
    flow = loop("once", reads=False)
    asks, last = flow["steps"][0]["steps"]
    asks["http"]["json"]["callback"], last["http"]["json"]["event"] = (
        "{{ callback_url('done') }}",
        "{{ got }}",
    )
    flow["steps"][0]["steps"] = [asks, {"id": "got", "wait_for": "done"}, last]
    return flow


def paged():
    repeat = {
        "state": 0,
        "next": "{{ state + 1 }}",
        "while": "{{ state < input.items }}",
        "every": [0, 0, "600ms", 0],
    }
    # The receipt goes through a variable that each round overwrites, so a stale value quotes the wrong round.
    keep = {"set": "{{ input.name }}", "value": {"body": {"receipt": "{{ b.body.receipt }}"}}}
    steps = [
        call("read", "a", looped=True),
        call("retried", "b", "a", True),
        {"id": "keep", "variable": keep},
    ]
    steps += [{"id": "kept", "variable": {"get": "{{ input.name }}"}}, call("once", "c", "kept", True)]
    each = {"id": "each", "repeat": repeat, "steps": steps, "output": "{{ c.body.receipt }}"}
    return {"steps": [each], "output": "{{ each.results }}"}


def attempt():
    """Steps that fail until the mock has seen two of their attempts undone. Paths tell the attempts apart."""

    def own(id, after=None, **options):
        step = call("retried", id, after, **options)
        step["http"]["url"] += "/{{ turn.body.undone }}"
        return step

    again = {"when": "{{ turn.body.undone < 2 }}", "steps": [{"fail": {"code": "again"}}]}
    return [call("read", "turn"), own("b", compensate=[own("undo", "b")]), {"switch": [again]}, own("c", "b")]


def flows(writes):
    def ending(*steps):
        return {"steps": list(steps), "output": [f"{{{{ {steps[-1]['id']}.body.receipt }}}}"]}

    def nested(inner):
        child = {"id": "child", "flow": {"name": inner, "input": {"name": "{{ input.name }}"}}}
        return ending(call("retried", "a"), child, call("once", "z", "child"))

    gate = ending(call("retried", "a"), {"approval": "Go on?"}, call("once", "gated", "a"))
    chain = ending(*(call(how, f"w{n}", f"w{n - 1}" if n else None) for n, how in enumerate(WRITES)))
    left = [call("retried", "b", "a"), call("once", "c", "b")]
    right = [{"wait": "200ms"}, call("large", "d", "a"), call("once", "e", "d")]
    return {
        "lone": ending(call("once", "a")),
        "short": ending(call("read", "a"), call("retried", "b", "a"), call("once", "c", "b")),
        "corrected": ending(
            call("retried", "a"),
            call("drop", "b", "a"),
            call("drop", "c", "a"),
            call("{{ input.how }}", "d", "a"),
            call("{{ b.body.how }}", "e", "d"),
        ),
        "checked_lone": ending(call("checked", "a")),
        "chain": ending(
            call("read", "a"),
            call("once", "b", "a"),
            publish("once", writes, "b"),
            call("retried", "c", "b"),
            publish("retried", writes, "c", retry=RETRY),
            call("once", "d", "c"),
        ),
        "writes": chain,
        "cut_writes": chain,
        "cut_loop": loop("once", on_item_error="continue"),
        **dict.fromkeys(LARGE, loop("once", reads=False, on_item_error="continue")),
        "checked_chain": ending(*(call("checked", f"w{n}", f"w{n - 1}" if n else None) for n in range(8))),
        "checked_loop": loop("checked", first="checked"),
        "checked_per_step": loop("checked", reads=False, first="checked") | {"activities": "per_step"},
        "small_loop": loop("once"),
        "wide_loop": loop("once", on_item_error="continue"),
        "letters": loop("picky", on_item_error="dead_letter"),
        "nested": nested("inner"),
        "inner": {"steps": [call("once", "b"), call("retried", "c", "b")]},
        "nested_refused": nested("inner_refused"),
        "inner_refused": {"steps": [call("retried", "b"), call("refuse", "c", "b")]},
        "branches": ending(
            call("read", "a"), {"parallel": {"left": left, "right": right}}, call("once", "z", "e")
        ),
        "refused": ending(call("once", "a"), call("retried", "b", "a"), call("refuse", "c", "b")),
        "undone": {
            "steps": [call("retried", "a", compensate=[call("retried", "undo", "a")]), {"fail": "Planned."}],
            "finally": [call("once", "tidy")],
        },
        "called_back": called_back(),
        "cut_called_back": called_back(),
        "paged": paged(),
        "cut_paged": paged(),
        "started_over": {
            "steps": [
                {"steps": attempt(), "retry": _AGAIN},
                {"return": ["{{ c.body.receipt }}"]},
                {"fail": "It has returned."},
            ]
        },
        "retried_subflow": ending(
            {"id": "child", "flow": {"name": "inner_again", "input": "{{ input }}"}, "retry": _AGAIN}
        ),
        "inner_again": {"steps": attempt()},
        "dropped": ending(call("retried", "a"), call("drop", "b", "a")),
        "approved": gate,
        "rejected": gate,
        NEIGHBOUR: {
            "steps": [
                {"call": {"name": "block", "with": {"seconds": "{{ input.seconds }}"}}, "timeout": "5m"},
                {"id": "list", "set": "{{ range(input.items) }}"},
                {"for_each": "{{ list }}", "steps": [{"set": "{{ list | select('eq', item) | first }}"}]},
            ]
        },
    }


def write_project(folder, mock_url, broker_url, writes, alerts):
    notify = [
        {"http": {"url": f"{mock_url}/alerts"}, "retry": _DELIVER},
        {"amqp": {"connection": "broker", "routing_key": alerts}, "retry": _DELIVER},
    ]
    mock = {"url": mock_url, "headers": {"Authorization": "Bearer {{ secrets.TOKEN }}"}}
    settings = {"connections": {"mock": mock, "broker": {"url": broker_url}}, "defaults": {"timeout": "4s"}}
    settings["modules"] = ["steps.py"]
    folder.mkdir()
    (folder / "steps.py").write_text(_BLOCKER)
    (folder / "catchflow.yaml").write_text(json.dumps(settings))
    for name, flow in flows(writes).items():
        flow = {"name": name, "on_failure": {"notify": notify[:1] if name in HTTP_ALONE else notify}} | flow
        (folder / f"{name}.yaml").write_text(json.dumps(flow))
