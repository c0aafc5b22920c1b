"""Callers at a rate limit, on a simulated clock."""

import heapq
from itertools import pairwise

import pytest

from catchflow.workflows.shared_state.rate import Rate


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
