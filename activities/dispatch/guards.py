"""Circuits, rate limits, credits and cached outputs, around one attempt of a step that has any."""

import asyncio
import logging
import time

from temporalio.service import RPCError

from catchflow.activities.resources import Resources
from catchflow.engine.calls.call import Attempts, StepCall
from catchflow.engine.journal import Cached, Outcome
from catchflow.hosting.cluster import Cluster
from catchflow.language.durations import spoken
from catchflow.language.errors import StepError
from catchflow.language.values import Json, Object, digest, from_json, to_json

_NOTE_SECONDS = 5
_log = logging.getLogger(__name__)


class Deferred(Exception):
    """The attempt's turn is too far off to wait for in a worker."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def cache_prefix(cluster: Cluster) -> str:
    return cluster.prefix.replace("payloads", "cache", 1)


class AttemptGuards:
    def __init__(self, call: StepCall, before: Attempts, resources: Resources) -> None:
        assert call.guards
        self._call, self._guards, self._before, self._resources = call, call.guards, before, resources
        # For each circuit that let the attempt through: whether as its trial, and whether it had failures.
        self._passed: dict[str, tuple[bool, bool]] = {}
        self._is_admitted = False
        self._cache_key: str | None = None

    async def _ask(self, kind: str, name: str, operation: str, **arguments: Json) -> Json:
        return await self._resources.shared_state.ask(
            self._resources.facts.scope, kind, name, operation, **arguments
        )

    async def admit(self, request: Json) -> None:
        """Return when the attempt may go. `request` has its secrets, so no cached output crosses credentials."""
        if seconds := self._guards.cache_seconds:
            if not self._resources.cluster.store:
                message = "A `cached` rule needs an object store, and the worker has none."
                raise StepError(
                    "no_store", message, type="validation", critical=True, suggestion="Set CATCHFLOW_STORE."
                )
            fingerprint = digest(self._resources.facts.scope, self._call.kind, request)
            self._cache_key = f"{cache_prefix(self._resources.cluster)}/{seconds}/{fingerprint}"
        caller = digest(self._call.run_id, self._call.path)[:12]
        try:
            states = [await self._check_circuit(circuit) for circuit in self._guards.circuits]
            for name, interval in self._guards.rate_limits.items():
                turn = await self._ask("rate", name, "reserve", interval=interval, caller=caller)
                if not turn["granted"]:
                    raise Deferred(turn["wait"])
                await asyncio.sleep(turn["wait"])
            for circuit, state in zip(self._guards.circuits, states, strict=True):
                await self._pass_circuit(circuit, state)
            await self._pay()
        except (ConnectionError, RPCError) as error:
            message = f"The step's limits could not be checked, so it was not sent: {error}"
            raise StepError("limits_unavailable", message, type="connection", retryable=True) from None
        self._is_admitted = True

    async def _check_circuit(self, circuit: Object) -> Object:
        state = (
            await self._resources.shared_state.summary(
                self._resources.facts.scope, "circuit", circuit["name"]
            )
            or {}
        )
        if (state.get("open_until") or 0) > time.time():
            raise _open(circuit, state)
        return state

    async def _pass_circuit(self, circuit: Object, state: Object) -> None:
        is_trial, timeout = bool(state.get("open_until")), self._call.timeout(len(self._before) + 1)
        if is_trial and not await self._ask(
            "circuit", circuit["name"], "trial", timeout=timeout + _NOTE_SECONDS
        ):
            raise _open(circuit, state)
        self._passed[circuit["name"]] = (is_trial, bool(state.get("failures")))

    async def _pay(self) -> None:
        """A step is paid for once, however many attempts it takes."""
        call, cost, credits = self._call, self._guards.cost, self._resources.project.settings.credits
        if not cost or any(
            a["error"] and a["error"]["code"] not in ("circuit_open", "limits_unavailable")
            for a in self._before
        ):
            return
        paying = {"id": digest(call.run_id, call.path, call.key), "run": call.root, "cost": cost}
        if short := await self._ask("credits", "project", "charge", **paying, **credits.model_dump()):
            left = "this run has left of its limit" if short == "run" else "the project has left"
            remedy = (
                "Raise credits.per_run, or just"
                if short == "run"
                else "Add some with `catchflow credits --top-up N`, then"
            )
            message = f"The step costs {cost:g} credits, which is more than {left}."
            raise StepError(
                "out_of_credits", message, type="resource", suggestion=f"{remedy} resume the run."
            )

    async def note(self, outcome: Outcome) -> Outcome:
        """Tell circuits and the cache how the attempt went. Whatever goes wrong here, the outcome stands."""
        try:
            async with asyncio.timeout(_NOTE_SECONDS):
                for circuit in self._guards.circuits if self._is_admitted else ():
                    await self._tell_circuit(circuit, outcome.error)
            if self._cache_key:
                return await asyncio.wait_for(self._cache(self._cache_key, outcome), 4 * _NOTE_SECONDS)
        except FileNotFoundError:
            pass
        except (Exception, asyncio.CancelledError) as error:
            _log.warning(
                "The outcome of %s in %s was not shared: %r",
                self._call.path,
                self._call.run_id,
                error,
                extra={"event": "outcome_not_shared"},
            )
        return outcome

    async def _tell_circuit(self, circuit: Object, error: Object | None) -> None:
        name = circuit["name"]
        is_trial, had_failures = self._passed[name]
        # A 404 and the like show a service that works.
        if error and error["retryable"] and error["code"] != "worker_lost":
            limits = {"limit": circuit["failures"], "reset_after": circuit["reset_after"]}
            await self._ask(
                "circuit", name, "failed", is_trial=is_trial, message=error["message"][:300], **limits
            )
        elif had_failures and (not error or error["type"] in ("partner", "raised")):
            await self._ask("circuit", name, "answered", is_trial=is_trial)

    async def _cache(self, key: str, outcome: Outcome) -> Outcome:
        store = self._resources.cluster.store
        assert store
        if not outcome.error:
            await store.put_async(key, to_json({"format": 1, "at": time.time(), "output": outcome.output}))
        elif outcome.delay is None:
            found = from_json(bytes(await (await store.get_async(key)).bytes_async()))
            outcome.cached = Cached(output=found["output"], age=time.time() - found["at"])
        return outcome


def _open(circuit: Object, state: Object) -> StepError:
    pause = state["open_until"] - time.time()
    when = f"It lets one call through in {spoken(pause)}." if pause > 0 else "A trial call is under way."
    return StepError(
        "circuit_open",
        f"Not sent: the circuit {circuit['name']} is open after {state['failures']} failures in a row. "
        f"The last: {state['last_error']}",
        type="connection",
        retry_after=max(pause, 0),
        suggestion=f"{when} To close it now: catchflow circuits --reset {circuit['name']}",
    )
