"""`repeat`. With FULL_STRAIN=1 the long ones have the sizes that users are promised."""

import threading

import pytest

import catchflow
from catchflow import ResumeError
from catchflow.activities.dispatch import live_runs, segment
from catchflow.engine.steps import past_rounds
from catchflow.history import events
from catchflow.language.values import size
from catchflow.storage.run_store import RunStore
from catchflow.workflows.dispatch import needs
from tests.support.flows import letters_of, steps_of
from tests.support.service import Reply, paths
from tests.support.strain import sized
from tests.support.waiting import until

PAGES = """
    steps:
      - id: pages
        repeat:
          state: {cursor: 0, seen: 0}
          next: {cursor: "{{ page.body.next }}", seen: "{{ state.seen + 1 }}"}
          until: "{{ page.body.next is not defined }}"
        steps:
          - {id: page, http: {url: "$URL/page/{{ state.cursor }}"}}
          - {id: save, http: {method: POST, url: "$URL/save/{{ index }}"}}
        output: "{{ page.body.rows }}"
"""


def serve_pages(service, count):
    def page(request):
        number = int(request.path.rpartition("/")[2])
        return {"rows": [number]} | ({"next": number + 1} if number + 1 < count else {})

    service.on("/page/*", page)


def saved(service):
    return [int(request.path.rpartition("/")[2]) for request in service.calls("/save/*")]


@pytest.fixture
def small_bundles(monkeypatch):
    monkeypatch.setattr(past_rounds, "ROUNDS_PER_BUNDLE", 3)


@pytest.fixture
async def without_store(flows, monkeypatch):
    monkeypatch.delenv("CATCHFLOW_STORE")
    async with catchflow.connect() as flows.client:
        yield


@pytest.mark.parametrize("activities", ["shared", "per_step"])
async def test_it_pages_until_there_is_no_cursor(flows, service, activities):
    serve_pages(service, 3)
    record = await flows.run(f"    activities: {activities}" + PAGES)
    state = {"cursor": 2, "seen": 3}
    assert record["output"] == {"results": [[0], [1], [2]], "last": [2], "state": state, "rounds": 3}
    assert (steps_of(record)["pages"]["rounds"], len({r.key for r in service.calls("/save/*")})) == (3, 3)


@pytest.mark.parametrize("first, results", [(1, [1, 2, 4]), (9, [])])
async def test_while_is_checked_before_each_round(flows, first, results):
    repeat = {"state": first, "next": "{{ state * 2 }}", "while": "{{ state < 5 }}", "max": 3}
    output = (await flows.run(f"steps: [{{repeat: {repeat}, steps: [{{set: '{{{{ state }}}}'}}]}}]"))[
        "output"
    ]
    assert (output["results"], output["last"], output["state"]) == (
        results,
        4 if results else None,
        8 if results else 9,
    )


async def test_a_step_with_the_id_state_keeps_its_name(flows):
    record = await flows.run(
        "steps: [{id: state, set: mine}, {repeat: {state: 1, until: true}, steps: [{set: '{{ state }}'}]}]"
    )
    assert record["output"]["last"] == "mine"


async def test_its_max_fails_it_and_a_resume_with_a_larger_one_goes_on(flows, service):
    flow = """
        steps:
          - repeat: {until: "{{ index == 3 }}", max: %d}
            steps: [{http: {method: POST, url: "$URL/save/{{ index }}"}}]
    """
    failed = await flows.run(flow % 2)
    assert (failed["error"]["code"], saved(service)) == ("repeat_limit", [0, 1])
    assert ((await flows.resume(failed, flow % 4))["output"]["rounds"], saved(service)) == (4, [0, 1, 2, 3])


async def test_a_timeout_ends_a_poll_and_rules_apply(flows):
    record = await flows.run(
        """
        steps:
          - repeat: {until: false, every: 1h}
            timeout: 200ms
            steps: [{set: 1}]
            on_error: {when: {code: timeout}, fallback: gave up}
        """
    )
    assert (record["status"], record["output"]) == ("completed_with_errors", "gave up")


