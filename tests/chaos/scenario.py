"""Starts runs in rounds, strikes one fault in each, waits for the calm, and gathers the evidence."""

import asyncio
import json
import os
import random
import time
from contextlib import AsyncExitStack, closing, suppress
from unittest.mock import patch

from temporalio.service import RPCError

import catchflow
from catchflow.client.approvals import DecisionError
from catchflow.temporal.cluster import UnreachableError
from tests.chaos.evidence import Evidence
from tests.chaos.partner import Arrival, Partner
from tests.chaos.project import ITEMS, MIX, write_project
from tests.chaos.stage import FAULTS, Stage
from tests.support.flows import CATCHFLOW
from tests.support.rabbit import Rabbit

_RUNS_PER_FAULT = 100
_MOST_OPEN = 120
_MOST_RESUMES = 50
# With no run ending for this long, those that are left count as never ending.
_PATIENCE_SECONDS = 150
_OPEN = "ExecutionStatus = 'Running' AND WorkflowType != 'catchflow:dead-letters' AND WorkflowType != 'catchflow:keeper' AND WorkflowType != 'catchflow:watcher'"


async def patiently(function, *args, **options):
    """As any caller must while Temporal restarts."""
    for _ in range(100):
        with suppress(RPCError, UnreachableError):
            return await function(*args, **options)
        await asyncio.sleep(1)
    return await function(*args, **options)


class Scenario:
    def __init__(self, stage, partner, client, seed, say):
        self._stage, self._partner, self._client, self._say = stage, partner, client, say
        self._chance = random.Random(seed)
        self.evidence = Evidence()

    async def play(self, runs, faults):
        kinds = list(MIX.elements())
        kinds = [kinds[number % len(kinds)] for number in range(runs)]
        self._chance.shuffle(kinds)
        rounds = max(len(faults), runs // _RUNS_PER_FAULT, 1)
        async with asyncio.TaskGroup() as tasks:
            approver = tasks.create_task(self._approve(tasks))
            for number in range(rounds):
                await self._until_open(_MOST_OPEN)
                share = range(number, runs, rounds)
                striking = (
                    self._strike(faults[number % len(faults)], len(share)) if faults else asyncio.sleep(0)
                )
                await asyncio.gather(striking, *(self._start(f"run-{n}", kinds[n]) for n in share))
                self._say(f"round {number + 1} of {rounds}: {len(self._partner.ledger)} requests so far")
            await self._calm()
            approver.cancel()
        await self._resume()
        await self._calm()

    async def _start(self, name, kind):
        await patiently(self._client.start, kind, {"name": name, "items": ITEMS.get(kind)}, id=name)
        self.evidence.accepted[name] = kind

    async def _strike(self, fault, runs):
        """In the thick of this round's requests."""
        ledger, deadline = self._partner.ledger, time.monotonic() + 30
        due = len(ledger) + self._chance.randint(runs, 2 * runs)
        while len(ledger) < due and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self._stage.strike(fault, self._chance)

    async def _approve(self, tasks):
        """Decide each approval whose request reaches the mock, as a person would."""

        async def decide(run):
            decision = self._client.approve if run["flow"] == "approved" else self._client.reject
            with suppress(DecisionError):
                await patiently(decision, run["id"], by="chaos")

        read = 0
        while True:
            for _, body in self._partner.alerts[read:]:
                read += 1
                if body.get("event") == "approval":
                    tasks.create_task(decide(body["flow_run"]))
            await asyncio.sleep(0.2)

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
        evidence = self.evidence
        while True:
            has_ended = await self._until_open(0)
            known = evidence.executions
            going = {id for id, run in known.items() if run.status == "running"}
            evidence.executions = {id: run for id, run in known.items() if id not in going}
            await evidence.read_histories(self._client.cluster.temporal, going)
            runs = (run for run in evidence.executions.values() if run.is_run or run.is_handler)
            if not has_ended or all(run.status != "running" for run in runs):
                return

    async def _resume(self):
        self._partner.is_repaired = True
        runs = [self.evidence.executions[id] for id in self.evidence.accepted]
        refused = [run.id for run in runs if run.status == "failed" and run.result["status"] == 422]
        for id in refused[:_MOST_RESUMES]:
            self.evidence.resumed.append((await self._client.resume(id))["id"])


async def chaos(folder, runs, seed, faults=FAULTS, worker=(CATCHFLOW,), say=lambda _: None):
    """Return the evidence. Logs, the database and the store stay in the folder."""
    async with AsyncExitStack() as stack:
        (folder / "rabbit").mkdir()
        rabbit = stack.enter_context(closing(await asyncio.to_thread(Rabbit, folder / "rabbit")))
        writes, alerts = await rabbit.queue(), await rabbit.queue()
        partner = Partner(seed)
        stack.callback(partner.service.close)
        write_project(folder / "project", partner.service.url, rabbit.url, writes, alerts)
        stage = stack.enter_context(closing(Stage(folder, rabbit, worker)))
        await stage.start()
        stack.enter_context(patch.dict(os.environ, stage.env, clear=True))
        client = await stack.enter_async_context(catchflow.connect())
        scenario = Scenario(stage, partner, client, seed, say)
        await scenario.play(runs, faults)
        evidence = scenario.evidence
        evidence.requests, evidence.deaths = partner.ledger, stage.deaths
        evidence.faults = stage.struck + partner.mischief
        evidence.messages = [
            Arrival(key=m.message_id, **json.loads(m.body)) for m in await rabbit.messages(writes)
        ]
        queued = [(message.message_id, json.loads(message.body)) for message in await rabbit.messages(alerts)]
        evidence.alerts = {"http": partner.alerts, "amqp": queued}
    evidence.search_files(folder)
    return evidence
