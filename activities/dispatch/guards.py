"""Circuits, rate limits, credits and cached outputs, around one attempt of a step that has any."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from obstore.exceptions import BaseError
from obstore.store import ObjectStore
from temporalio.service import RPCError

from catchflow.activities.dispatch.limits import Deferred, KnownLimits
from catchflow.activities.resources import Resources
from catchflow.engine.calls.call import Attempts, StepCall
from catchflow.engine.journal import Cached, Outcome
from catchflow.hosting.cluster import Cluster
from catchflow.language.durations import spoken
from catchflow.language.errors import Error, StepError
from catchflow.language.values import Json, Object, digest, from_json, to_json
from catchflow.language.wording import counted
from catchflow.temporal.shared_state import is_refusal
from catchflow.temporal.state_shapes import CircuitSummary, Turn

__all__ = ["AttemptGuards", "Deferred", "cache_prefix"]

_NOTE_SECONDS = 5
_LEAST_COST = 0.000001
# An attempt whose limits have not answered by then is put off, so that a write is not left announced.
_ADMISSION_SECONDS, _ASK_AGAIN_SECONDS = 15, 1.0
_log = logging.getLogger(__name__)


def cache_prefix(cluster: Cluster) -> str:
    """The object store's folder for the outputs that `cached` rules use."""
    return cluster.prefix.replace("payloads", "cache", 1)


