"""Callers at a rate limit, on a simulated clock."""

import heapq
from itertools import pairwise
from random import Random

import pytest

from catchflow.workflows.shared_state.rate import SPARE_SECONDS, Rate


def simulate(arrivals, is_gone=lambda caller, now: False, interval=0.5):
    """When each caller's request went, and how often they all asked."""
    rate, asking, sent, count = Rate(), sorted((at, caller) for caller, at in arrivals.items()), {}, 0
    while asking:
        now, caller = heapq.heappop(asking)
        if not is_gone(caller, now):
            turn, count = rate.reserve(now, interval, caller), count + 1
            if turn["granted"]:
                sent[caller] = now + turn["wait"]
            else:
                heapq.heappush(asking, (now + turn["wait"] + 0.05, caller))
    return sent, count


@pytest.mark.parametrize("cancelled_at", [1, 10, 60])
def test_the_turns_of_callers_that_are_gone_go_to_new_ones(cancelled_at):
    old, new = {f"old {n}": n / 1000 for n in range(300)}, {f"new {n}": cancelled_at for n in range(10)}
    sent, _ = simulate(old | new, lambda caller, now: caller in old and now >= cancelled_at)
    assert max(sent[caller] for caller in new) - cancelled_at < 10


@pytest.mark.parametrize("interval", [0.1, 0.5, 60])
def test_a_long_queue_uses_every_turn_and_asks_only_a_few_times(interval):
    sent, count = simulate({str(n): n / 1000 for n in range(1000)}, interval=interval)
    times = sorted(sent.values())
    assert min(later - earlier for earlier, later in pairwise(times)) > 0.999 * interval
    assert times[-1] < 1.02 * 1000 * interval and count < 12 * 1000


@pytest.mark.parametrize("limit", [20, 100, 1000])
@pytest.mark.parametrize("seed", range(5))
def test_no_second_exceeds_the_limit_whenever_spare_turns_are_used(limit, seed):
    rate, random, now, sent, spares = Rate(), Random(seed), 0, [], 0
    for _ in range(40):
        pace = random.choice([0.1, 1, 5, 30]) / limit
        for _ in range(random.randrange(2 * limit)):
            now += random.expovariate(1 / pace)
            turn = rate.reserve(now, 1 / limit, spare=random.choice([0, 5, 10_000]))
            if turn["granted"]:
                used_at = now + random.choice([0, SPARE_SECONDS])
                sent += [now + turn["wait"], *[used_at] * turn["spare"]]
                spares += turn["spare"]
    sent.sort()
    assert spares and min(last - first for first, last in zip(sent, sent[limit:], strict=False)) > 0.999


def test_a_greedy_worker_leaves_turns_and_spare_ones_to_another():
    rate = Rate()
    assert rate.reserve(0, 0.001, spare=10_000)["spare"] > 200
    other = rate.reserve(0, 0.001, spare=100)
    assert other["wait"] < 0.01 and other["spare"] == 100
