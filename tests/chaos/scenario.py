"""Starts runs in rounds, strikes one fault in each, waits for the calm, resumes in the same way, and gathers the evidence."""

import asyncio
import json
import os
import random
import re
import time
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from itertools import cycle, islice
from unittest.mock import patch

from temporalio.service import RPCError

import catchflow
from catchflow.client.recovery import resuming
from catchflow.client.recovery.resuming import AlreadyResumedError
from catchflow.client.recovery.targets import targets
from catchflow.client.runs import events
from catchflow.client.runs.approvals import DecisionError
from catchflow.hosting.cluster import UnreachableError
from catchflow.language.errors import CatchflowError
from tests.chaos.evidence import Evidence, Resume, Strike
from tests.chaos.partner import Arrival, Partner
from tests.chaos.project import CUT_AT, ITEMS, LANES, LARGE, MIX, write_project
from tests.chaos.stage import FAULTS, Force, Stage
from tests.support.flows import CATCHFLOW
from tests.support.rabbit import Rabbit

_RUNS_PER_FAULT = 100
# A fault strikes after a request or two for each run of its round. A long loop counts as this many runs.
_LARGE_WEIGHT = 300
_MOST_OPEN = 120
_RESUMED = {"refused", "nested_refused", "writes", "small_loop", "paged", "called_back", *CUT_AT}
# With no run ending for this long, those that are left count as never ending.
_PATIENCE_SECONDS = 150
_OPEN = "ExecutionStatus = 'Running' AND WorkflowType NOT STARTS_WITH 'catchflow:'"


async def patiently(function, *args, errors=(RPCError, UnreachableError), **options):
    """As any caller must while Temporal restarts."""
    for _ in range(100):
        with suppress(*errors):
            return await function(*args, **options)
        await asyncio.sleep(1)
    return await function(*args, **options)


class Scenario:
    def __init__(self, stage, partner, client, seed, say):
        self._stage, self._partner, self._client, self._say = stage, partner, client, say
        self._chance = random.Random(seed)
        self.evidence = Evidence()

    async def play(self, *plan):
        async with asyncio.TaskGroup() as tasks:
            calling = tasks.create_task(self._call_back(tasks))
            await self._play(*plan)
            calling.cancel()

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
                    tasks.create_task(post(arrival))
            await asyncio.sleep(0.05)

    async def _play(self, runs, large, faults, resume_faults):
        kinds = list(islice(cycle(MIX.elements()), runs - large))
        self._chance.shuffle(kinds)
        # Evenly over the rounds, which take the runs in order.
        for number, kind in zip(range(large), cycle(LARGE)):
            kinds.insert(number * runs // large, kind)
        starts = [(kind, partial(self._start, f"run-{number}", kind)) for number, kind in enumerate(kinds)]
        async with asyncio.TaskGroup() as tasks:
            operator = tasks.create_task(self._operate(tasks))
            await self._rounds("starts", starts, faults)
            operator.cancel()
        self._partner.refuses, self._partner.held = False, {}
        await self._rounds("resumes", self._resumes(), resume_faults)
        self._partner.misbehaves = False
        await self._rounds("second resumes", self._resumes(), ())

    async def _rounds(self, name, starts, faults):
        rounds = max(len(faults), len(starts) // _RUNS_PER_FAULT, 1)
        for number in range(rounds):
            await self._until_open(_MOST_OPEN)
            share = starts[number * len(starts) // rounds : (number + 1) * len(starts) // rounds]
            weight = sum(_LARGE_WEIGHT if kind in LARGE else 1 for kind, _ in share)
            striking = [self._strike(faults[number % len(faults)], weight)] if faults else []
            await asyncio.gather(*striking, *(start() for _, start in share))
            self._say(f"{name}, round {number + 1} of {rounds}: {len(self._partner.ledger)} requests so far")
        await self._calm()

    async def _start(self, name, kind):
        if kind in CUT_AT:
            self._partner.held[name] = CUT_AT[kind]
        input = {"name": name, "items": ITEMS.get(kind), "lanes": LANES.get(kind)}
        await patiently(self._client.start, kind, input, id=name)
        self.evidence.accepted[name] = kind

    async def _strike(self, fault, weight):
        """In the thick of this round's requests."""
        ledger, deadline = self._partner.ledger, time.monotonic() + 30
        due = len(ledger) + self._chance.randint(weight, 2 * weight)
        while len(ledger) < due and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        start, began = len(ledger), time.time()
        await self._stage.strike(fault, self._chance, self._client)
        self.evidence.strikes.append(Strike(fault, (start, len(ledger)), (began, time.time())))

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
            with suppress(DecisionError):
                await patiently(decision, run["id"], by="chaos")

        read, cut = 0, set()
        while True:
            for name in self._partner.reached - cut:
                cut.add(name)
                tasks.create_task(self._terminate(name))
            for _, body in self._partner.alerts[read:]:
                read += 1
                if body.get("event") == "approval":
                    tasks.create_task(decide(body["flow_run"]))
            await asyncio.sleep(0.05)

    async def _until_open(self, most):
        fewest, deadline = float("inf"), float("inf")
        while time.monotonic() < deadline:
            await self._stage.replace_dead_workers()
            count = (await patiently(self._client.cluster.temporal.count_workflows, _OPEN)).count
            if count <= most:
                return True
            if count < fewest:
                fewest, deadline = count, time.monotonic() + _PATIENCE_SECONDS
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
            await evidence.read_histories(temporal, going)
            runs = [run for run in evidence.executions.values() if run.is_run or run.is_handler]
            handlers, deadline = evidence.handlers(), deadline or time.monotonic() + _PATIENCE_SECONDS
            if has_ended and any(run.status == "running" for run in runs):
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
            (run.type, partial(self._resume, name, run.id))
            for name, run in runs.items()
            if run.has_failed and run.type in _RESUMED
        ]

    async def _resume(self, name, id):
        async def prepared():
            async with targets(self._client.cluster) as found:
                return await resuming.prepare(found, id)

        # A worker that has just been killed leaves the request for today's definition unanswered.
        resumption = await patiently(prepared, errors=(RPCError, CatchflowError))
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
    faults=FAULTS,
    resume_faults=FAULTS,
    worker=(CATCHFLOW,),
    force=None,
    say=lambda _: None,
):
    """Return the evidence. Logs, the database and the store stay in the folder."""
    async with AsyncExitStack() as stack:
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
        scenario = Scenario(stage, partner, client, seed, say)
        await scenario.play(runs, large, faults, resume_faults)
        await stage.stop_workers()
        evidence = scenario.evidence
        evidence.requests, evidence.answered, evidence.deaths = partner.ledger, partner.answered, stage.deaths
        evidence.refused, evidence.made = partner.refused, partner.made
        evidence.faults = stage.struck + partner.mischief
        evidence.messages = [
            Arrival(key=m.message_id, **json.loads(m.body)) for m in await rabbit.messages(writes)
        ]
        queued = [(message.message_id, json.loads(message.body)) for message in await rabbit.messages(alerts)]
        evidence.alerts = {"http": partner.alerts, "amqp": queued}
    evidence.search_files(folder)
    return evidence