async def test_a_resume_goes_on_in_the_round_that_failed(flows, service, small_bundles):
    serve_pages(service, 12)
    service.on("/save/9", 422, 200)
    failed = await flows.run(PAGES)
    assert failed["error"]["path"] == "pages[9]/save"
    service.requests.clear()
    assert (await flows.resume(failed))["output"]["results"] == [[number] for number in range(12)]
    assert paths(service) == ["/save/9", "/page/10", "/save/10", "/page/11", "/save/11"]


async def test_a_mistake_in_next_is_corrected_without_repeating_its_round(flows, service):
    serve_pages(service, 2)
    failed = await flows.run(PAGES.replace("{{ page.body.next }}", "{{ page.body.nxt }}"))
    assert (failed["error"]["code"], failed["error"]["path"]) == ("missing_value", "pages[0]")
    assert ((await flows.resume(failed, PAGES))["status"], saved(service)) == ("completed", [0, 1])


@pytest.mark.parametrize(
    "old, new, refusal",
    [
        ("cursor: 0", "cursor: 1", "first `state` has since been edited"),
        ("id: pages", "id: all", "its loop has another id"),
        ("id: save", "id: store", "no longer in the flow"),
    ],
)
async def test_edits_that_would_repeat_or_falsify_finished_rounds_are_refused(
    flows, service, old, new, refusal
):
    serve_pages(service, 3)
    service.on("/page/2", 404)
    with pytest.raises(ResumeError, match=refusal):
        await flows.resume(await flows.run(PAGES), PAGES.replace(old, new))


async def test_it_is_started_over_only_with_consent_and_no_finished_round_is_resent_alone(
    flows, service, small_bundles
):
    serve_pages(service, 8)
    failed = await flows.run(PAGES + "      - fail: later\n")
    with pytest.raises(ResumeError, match=r"pages/save \(up to 8 rounds\)"):
        await flows.resume(failed, PAGES, step="pages")
    with pytest.raises(ResumeError, match="`--step pages` starts it over"):
        await flows.resume(failed, step="page")


async def test_rounds_are_compensated_last_first_and_a_resume_redoes_only_those_writes(
    flows, service, small_bundles
):
    service.on("/check", 422, 200)
    failed = await flows.run(
        """
        steps:
          - id: all
            repeat: {state: 0, next: "{{ state + 1 }}", until: "{{ index == 7 }}"}
            steps:
              - http: {method: POST, url: "$URL/save/{{ state }}"}
              - if: "{{ index in [5, 6] }}"
                then:
                  - id: hold
                    http: {method: POST, url: "$URL/hold/{{ state }}"}
                    compensate: [{http: {method: POST, url: "$URL/free/{{ state }}"}}]
          - http: {url: $URL/check}
        output: "{{ [all.rounds, all.state, all.results | length] }}"
        """
    )
    assert (await flows.resume(failed))["output"] == [8, 8, 8]
    assert paths(service)[-6:] == ["/check", "/free/6", "/free/5", "/hold/5", "/hold/6", "/check"]
    assert (saved(service), len({request.key for request in service.calls("/hold/*")})) == (list(range(8)), 4)


async def test_a_poll_about_a_compensated_write_is_made_again_by_a_resume(flows, service):
    service.on("/jobs", {"id": 1}, {"id": 2})
    service.on("/check", 422, 200)
    failed = await flows.run(
        """
        steps:
          - {id: job, http: {method: POST, url: $URL/jobs}, compensate: [{log: dropped}]}
          - {id: poll, repeat: {until: true}, steps: [{http: {url: "$URL/jobs/{{ job.body.id }}"}}]}
          - http: {url: $URL/check}
        output: "{{ poll.last.body.path }}"
        """
    )
    assert (await flows.resume(failed))["output"] == "/jobs/2"


async def test_a_dead_letter_goes_on_in_its_round_and_one_from_a_round_keeps_the_state(flows, service):
    service.on("/save/1", 422, 200)
    save = "{http: {method: POST, url: '$URL/save/{{ state }}'}}"
    repeat = "{repeat: {state: 0, next: '{{ state + 1 }}', until: '{{ state == 2 }}'}, steps: [%s]}"
    loop = "{for_each: [a], on_item_error: dead_letter, steps: [%s]}"
    await flows.client.replay(*await letters_of(flows, await flows.run(f"steps: [{loop % (repeat % save)}]")))
    service.on("/save/1", 422, 200)
    await flows.client.replay(*await letters_of(flows, await flows.run(f"steps: [{repeat % (loop % save)}]")))
    assert saved(service) == [0, 1, 1, 2, 0, 1, 2, 1]


