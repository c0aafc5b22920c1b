"""Runs a plan's steps and their error rules. It touches Temporal only through its host."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from catchflow.language import credentials, dry
from catchflow.language.calls import StepCall, masked
from catchflow.language.durations import timestamp
from catchflow.language.errors import Error, StepError, is_fatal, too_large, trimmed
from catchflow.language.expressions import pruned, render
from catchflow.language.journal import Item, Job, is_final
from catchflow.language.plan import FlowPlan, Node, RulePlan, walk
from catchflow.language.schemas import mismatches, refusal
from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import MAX_DEPTH, Json, Object, check_depth, size, text
from catchflow.workflows import learning
from catchflow.workflows.frame import Frame, Host
from catchflow.workflows.ledger import Ledger
from catchflow.workflows.shown import shown

_LOG_LINE_BYTES = 2000
_SEEN_ITEMS, _SEEN_BYTES = 200, 8000
_STOP = RulePlan(then="stop")


class _Goto(Exception):
    def __init__(self, target: str) -> None:
        self.target = target


class Interpreter:
    def __init__(self, flow: FlowPlan, host: Host) -> None:
        self.flow, self._host = flow, host

    async def block(self, nodes: list[Node], frame: Frame) -> Json:
        """Run steps in order, and return the last one's output."""
        output, jump = None, None
        for node in nodes:
            if jump and node.id != jump.target:
                now = self._host.now()
                frame.ledger.begin(node, frame.prefix + node.id, now).update(status="skipped", ended=now)
                continue
            try:
                output, jump = await self._step(node, frame), None
            except _Goto as goto:
                jump = goto
        if jump:
            raise jump
        return output

    async def _step(self, node: Node, frame: Frame) -> Json:
        if not frame.ledger.ahead:
            frame.stop.check()
        row = frame.ledger.begin(node, frame.prefix + node.id, self._host.now())
        frame.ledger.ran += not node.blocks
        learning.learn(frame)
        try:
            output = await self._perform(node, frame, row)
        except StepError as failure:
            error = self.located(failure.error, frame, row)
            learning.learn_from(node, frame, error["body"], is_output=False)
            self._end(row, frame, "failed", error=error)
            return await self._recover(node, error, frame, row)
        except Stopped:
            self._end(row, frame, "cancelled")
            raise
        except _Goto:
            self._finish(node, frame, row, None)
            raise
        self._finish(node, frame, row, output)
        return output

    def _finish(self, node: Node, frame: Frame, row: Object, output: Json) -> None:
        # A loop with some failed items has set an error already, and keeps its output.
        error = row.get("error")
        learning.learn_from(node, frame, output)
        self._end(row, frame, "failed" if error else "completed", output=output)
        frame.scope[node.id], frame.scope[f"{node.id}_error"] = output, error
        if node.compensate:
            uses = (path for step in node.compensate for path in step.uses)
            frame.entry(node).setdefault("undo", {})["scope"] = learning.with_credentials(
                pruned(frame.scope, uses), frame
            )

    def _end(self, row: Object, frame: Frame, status: str, **facts: Json) -> None:
        row.update(facts, status=status, ended=self._host.now())
        if (key := row["node"].key) in frame.journal:
            # To the end, since compensation follows the journal's order backwards.
            row["entry"] = frame.journal[key] = frame.journal.pop(key)

    async def _perform(self, node: Node, frame: Frame, row: Object) -> Json:
        entry = frame.journal.get(node.key, {})
        if entry.pop("handled", False):
            frame.scope.update(entry.get("scope", {}))
            raise StepError.of(entry["error"])
        if node.effect:
            return await self._act(node, frame, row)
        match node.kind:
            case "set":
                return self.sized(render(node.body, frame.scope), f"The value of {node.id}")
            case "if":
                row["input"] = holds = bool(render(node.body, frame.scope))
                return await self.block(node.blocks["then" if holds else "else"], frame)
            case "log":
                self._log(text(render(node.body, frame.scope)), frame, row)
                return None
            case dry.SHOWN:
                row["input"], line = shown(node, frame.scope)
                self._log(line, frame, row)
                return None
            case "validate":
                row["input"] = value = render(node.body["value"], frame.scope)
                if findings := mismatches(self.sized(value, "The value"), node.body["schema"], "value"):
                    raise refusal("The value does not fit the schema", findings)
                return value
            case "fail":
                fields = render(node.body, frame.scope)
                raise StepError(
                    text(fields.get("code")) or "failed",
                    text(fields.get("message")) or "The flow raised an error.",
                    suggestion=text(fields.get("suggestion")) or None,
                    critical=bool(fields.get("critical")),
                )
        return await self._host.control(node, learning.handed_to(node, frame), row)

    def _log(self, message: str, frame: Frame, row: Object) -> None:
        at = timestamp(self._host.now())
        message = credentials.preview(message, frame.ledger.credentials, _LOG_LINE_BYTES)
        frame.ledger.write({"at": at, "path": row["path"], "message": message})

    def sized(self, value: Json, what: str) -> Json:
        """The value, if it is within the limits of size and nesting."""
        try:
            length = size(value)
            if length > 2 * MAX_DEPTH:
                check_depth(value)
        except ValueError:
            message = f"{what} is nested more than {MAX_DEPTH} levels deep."
            raise StepError("too_large", message, type="resource") from None
        if length > self._host.max_bytes:
            raise too_large(what, self._host.max_bytes)
        return value

    async def _act(self, node: Node, frame: Frame, row: Object) -> Json:
        row["entry"] = entry = frame.entry(node)
        if node.key in frame.ledger.ahead or not is_final(entry):
            call = StepCall.of(
                node, frame.scope, self._host.run_id, self.flow.name, row["path"], frame.salt_of(node)
            )
            self.sized([call.fields, call.scope], f"The request of {node.id}")
            row["input"] = call.fields
            if node.effect != "read":
                entry["write"] = True
            await self._host.act(call, entry, frame)
        if not entry.get("reused"):
            frame.ledger.count_attempts(entry["attempts"])
        if "output" in entry:
            return entry["output"]
        raise StepError.of(entry["error"])

    def located(self, error: Error, frame: Frame, row: Object | None) -> Error:
        """Complete an error with where it happened and the author's wording, unless that is done."""
        if error["flow"]:
            return error
        error = error | {
            "flow": self.flow.name,
            "timestamp": error["timestamp"] or timestamp(self._host.now()),
        }
        if row:
            node = row["node"]
            error |= {"step": node.id, "name": node.name or node.id, "path": row["path"]}
            error["input"] = masked(node.kind, row.get("input"))
            frame.ledger.counts[f"failed {node.id} {error['code']}"] += 1
        return self.worded(learning.without_echoes(trimmed(error), frame), frame)

    def worded(self, error: Error, frame: Frame) -> Error:
        if (wording := self.flow.messages.get(error["code"])) and not error["detail"]:
            # Wording that can't be evaluated must not replace the error that it was for.
            with suppress(StepError):
                message = text(render(wording, frame.scope | {"error": error}))
                return learning.without_echoes(
                    trimmed(error | {"message": message, "detail": error["message"]}), frame
                )
        return error

    async def _recover(self, node: Node, error: Error, frame: Frame, row: Object) -> Json:
        """Apply the first rule that matches the error of a step that has failed for good."""
        frame.scope[node.id], frame.scope[f"{node.id}_error"] = None, error
        if is_fatal(error):
            raise StepError.of(error)
        frame.stop.check()
        inner = replace(frame, scope=frame.scope | {"error": error})
        cached = frame.journal.get(node.key, {}).get("cached")
        try:
            rule = next((rule for rule in node.rules if _matches(rule, error, inner.scope, cached)), _STOP)
            await self.block(rule.steps, inner)
            fallback = cached["output"] if cached and rule.cached else render(rule.fallback, inner.scope)
            output = self.sized(fallback, "The fallback")
        except StepError as failure:
            if not failure.error["flow"]:
                failure.error["message"] += f" It was in a rule for this error: {error['message']}"
            raise StepError.of(self.located(failure.error, frame, row)) from None
        if rule.then == "abort":
            row["error"] = error = error | {"category": "critical", "retryable": False}
        if rule.then != "continue":
            raise StepError.of(error)
        # Only what the rule's steps made: the rest of its scope is a copy, which a sibling branch has outdated.
        frame.scope.update(_values_of(walk(rule.steps), inner.scope))
        frame.scope[node.id] = output
        learning.learn_from(node, frame, output)
        self._pass_over(node, error, frame, row, output)
        if rule.goto:
            raise _Goto(rule.goto)
        return output

    def _pass_over(self, node: Node, error: Error, frame: Frame, row: Object, output: Json) -> None:
        row["entry"] = entry = frame.entry(node)
        row.update(continued=True, output=output)
        entry.update(error=error, handled=True, scope=_values_of(node.inner(), frame.scope))
        if entry.get("reused"):
            frame.ledger.has_errors = True
        else:
            frame.ledger.count_handled(error)

    async def item(self, job: Job, index: str, value: Json, item: Item, stop: Stop) -> None:
        """Run one item of a loop, and write how it ended into `item`. Raises Stopped."""
        node = self.flow.by_key[job.key]
        scope = job.scope | {node.body["as"]: value, "index": int(index)}
        journal = item.setdefault("steps", {})
        frame = Frame(scope, journal, Ledger(), stop, f"{job.salt}[{index}]", f"{job.path}[{index}]/")
        learning.learn(frame, credentials.found_in(value))
        try:
            if job.undo:
                await self.undo(frame)
                stop.check()
                output = None
            else:
                output = await self.block(node.blocks["steps"], frame)
                if "output" in node.body:
                    output = self.sized(render(node.body["output"], scope), "The item's output")
            item.update(status="completed", output=output)
        except StepError as failure:
            row = {"node": node, "path": frame.prefix[:-1], "input": value}
            item.update(status="failed", error=self.located(failure.error, frame, row))
        learning.note_in_item(item, frame, job)
        # For `catchflow step --from`: what the item's steps read of each other, if that is little.
        seen = node.inner_uses and pruned(scope, node.inner_uses)
        if seen and size(seen) <= (_SEEN_BYTES if int(index) < _SEEN_ITEMS else _SEEN_BYTES // 50):
            item["seen"] = seen
        if tally := frame.ledger.tally():
            item["tally"] = tally
        if item["status"] == "completed" and not frame.ledger.has_errors and not node.compensates:
            del item["steps"]

    async def undo(self, frame: Frame) -> None:
        """Compensate the journal's finished steps, last first. One that fails doesn't stop the others."""
        for key, entry in reversed(list(frame.journal.items())):
            node, undo = self.flow.by_key.get(key), entry.get("undo")
            if not node or not node.compensates:
                continue
            if undo and not undo.get("done"):
                inner = replace(
                    frame,
                    scope=undo["scope"] | {"error": frame.scope.get("error")},
                    journal=undo.setdefault("steps", {}),
                    salt=f"{frame.salt_of(node)}/undo",
                    prefix=f"{frame.prefix}{node.id}/compensate/",
                )
                try:
                    await self.block(node.compensate, inner)
                    undo["done"] = True
                except StepError as failure:
                    frame.ledger.absorb({"cleanup_errors": [failure.error]})
            if "items" in entry:
                await self._host.undo_items(node, frame)


def _values_of(steps: Iterable[Node], scope: Object) -> Object:
    names = (name for step in steps for name in (step.id, f"{step.id}_error"))
    return {name: scope[name] for name in names if name in scope}


def _matches(rule: RulePlan, error: Error, scope: Object, cached: Object | None) -> bool:
    if rule.cached and not (cached and cached["age"] <= rule.cached):
        return False
    if isinstance(rule.when, str):
        return bool(render(rule.when, scope))
    return all(not wanted or error[field] in wanted for field, wanted in (rule.when or {}).items())
