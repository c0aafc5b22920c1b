"""Starts runs in rounds, strikes one fault in each, waits for the calm, resumes in the same way, and gathers the evidence."""

import asyncio
import json
import os
import random
import re
import time
import traceback
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from itertools import cycle, islice
from unittest.mock import patch

from temporalio.service import RPCError

import catchflow
from catchflow.client.recovery import resuming
from catchflow.client.recovery.corrections import corrections_of
from catchflow.client.recovery.resuming import AlreadyResumedError
from catchflow.client.recovery.targets import targets
from catchflow.client.runs import events
from catchflow.client.runs.approvals import DecisionError
from catchflow.hosting.cluster import UnreachableError
from catchflow.language.errors import CatchflowError
from catchflow.storage.store import StoreUnavailableError
from tests.chaos.evidence import Evidence, Resume, Strike
from tests.chaos.partner import Arrival, Partner
from tests.chaos.project import CORRECTIONS, CUT_AT, ITEMS, LANES, LARGE, MIX, write_project
from tests.chaos.stage import FAULTS, SCHEDULE, Force, Stage
from tests.support.flows import CATCHFLOW
from tests.support.rabbit import Rabbit

# So 10,000 runs go through the schedule twice.
_RUNS_PER_FAULT = 410
# A fault strikes after a request or two for each run of its round. A long loop counts as this many runs.
_LARGE_WEIGHT = 300
# Runs start in bursts, each once no more than so many are open.
_BURST, _MOST_OPEN = 50, 120
_PROGRESS_SECONDS = 20
_RESUMED = {"refused", "nested_refused", "short", "writes", "small_loop", "paged", "called_back"}
_RESUMED |= {*CORRECTIONS, *CUT_AT}
# With no request and no run ending for this long, those that are left count as never ending.
_PATIENCE_SECONDS = 150
_OPEN = "ExecutionStatus = 'Running' AND WorkflowType NOT STARTS_WITH 'catchflow:'"


async def patiently(function, *args, errors=(RPCError, UnreachableError, StoreUnavailableError), **options):
    """As any caller must while Temporal or the store is away."""
    for _ in range(100):
        with suppress(*errors):
            return await function(*args, **options)
        await asyncio.sleep(1)
    return await function(*args, **options)