async def test_a_secret_stays_masked_in_the_state_and_in_results_that_were_put_away(
    flows, service, small_bundles
):
    service.on("/mint", lambda _: {"value": f"hush-{len(service.requests)}-hush"})
    record = await flows.run(
        """
        steps:
          - id: all
            repeat: {next: "{{ mint.body.value }}", until: "{{ index == 8 }}"}
            steps: [{log: "had {{ state }}"}, {id: mint, http: {url: $URL/mint}, secret: true}]
            output: "{{ mint.body.value if index < 2 else none }}"
        """
    )
    assert record["status"] == "completed" and "hush" not in str(record)


async def test_many_rounds_complete(flows):
    count = sized(3000, 100_000)
    repeat = {"until": f"{{{{ index == {count - 1} }}}}", "max": count}
    record = await flows.run(
        f"steps: [{{id: all, repeat: {repeat}, steps: [{{set: '{{{{ index }}}}'}}]}}]\n"
        "output: '{{ [all.results | length, all.results[1234], all.last] }}'"
    )
    assert record["output"] == [count, 1234, count - 1]


POLL = """
    steps:
      - id: poll
        repeat: {state: 0, next: "{{ state + 1 }}", until: "{{ not job_error }}", every: 1ms}
        steps: [{id: job, http: {url: "$URL/job/{{ state }}"}, on_error: {fallback: "{{ index }}"}}]
    output: "{{ %s }}"
"""


async def journal_sizes(flows, run):
    """The size of the journal at the end of each history of the run."""
    temporal, execution, sizes = flows.client.cluster.temporal, None, []
    while not sizes or execution:
        history = await events.read(temporal, run, execution)
        sizes.insert(0, size(await history.journal(RunStore(temporal, run))))
        execution = history.continues
    return sizes


async def poll_through_many_histories(flows, service, monkeypatch, output):
    """Each wait is a timer, after which the worker has forgotten the run."""
    monkeypatch.setattr(live_runs, "MAX_KEPT", 0)
    monkeypatch.setattr(segment, "SHORT_WAIT_SECONDS", 0)
    monkeypatch.setattr(needs, "HISTORY_EVENTS", 20)
    service.on("/job/*", 404)
    service.on("/job/30", 200)
    flows.write("main", POLL.replace("1ms", "20ms") % output)
    async with flows.served():
        record = await flows.client.wait(await flows.start())
    assert (record["status"], len(service.requests)) == ("completed_with_errors", 31)
    sizes = await journal_sizes(flows, record["id"])
    # Thirty rounds would take several times as much.
    assert len(sizes) > 3 and max(sizes[:-1]) < 1500, sizes
    return record["output"]


async def test_the_journal_of_a_long_poll_does_not_grow(flows, service, small_bundles, monkeypatch):
    assert await poll_through_many_histories(flows, service, monkeypatch, "poll.results[:30]") == list(
        range(30)
    )


async def test_nor_does_it_without_a_store(flows, service, small_bundles, without_store, monkeypatch):
    assert await poll_through_many_histories(flows, service, monkeypatch, "poll.last.status") == 200


async def test_without_a_store_results_are_kept_if_they_are_read_and_never_made_up(
    flows, service, small_bundles, without_store
):
    serve_pages(service, 9)
    assert len((await flows.run(PAGES))["output"]["results"]) == 9
    failed = await flows.run(PAGES + "      - fail: later\n")
    assert (await flows.resume(failed, PAGES))["error"]["code"] == "no_store"


async def test_a_killed_worker_repeats_no_recorded_write(flows, service):
    serve_pages(service, 620)
    service.on("/page/610", Reply(gate=threading.Event()), {"rows": [610], "next": 611})
    flows.write("main", PAGES)
    worker, run = flows.worker(), await flows.start()
    await until(lambda: service.calls("/page/610"), 120)
    worker.kill()
    async with flows.served():
        record = await flows.client.wait(run)
    assert (record["output"]["results"], saved(service)) == ([[n] for n in range(620)], list(range(620)))
