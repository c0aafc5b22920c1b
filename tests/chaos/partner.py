"""The mock: it keeps a ledger of all that reaches it, misbehaves by the seed, and echoes the secrets."""

import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.support.service import Reply, Service

_DROPS, _STALLS, _STALL_SECONDS = 0.015, 0.01, 6
# Besides those, the shares of checked writes that it drops before carrying them out, and afterwards.
_UNMADE, _UNANSWERED = 0.1, 0.1


@dataclass(frozen=True, slots=True)
class Arrival:
    """One request or message. Its receipt is its place in the mock's ledger; a message has none."""

    path: str
    key: str | None
    # The receipt that it quotes.
    after: int | None
    receipt: int | None = None
    # The callback URL that it hands out, and the event that it quotes.
    callback: str | None = None
    event: str | None = None
    at: float | None = None

    @property
    def treatment(self):
        return self.path.split("/")[1]

    @property
    def run(self):
        return self.path.split("/")[2]

    @property
    def step(self):
        """Its id, and in a loop a slash and the item's index."""
        return self.path.split("/", 3)[3]


class Partner:
    def __init__(self, seed):
        self.ledger, self.mischief = [], Counter()
        # Each delivered alert's id and body.
        self.alerts = []
        # The receipts that it sent back.
        self.answered = set()
        # Those of the requests that it answered with a 422, or with a no inside a 200.
        self.refused = set()
        # By run: the step that gets no good answer, and whether it has come.
        self.held, self.reached = {}, set()
        # By path, the receipts of the checked writes that it has carried out. It ignores their keys.
        self.made = defaultdict(list)
        self.refuses = self.misbehaves = True
        self._seed, self._seen, self._first_keys = seed, Counter(), {}
        # By run: the compensations that have come.
        self._undone = defaultdict(set)
        self.service = Service()
        self.service.on("/alerts", self._alert)
        self.service.on("/*", self._answer)

    def _trouble(self, name):
        self._seen[name] += 1
        draw = random.Random(f"{self._seed} {name} {self._seen[name]}").random()
        if draw >= _DROPS + _STALLS or not self.misbehaves:
            return None
        self.mischief["dropped connections" if draw < _DROPS else "stalls"] += 1
        return Reply(drop=True) if draw < _DROPS else Reply(delay=_STALL_SECONDS, drop=True)

    def _answers_checked(self, arrival):
        draw = random.Random(f"{self._seed} {arrival.path} {self._seen[arrival.path]} checked").random()
        if draw >= _UNMADE:
            self.made[arrival.path].append(arrival.receipt)
        if draw < _UNMADE + _UNANSWERED:
            self._seen[arrival.path] += 1
            self.mischief[
                f"checked writes dropped {'before' if draw < _UNMADE else 'after'} they were made"
            ] += 1
        return draw >= _UNMADE + _UNANSWERED

    def _alert(self, request):
        if trouble := self._trouble(request.json["flow_run"]["id"]):
            return trouble
        self.alerts.append((request.key, request.json))
        return 200

    def _answer(self, request):
        said = request.json if request.body else {}
        arrival = Arrival(
            request.path,
            request.key,
            said.get("after"),
            len(self.ledger),
            said.get("callback"),
            said.get("event"),
            time.time(),
        )
        self.ledger.append(arrival)
        # The service's own list would keep every body and header.
        self.service.requests.clear()
        treatment = arrival.treatment
        body = {"receipt": arrival.receipt, "echo": [request.headers["Authorization"], request.raw_path]}
        if arrival.step == "turn":
            body["undone"] = len(self._undone[arrival.run])
        elif arrival.step.startswith("undo/"):
            self._undone[arrival.run].add(arrival.step)
        elif arrival.step.startswith("found/"):
            path = f"/checked/{arrival.run}/{arrival.step.removeprefix('found/')}"
            body["made"] = next(iter(self.made.get(path, ())), None)
        if treatment == "checked" and not self._answers_checked(arrival):
            return Reply(drop=True)
        if self.held.get(arrival.run) == arrival.step:
            self.reached.add(arrival.run)
            return Reply(delay=_STALL_SECONDS, drop=True)
        if treatment == "drop":
            return Reply(drop=True)
        if (treatment == "refuse" and self.refuses) or (treatment == "picky" and request.path.endswith("3")):
            self.refused.add(arrival.receipt)
            return Reply(422, body)
        if treatment == "judged":
            # Like a service that honours keys, it repeats its no for as long as the key is the same.
            body["ok"] = self._first_keys.setdefault(arrival.path, arrival.key) != arrival.key
            self.refused.update([] if body["ok"] else [arrival.receipt])
        if trouble := self._trouble(request.path):
            return trouble
        self.answered.add(arrival.receipt)
        # A large answer goes to the object store. The delay keeps requests in flight when a fault strikes.
        padding = {"padding": "x" * 80_000} if treatment == "large" else {}
        return Reply(json=body | padding, delay=0.05)
