"""An ended run's values are freed at once, without the garbage collector."""

import gc
from contextlib import contextmanager

import pytest

from tests.support.flows import ended
from tests.support.service import Reply
from tests.support.waiting import until

LENGTH = 300_007
GET = "{id: large, http: {url: $URL/large}}"
POST = "http: {method: POST, url: $URL/large, json: '{{ large.body }}'}"
REFUSED = POST.replace("/large", "/refused")
FLOWS = {
    "reads": f"steps: [{GET}, {{set: '{{{{ large.body.text }}}}'}}]",
    "writes": f"steps: [{GET}, {{{POST}}}, {{{POST}}}]",
    "fails": f"steps: [{GET}, {{{POST}, compensate: [{{{POST}}}]}}, {{{REFUSED}}}]",
    "goes on": f"steps: [{GET}, {{{REFUSED}, on_error: continue}}, {{set: '{{{{ large.nothing }}}}'}}]",
    "retries": f"steps: [{GET}, {{{POST.replace('/large', '/busy')}, retry: {{delays: [10ms]}}}}]",
    "loops": f"steps: [{GET}, {{for_each: [1, 2], concurrency: 2, steps: [{{{POST}}}, {{{REFUSED}}}]}}]",
    "branches": f"steps: [{GET}, {{parallel: {{a: [{{{POST}}}, {{wait: 1h}}], b: [{{{REFUSED}}}]}}}}]",
    "calls": f"steps: [{GET}, {{flow: {{name: inner, input: '{{{{ large.body }}}}'}}}}]",
    "times out": f"timeout: 1s\nsteps: [{GET}, {{wait: 1h}}]",
    "per step": f"activities: per_step\nsteps: [{GET}, {{{POST}}}, {{{REFUSED}}}]",
}


@contextmanager
def no_collector():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def holders():
    """The types of the objects, be they garbage or not, that hold the large value."""
    found, seen, todo = [], set(), gc.get_objects()
    while todo:
        holder = todo.pop()
        for held in gc.get_referents(holder):
            if type(held) is str and len(held) == LENGTH:
                found.append(type(holder).__name__)
            elif not gc.is_tracked(held) and isinstance(held, dict | tuple) and id(held) not in seen:
                seen.add(id(held))
                todo.append(held)
    return found


@pytest.mark.parametrize("shape", FLOWS)
async def test_nothing_holds_the_values_of_an_ended_run(flows, service, shape):
    service.on(
        "/large",
        Reply(body=b'{"text": "%b"}' % (b"z" * LENGTH), headers={"Content-Type": "application/json"}),
    )
    service.on("/refused", Reply(status=422))
    service.on("/busy", Reply(status=503), {})
    flows.write("inner", "steps: [{set: '{{ input.text }}'}]")
    flows.write("main", FLOWS[shape] + "\noutput: done")
    async with flows.served():
        with no_collector():
            await ended(flows)
            assert service.calls("/large")
            # Its last segment may still be hearing that Temporal has its report.
            await until(lambda: not holders(), 10)
