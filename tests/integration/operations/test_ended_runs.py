"""The runs that statistics are made from: read once, in pages, and never passed off as all when they aren't."""

import pytest

from catchflow.client.monitoring import ended_runs, statistics
from catchflow.client.monitoring.ended_runs import EndedRuns
from catchflow.client.runs import listing
from tests.support.flows import unique
from tests.support.waiting import until

HOUR = 3600


@pytest.fixture
async def finish(flows, monkeypatch):
    """Ends runs of the flow `finish.name`, which lists give two at a time."""
    monkeypatch.setattr(listing, "MAX_PAGE", 2)
    name = unique()
    flows.write(name, "inputs: {n: {type: integer}}\nsteps: [{set: 1}]")
    done = []

    async def are_listed():
        return sum(bool(run["ended_at"]) for run in (await everything())) == len(done)

    async def everything():
        return [listing.summary(r, {}) async for r in flows.client.cluster.temporal.list_workflows(query)]

    async def finish(*values):
        done.extend([(await flows.client.wait(await flows.start(name, {"n": n})))["id"] for n in values])
        await until(are_listed)
        return done

    query, finish.name = listing.Filter(flow=name).query(), name
    async with flows.served():
        yield finish


async def test_a_first_answer_is_partial_and_later_ones_are_whole(client, finish):
    await finish(1, 2, 3, 4, "bad")
    runs = EndedRuns(client.cluster.temporal, finish.name)
    first = await runs.period(HOUR, finish.name, patience=0)
    assert (first.is_reading, statistics.figures(first)["cut_off"]) == (True, {"read": 0, "total": 5})
    assert len((await runs.period(HOUR, finish.name)).runs) == 5
    await finish(6)
    figures = statistics.figures(await runs.period(HOUR, finish.name))
    assert (figures["runs"], figures["failed"], figures["cut_off"]) == (6, 1, None)
    assert figures["codes"] == [{"code": "invalid_input", "runs": 1, "failures": 1}]


async def test_past_its_limit_it_keeps_the_newest(client, finish):
    runs = EndedRuns(client.cluster.temporal, finish.name, limit=3)
    for values in ((1, 2, 3, 4), (5,)):
        done = await finish(*values)
        period = await runs.period(HOUR, finish.name)
        assert {ended.run["id"] for ended in period.runs} == set(done[-3:])
        assert (period.total, period.is_reading) == (len(done), False)


async def test_a_run_that_lists_show_late_is_found(client, finish, monkeypatch):
    runs = EndedRuns(client.cluster.temporal, finish.name)
    await runs.period(HOUR, finish.name)
    await finish(1)
    # As if the run had ended before the last read, and been listed only after it.
    monkeypatch.setattr(ended_runs, "_LAG_SECONDS", -HOUR)
    monkeypatch.setattr(ended_runs, "_REREAD_SECONDS", 0)
    missed = await runs.period(HOUR, finish.name)
    assert (len(missed.runs), missed.total) == (0, 1)
    assert len((await runs.period(HOUR, finish.name)).runs) == 1
