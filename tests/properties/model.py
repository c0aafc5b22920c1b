"""What a flow does, by the documentation: no Temporal, no journal, no segments, and none of Catchflow's code."""

import random
from contextlib import suppress
from dataclasses import dataclass

OUTAGE, CONFLICT = 400, 409
# What becomes of a write that has an `in_doubt` check, once: it is made and its answer is lost, it never arrives,
# or its answer is lost and its check fails.
LOST, UNSENT, UNKNOWABLE = "lost", "unsent", "unknowable"
_CODES = {404: "not_found", CONFLICT: "conflict", 422: "bad_request", OUTAGE: "bad_request"}


def status_of(case, id, at, risk):
    """How the mock answers this step for this item, every time. 503 is for the first time only."""
    chance = random.Random(f"{case} {id} {at}")
    if chance.random() < risk:
        return chance.choice([404, 422])
    return 503 if chance.random() < 0.1 else 200


@dataclass
class Failure(Exception):
    step: str
    code: str
    status: int | None = None
    critical: bool = False
    # That of the check which failed.
    check_status: int | None = None

    @property
    def is_outage(self):
        return OUTAGE in (self.status, self.check_status)


@dataclass
class Jump(Exception):
    target: str


@dataclass
class Return(Jump):
    output: object


class Model:
    def __init__(self, case, flow, outage=None):
        self._case, self._outage = case, outage
        # Each request as (step, item, status, what a write saw), leaving out retries.
        self.requests = []
        # The lines that its `log` steps write, but for those of subflows, which have records of their own.
        self.lines, self._depth = [], 0
        # Whether steps ran side by side, and whether one failed while others may have been anywhere.
        self.is_concurrent = self.is_a_race = False
        self.has_errors = self.handled_the_outage = False
        # The calls that have had their conflict, and a count of what forbids starting over.
        self._conflicted, self._loose_ends = set(), 0
        self.restarts = self.callbacks = 0
        # By call, the doubt that it has had.
        self.doubts = {}
        # The names of the variables that are set.
        self.variables = set()
        self.output = self.failure = None
        try:
            self.output = self._flow(flow, "top")
        except Failure as failure:
            self.failure = failure
        self.status = (
            "failed" if self.failure else "completed_with_errors" if self.has_errors else "completed"
        )

    def _flow(self, flow, at):
        scope, undo = {}, []
        try:
            self._block(flow["steps"], scope, at, undo)
            output = {name: list(scope.get(name, (None, ""))) for name in flow["names"]}
        except Return as ended:
            output = ended.output
        except Failure:
            self._undo(undo, 0)
            with suppress(Failure):
                self._block(flow["finally"], scope, at, [])
            raise
        try:
            self._block(flow["finally"], scope, at, [])
        except Failure:
            self._loose_ends += 1
            raise
        return output

    def _undo(self, undo, first):
        while len(undo) > first:
            steps, seen, where = undo.pop()
            try:
                self._block(steps, seen, where, [])
            except Failure:
                self._loose_ends += 1

    def _attempts(self, step, scope, at, undo):
        retry = step.get("retry", {"max_attempts": 1, "on": []})
        left = retry["max_attempts"]
        while True:
            left -= 1
            seen, first, loose_ends, has_errors = dict(scope), len(undo), self._loose_ends, self.has_errors
            try:
                return self._perform(step, scope, at, undo)
            except Failure as failure:
                # What a failed subflow has passed over is in its own record.
                self.has_errors = has_errors if step["kind"] == "flow" else self.has_errors
                if not left or failure.status not in retry["on"] or failure.critical:
                    raise
                if self._loose_ends == loose_ends:
                    self._undo(undo, first)
                if self._loose_ends > loose_ends:
                    raise
                scope.clear()
                scope.update(seen)
                self.restarts += 1

    def _subflow(self, flow, at):
        self._depth += 1
        try:
            return self._flow(flow, at)
        finally:
            self._depth -= 1

    def _block(self, steps, scope, at, undo):
        output = jump = None
        for step in steps:
            if not jump or jump.target == step["id"]:
                try:
                    output, jump = self._step(step, scope, at, undo), None
                except Jump as next_jump:
                    jump = next_jump
        if jump:
            raise jump
        return output

    def _step(self, step, scope, at, undo):
        jump = output = None
        try:
            output = self._attempts(step, scope, at, undo)
        except Failure as failure:
            return self._recover(step, failure, scope, at, undo)
        except Jump as leaving:
            jump = leaving
        scope[step["id"]] = output, "items_failed" if step["kind"] == "loop" and output["failed"] else ""
        undo.append((step["undo"], dict(scope), at))
        if jump:
            raise jump
        return output

    def _recover(self, step, failure, scope, at, undo):
        scope[step["id"]] = None, failure.code
        rule = next(
            (rule for rule in step["rules"] if failure.status in (rule["when"] or [failure.status])), None
        )
        if failure.critical or not rule:
            raise failure
        self.handled_the_outage |= failure.is_outage
        try:
            self._block(rule["steps"], dict(scope), at, undo)
        except Return:
            self.has_errors = True
            raise
        if rule["then"] in ("stop", "abort"):
            failure.critical = rule["then"] == "abort"
            raise failure
        self.has_errors = True
        output = f"{step['id']} fell back" if rule["then"] == "fallback" else None
        scope[step["id"]] = output, failure.code
        if rule["then"] == "goto":
            raise Jump(rule["goto"])
        return output

    def _perform(self, step, scope, at, undo):
        id, kind = step["id"], step["kind"]
        seen, code = scope.get(step["sees"], (None, ""))
        match kind:
            case "read" | "write":
                self._doubt(step, at, UNSENT)
                status = OUTAGE if (id, at) == self._outage else status_of(self._case, id, at, step["risk"])
                status = 200 if status == 503 else status
                if step.get("conflicts") and status != OUTAGE and (id, at) not in self._conflicted:
                    self._conflicted.add((id, at))
                    status = CONFLICT
                self.requests.append((id, at, status, [seen] if kind == "write" else None))
                if status != 200:
                    raise Failure(id, "unexpected_answer" if step.get("judged") else _CODES[status], status)
                self._doubt(step, at, LOST, UNKNOWABLE)
                return f"{id} at {at}"
            case "set":
                return [id, seen]
            case "remember":
                self.variables.add(name := f"{id} at {at}")
                return name
            case "recall":
                return seen if seen in self.variables else "not set"
            case "forget":
                return self.variables.discard(seen)
            case "log":
                self.lines += [] if self._depth else [f"{id} at {at}"]
                return None
            case "wait":
                return None
            case "wait_for":
                self.callbacks += 1
                return f"{step['sees']} at {at} called back"
            case "fail":
                raise Failure(id, id)
            case "if":
                return self._block(
                    step["blocks"]["then" if step["sees"] and not code else "else"], scope, at, undo
                )
            case "switch":
                cases = zip(step["holds"], step["blocks"].values(), strict=True)
                return self._block(
                    next((steps for may, steps in cases if may and not code), []), scope, at, undo
                )
            case "group":
                return self._block(step["blocks"]["steps"], scope, at, undo)
            case "return":
                raise Return("no step", {"returned": [id, seen]})
            case "repeat":
                return self._repeat(step, scope, at, undo)
            case "flow":
                return self._subflow(step["flow"], at)
            case "loop":
                return self._loop(step, scope, at, undo)
        self.is_concurrent = True
        try:
            return {name: self._block(steps, scope, at, undo) for name, steps in step["blocks"].items()}
        except Failure:
            self.is_a_race = True
            raise

    def _doubt(self, step, at, *doubts):
        id = step["id"]
        if step.get("doubt") in doubts and (id, at) not in self.doubts:
            self.doubts[id, at] = step["doubt"]
            status = OUTAGE if (f"{id}c", at) == self._outage else 404 if step["doubt"] == UNKNOWABLE else 200
            self.requests.append((f"{id}c", at, status, None))
            if status != 200:
                self._loose_ends += 1
                raise Failure(id, "connection_failed", check_status=status)

    def _repeat(self, step, scope, at, undo):
        count = step["count"]
        rounds = range(min(count, step["max"]))
        results = [self._block(step["steps"], dict(scope), f"{at}.{index}", undo) for index in rounds]
        if count > step["max"]:
            raise Failure(step["id"], "repeat_limit")
        return {"results": results, "last": results[-1] if results else None, "state": count, "rounds": count}

    def _loop(self, step, scope, at, undo):
        results, failures = [], []
        self.is_concurrent |= (side_by_side := min(step["lanes"], step["count"]) > 1)
        for index in range(step["count"]):
            try:
                results.append(self._block(step["steps"], dict(scope), f"{at}.{index}", undo))
            except Failure as failure:
                if failure.critical or not step["goes_on"]:
                    self.is_a_race |= side_by_side
                    raise
                self.has_errors = True
                self.handled_the_outage |= failure.is_outage
                results.append(None)
                failures.append([index, failure.step, failure.code])
        return {"results": results, "failures": failures, "failed": len(failures)}