def _round_count(runs, faults):
    return max(len(faults), runs // _RUNS_PER_FAULT, 1)


class Scenario:
    def __init__(self, stage, partner, client, targets, evidence, seed, say):
        self._stage, self._partner, self._client, self._say = stage, partner, client, say
        self._targets, self.evidence = targets, evidence
        self._chance = random.Random(seed)
        self._open = 0

    async def play(self, *plan):
        async with asyncio.TaskGroup() as tasks:
            beside = tasks.create_task(self._call_back(tasks)), tasks.create_task(self._show_progress())
            await self._play(*plan)
            for task in beside:
                task.cancel()

    async def _show_progress(self):
        evidence = self.evidence
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            self._say(
                f"{len(evidence.accepted)} started, {len(evidence.resumes)} resumed, {self._open} open, "
                f"{len(evidence.requests)} requests, {len(evidence.executions)} histories read"
            )

    async def _noting_mishap(self, what, action):
        """Let the run go on past an action that fails, so that all the other checks still get their evidence."""
        try:
            await action
        except Exception as error:
            self.evidence.mishaps.append(f"{what}: {error!r:.300}")
            self._say(f"{what} failed:\n{traceback.format_exc()}")

    async def _call_back(self, tasks):
        """For each request with a callback URL, so a request that is sent again makes a sender that retries."""

        async def post(arrival):
            name, token = arrival.callback.split("/")[-2:]
            await patiently(events.call_back, self._client.cluster.temporal, name, token, arrival.path)

        read = 0
        while True:
            for arrival in self._partner.ledger[read:]:
                read += 1
                if arrival.callback:
                    tasks.create_task(self._noting_mishap(f"calling back {arrival.path}", post(arrival)))
            await asyncio.sleep(0.05)

    async def _play(self, runs, large, faults, resume_faults):
        # One of each kind comes first, so that a small run has them all.
        mix = [kind for turn in range(max(MIX.values())) for kind in MIX if turn < MIX[kind]]
        kinds = list(islice(cycle(mix), runs - large))
        self._chance.shuffle(kinds)
        # Evenly over the rounds, each at the start of one, so that its fault finds the loop going.
        rounds = _round_count(runs, faults)
        for number, kind in zip(range(large), cycle(LARGE)):
            kinds.insert(number * rounds // large * runs // rounds, kind)
        starts = [(kind, f"run-{n}", partial(self._start, f"run-{n}", kind)) for n, kind in enumerate(kinds)]
        async with asyncio.TaskGroup() as tasks:
            operator = tasks.create_task(self._operate(tasks))
            await self._rounds("starts", starts, faults)
            operator.cancel()
        self._partner.refuses, self._partner.held = False, {}
        await self._rounds("resumes", self._resumes(), resume_faults)
        self._partner.misbehaves = False
        await self._rounds("second resumes", self._resumes(), ())

    async def _rounds(self, name, starts, faults):
        rounds = _round_count(len(starts), faults)
        for number in range(rounds):
            share = starts[number * len(starts) // rounds : (number + 1) * len(starts) // rounds]
            weight = sum(_LARGE_WEIGHT if kind in LARGE else 1 for kind, *_ in share)
            self._say(f"{name}, round {number + 1} of {rounds}")
            await self._until_open(_MOST_OPEN)
            fault = faults and faults[number % len(faults)]
            striking = [self._noting_mishap(fault, self._strike(fault, weight))] if fault else []
            is_moving, *_ = await asyncio.gather(self._start_all(share), *striking)
            if not is_moving:
                self.evidence.mishaps.append(f"{name}: given up in round {number + 1}, since no run ends")
                break
        self._say(f"{name}: waiting for all to end, and reading the histories")
        await self._calm()

    async def _start_all(self, starts):
        for first in range(0, len(starts), _BURST):
            if not await self._until_open(_MOST_OPEN):
                return False
            burst = starts[first : first + _BURST]
            await asyncio.gather(*(self._noting_mishap(f"starting {id}", start()) for _, id, start in burst))
        return True

    async def _start(self, name, kind):
        if kind in CUT_AT:
            self._partner.held[name] = CUT_AT[kind]
        input = {"name": name, "items": ITEMS.get(kind), "lanes": LANES.get(kind), "how": "drop"}
        await patiently(self._client.start, kind, input, id=name)
        self.evidence.accepted[name] = kind

    async def _strike(self, fault, weight):
        """In the thick of this round's requests."""
        ledger, deadline = self._partner.ledger, time.monotonic() + 30
        due = len(ledger) + self._chance.randint(weight, 2 * weight)
        while len(ledger) < due and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        start, began = len(ledger), time.time()
        self._say(f"  {fault}")
        try:
            await self._stage.strike(fault, self._chance, self._client)
        finally:
            self.evidence.strikes.append(Strike(fault, (start, len(ledger)), (began, time.time())))
        self._say(f"  {fault}: over after {time.time() - began:.0f} s")

    async def _terminate(self, name):
        async def terminate():
            handle = self._client.cluster.temporal.get_workflow_handle(name)
            # The answer to an earlier try may have been lost.
            if not (await handle.describe()).close_time:
                await handle.terminate()

        await patiently(terminate)

    async def _operate(self, tasks):
        """Decide each approval whose request reaches the mock, and terminate each run that is held there."""

        async def decide(run):
            decision = self._client.approve if run["flow"] == "approved" else self._client.reject
            try:
                await patiently(decision, run["id"], by="chaos")
            except DecisionError as error:
                # A request may come twice, and the answer to an earlier try may have been lost.
                self._say(f"  a decision was refused: {error}")

        read, cut = 0, set()
        while True:
            for name in self._partner.reached - cut:
                cut.add(name)
                tasks.create_task(self._noting_mishap(f"terminating {name}", self._terminate(name)))
            for _, body in self._partner.alerts[read:]:
                read += 1
                if body.get("event") == "approval":
                    run = body["flow_run"]
                    tasks.create_task(self._noting_mishap(f"deciding {run['id']}", decide(run)))
            await asyncio.sleep(0.05)

    async def _until_open(self, most):
        fewest, requests, deadline = float("inf"), 0, float("inf")
        while time.monotonic() < deadline:
            await self._stage.replace_dead_workers()
            self._open = count = (await patiently(self._client.cluster.temporal.count_workflows, _OPEN)).count
            if count <= most:
                return True
            if count < fewest or len(self._partner.ledger) > requests:
                fewest, requests = min(count, fewest), len(self._partner.ledger)
                deadline = time.monotonic() + _PATIENCE_SECONDS
            await asyncio.sleep(0.5)
        return False

    async def _calm(self):
        """Temporal's list lags, so only the histories can say that all has ended."""
        evidence, temporal = self.evidence, self._client.cluster.temporal
        deadline = None
        while True:
            has_ended = await self._until_open(0)
            known = evidence.executions
            going = {id for id, run in known.items() if run.status == "running"}
            evidence.executions = {id: run for id, run in known.items() if id not in going}
            await patiently(evidence.read_histories, temporal, going)
            runs = [run for run in evidence.executions.values() if run.is_run or run.is_handler]
            handlers, deadline = evidence.handlers(), deadline or time.monotonic() + _PATIENCE_SECONDS
            if has_ended and any(run.status == "running" for run in runs) and time.monotonic() < deadline:
                continue
            is_reported = all(handlers[run.id] for run in runs if run.status == "terminated")
            if is_reported or not has_ended or time.monotonic() > deadline:
                return
            await asyncio.sleep(2)

    def _resumes(self):
        """For the latest run of each line that failed, if it is of a kind that can complete."""
        evidence = self.evidence
        latest = {name: name for name in evidence.accepted} | {r.run: r.id for r in evidence.resumes}
        runs = {name: evidence.executions[id] for name, id in latest.items()}
        return [
            (run.type, f"a resume of {run.id}", partial(self._resume, name, run.id))
            for name, run in runs.items()
            if run.has_failed and run.type in _RESUMED
        ]

    async def _resume(self, name, id):
        corrections = corrections_of(**CORRECTIONS.get(self.evidence.accepted.get(id), {}))
        # A worker that has just been killed leaves the request for today's definition unanswered.
        resumption = await patiently(
            resuming.prepare, self._targets, id, None, corrections, errors=(RPCError, CatchflowError)
        )
        in_doubt = {
            re.sub(r".*?(?:\[(\d+)\])?/(\w+)$", r"\2/\1", path).rstrip("/")
            for path in resumption.effects.in_doubt
        }
        at = len(self._partner.ledger)
        try:
            successor = await patiently(partial(resumption.start, consent=True))
        except AlreadyResumedError as error:
            # The answer to the first try was lost.
            successor = error.successor
        self.evidence.resumes.append(Resume(successor, name, at, in_doubt))


async def chaos(
    folder,
    runs,
    large,
    seed,
    faults=SCHEDULE,
    resume_faults=FAULTS,
    worker=(CATCHFLOW,),
    force=None,
    say=lambda _: None,
):
    """Return the evidence. It stays in the folder too, with the logs, the database and the store."""
    evidence = Evidence(folder)
    async with AsyncExitStack() as stack:
        stack.callback(evidence.save)
        (folder / "rabbit").mkdir()
        rabbit = stack.enter_context(closing(await asyncio.to_thread(Rabbit, folder / "rabbit")))
        writes, alerts = await rabbit.queue(), await rabbit.queue()
        partner = Partner(seed)
        stack.callback(partner.service.close)
        write_project(folder / "project", partner.service.url, rabbit.url, writes, alerts)
        stage = stack.enter_context(closing(Stage(folder, rabbit, worker, force or Force())))
        await stage.start()
        stack.enter_context(patch.dict(os.environ, stage.env, clear=True))
        client = await stack.enter_async_context(catchflow.connect())
        evidence.requests, evidence.answered, evidence.deaths = partner.ledger, partner.answered, stage.deaths
        evidence.refused, evidence.made, evidence.alerts["http"] = (
            partner.refused,
            partner.made,
            partner.alerts,
        )
        found = await stack.enter_async_context(targets(client.cluster))
        await Scenario(stage, partner, client, found, evidence, seed, say).play(
            runs, large, faults, resume_faults
        )
        say("stopping the workers, and searching for secrets")
        await stage.stop_workers()
        evidence.faults = stage.struck + partner.mischief
        evidence.messages = [
            Arrival(key=m.message_id, **json.loads(m.body)) for m in await rabbit.messages(writes)
        ]
        queued = [(message.message_id, json.loads(message.body)) for message in await rabbit.messages(alerts)]
        evidence.alerts["amqp"] = queued
        stage.close()
        evidence.search_files()
    return evidence