class AttemptGuards:
    """Admits one attempt past its circuits, rate limits and credits, and afterwards tells them how it went."""

    def __init__(self, call: StepCall, before: Attempts, resources: Resources) -> None:
        assert call.guards
        self._call, self._guards, self._before, self._resources = call, call.guards, before, resources
        # For each circuit that let the attempt through: whether as its trial, and whether it had failures.
        self._passed: dict[str, tuple[bool, bool]] = {}
        self._is_admitted = False
        self._known = resources.pool(KnownLimits)
        self._cache_key: str | None = None

    async def _ask(self, kind: str, name: str, operation: str, **arguments: Json) -> Json:
        return await self._resources.shared_state.ask(
            self._resources.environment.scope, kind, name, operation, **arguments
        )

    async def admit(self, request: Json) -> None:
        """Return when the attempt may go. `request` has its secrets, so no cached output crosses credentials."""
        if seconds := self._guards.cache_seconds:
            if not self._resources.cluster.store:
                message = "A `cached` rule needs an object store, and the worker has none."
                raise StepError(
                    "no_store", message, type="validation", critical=True, suggestion="Set CATCHFLOW_STORE."
                )
            # Nor may a step get an output that only another's `expect` has let through.
            request = (
                [request, judging.checks] if (judging := self._call.judging) and judging.checks else request
            )
            fingerprint = digest(self._resources.environment.scope, self._call.kind, request)
            self._cache_key = f"{cache_prefix(self._resources.cluster)}/{seconds}/{fingerprint}"
        if self._call.reply:
            await self._recall_admission()
            return
        self._known.waiting.add(task := asyncio.current_task())
        try:
            async with asyncio.timeout(_ADMISSION_SECONDS):
                await self._pass_limits()
        except asyncio.CancelledError:
            # Its worker or its run is stopping, and nothing has been sent.
            raise Deferred(0) from None
        except (ConnectionError, TimeoutError, RPCError) as error:
            if not is_refusal(error):
                raise Deferred(_ASK_AGAIN_SECONDS) from None
            message = f"Temporal refuses to check the step's limits, so it was not sent: {error}"
            raise StepError("limits_unavailable", message, type="connection", retryable=True) from None
        finally:
            self._known.waiting.discard(task)
        self._is_admitted = True

    async def _recall_admission(self) -> None:
        """Find out how the circuits stood for a `temporal` step's attempt.

        The attempt was let through before its call was made, perhaps by another worker.
        """
        with suppress(ConnectionError, TimeoutError, RPCError):
            async with asyncio.timeout(_NOTE_SECONDS):
                for name in (circuit["name"] for circuit in self._guards.circuits):
                    state = await self._circuit_state(name)
                    self._passed[name] = (state.get("trial_by") == self._caller, bool(state.get("failures")))
            self._is_admitted = True

    async def _pass_limits(self) -> None:
        circuits = self._guards.circuits
        states = [await self._check_circuit(circuit) for circuit in circuits]
        for name, interval in self._guards.rate_limits.items():
            await self._known.turns[name].take(interval, partial(self._reserve, name, interval))
        for circuit, state in zip(circuits, states, strict=True):
            await self._pass_circuit(circuit, state)
        await self._pay()

    @property
    def _caller(self) -> str:
        """Names the attempt. It is the same when the attempt was put off and asks again."""
        return digest(self._call.run_id, self._call.path, len(self._before))[:12]

    async def _reserve(self, name: str, interval: float, spare: int) -> Turn:
        turn: Turn = await self._ask(
            "rate", name, "reserve", interval=interval, caller=self._caller, spare=spare
        )
        return turn

    async def _circuit_state(self, name: str) -> CircuitSummary:
        look = partial(self._resources.shared_state.circuit, self._resources.environment.scope, name)
        return await self._known.circuits[name].state(look)

    async def _check_circuit(self, circuit: Object) -> CircuitSummary:
        state = await self._circuit_state(circuit["name"])
        is_own_trial = state.get("trial_by") and state["trial_by"] == self._caller
        if (state.get("open_until") or 0) > time.time() and not is_own_trial:
            raise _open(circuit, state)
        return state

    async def _pass_circuit(self, circuit: Object, state: CircuitSummary) -> None:
        is_trial, timeout = bool(state.get("open_until")), self._call.timeout(len(self._before) + 1)
        if is_trial and not await self._ask(
            "circuit", circuit["name"], "trial", timeout=timeout + _NOTE_SECONDS, caller=self._caller
        ):
            raise _open(circuit, state)
        self._passed[circuit["name"]] = (is_trial, bool(state.get("failures")))

    async def _pay(self) -> None:
        """Charge the step's cost, or raise StepError.

        A fixed cost is paid once, however many attempts there are. Any other only needs some credit left.
        """
        call, credits = self._call, self._resources.project.settings.credits
        if cost := call.cost_due(self._before):
            short = await self._credits("charge", cost, id=digest(call.run_id, call.path, call.key))
            what = f"The step costs {cost:g} credits, which is more than"
        elif isinstance(call.cost, str) and (credits.per_run, credits.limit) != (None, None):
            short, what = await self._credits("lack", _LEAST_COST), "The step has a cost, which is more than"
        else:
            return
        if short == "run":
            whose, remedy = "this run has left of its limit", "Raise credits.per_run, or just"
        elif short:
            whose, remedy = "the project has left", "Add some with `catchflow credits --top-up N`, then"
        else:
            return
        raise StepError(
            "out_of_credits", f"{what} {whose}.", type="resource", suggestion=f"{remedy} resume the run."
        )

    async def _credits(self, operation: str, cost: float, id: str = "") -> Json:
        limits = self._resources.project.settings.credits.model_dump()
        return await self._ask(
            "credits", "project", operation, id=id, run=self._call.root, cost=cost, **limits
        )

    async def _spend(self, outcome: Outcome) -> None:
        """Count a cost that came from the answer. If Temporal is slow, the step goes on and it is counted later."""
        if isinstance(self._call.cost, str) and (cost := outcome.attempts[-1].get("cost")):
            # An attempt that is made again after a crash has cost again.
            spending = self._credits(
                "spend", cost, id=digest(self._caller, outcome.attempts[-1]["started_at"])
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(spending, _NOTE_SECONDS)

    async def note(self, outcome: Outcome) -> Outcome:
        """Tell circuits, credits and the cache how the attempt went. Whatever goes wrong here, the outcome stands."""
        try:
            await self._tell_circuits(outcome.error)
            await self._spend(outcome)
            if self._cache_key:
                await self._cache(self._cache_key, outcome)
        except (Exception, asyncio.CancelledError) as error:
            _log.warning(
                "The outcome of %s in %s was not shared: %r",
                self._call.path,
                self._call.run_id,
                error,
                extra={"event": "outcome_not_shared"},
            )
        return outcome

    async def _tell_circuits(self, error: Error | None) -> None:
        """Tell the step's circuits how the attempt went.

        If Temporal is slow, the step goes on and the news gets there later.
        """
        circuits = self._guards.circuits if self._is_admitted else ()
        if telling := [self._tell(c["name"], **news) for c in circuits if (news := self._news(c, error))]:
            with suppress(TimeoutError, ConnectionError, RPCError):
                await asyncio.wait_for(asyncio.gather(*telling), _NOTE_SECONDS)

    def _news(self, circuit: Object, error: Error | None) -> Object | None:
        is_trial, had_failures = self._passed[circuit["name"]]
        # A 404 and the like show a service that works.
        if error and error["retryable"] and error["code"] != "worker_lost":
            limits = {"limit": circuit["failures"], "reset_after": circuit["reset_after"]}
            return {"operation": "failed", "is_trial": is_trial, "message": error["message"][:300], **limits}
        if had_failures and (not error or error["type"] in ("partner", "raised")):
            return {"operation": "answered", "is_trial": is_trial}
        return None

    async def _tell(self, name: str, operation: str, **arguments: Json) -> None:
        known = self._known.circuits[name]
        known.forget()
        try:
            await self._ask("circuit", name, operation, **arguments)
        finally:
            known.forget()

    async def _cache(self, key: str, outcome: Outcome) -> None:
        store = self._resources.cluster.store
        assert store
        if not outcome.error:
            kept = to_json({"format": 1, "at": time.time(), "output": outcome.output})
            await asyncio.wait_for(store.put_async(key, kept), 4 * _NOTE_SECONDS)
        elif outcome.delay is None and (found := await _cached(store, key)):
            outcome.cached = Cached(output=found["output"], age=time.time() - found["at"])


async def _cached(store: ObjectStore, key: str) -> Json:
    """The cached output, or None.

    It waits for a store that is away, since the run may depend on the answer.
    """
    while True:
        try:
            return from_json(bytes(await (await store.get_async(key)).bytes_async()))
        except FileNotFoundError:
            return None
        except (OSError, BaseError) as error:
            _log.warning("Waiting for the object store: %s", error, extra={"event": "store_unavailable"})
            await asyncio.sleep(_ASK_AGAIN_SECONDS)


def _open(circuit: Object, state: CircuitSummary) -> StepError:
    pause = (state["open_until"] or 0) - time.time()
    when = f"It lets one call through in {spoken(pause)}." if pause > 0 else "A trial call is under way."
    return StepError(
        "circuit_open",
        f"Not sent: the circuit {circuit['name']} is open after {counted(state['failures'], 'failure')} in a row. "
        f"The last: {state['last_error']}",
        type="connection",
        body={"circuit": circuit["name"]},
        retry_after=max(pause, 0),
        suggestion=f"{when} To close it now: catchflow circuits --reset {circuit['name']}",
    )
