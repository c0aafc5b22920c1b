"""Random flows. A step is a dict that `written` turns into a flow file's step, and that the model runs."""

import random
from contextlib import contextmanager
from itertools import count

from tests.properties.model import CONFLICT, LOST, UNKNOWABLE, UNSENT

_BLOCKS = {"if": ("then", "else"), "parallel": ("one", "two"), "switch": ("one", "two"), "group": ("steps",)}
# A judged step accepts every status, and its checks then tell them apart as Catchflow would have.
_STATUSES = [400, 404, 409, 422, 503]
_CHECKS = [
    {"that": "{{ output.status != 503 }}", "retryable": True},
    {"value": "{{ output.body }}", "schema": {"required": ["said"]}, "retryable": False},
]
# If either changed when a run is walked again, so would the write's key.
_STAMP = ["{{ now() }}", "{{ uuid() }}"]


class Generator:
    """With `resumable`, only what a resume promises to make good: clean-up can't fail, and undoes one write."""

    def __init__(self, seed, resumable=False):
        self._chance, self._resumable = random.Random(seed), resumable
        self._numbers, self._judging = count(), random.Random(f"{seed} judging")
        self._doubting = random.Random(f"{seed} doubting")
        self._may_return = True
        # The ids of the steps that set a variable.
        self._setters = set()

    @contextmanager
    def _returning(self, may_return):
        before, self._may_return = self._may_return, may_return
        yield
        self._may_return = before

    def _maybe(self, share):
        return self._chance.random() < share

    def _id(self, letter="s"):
        return f"{letter}{next(self._numbers)}"

    def flow(self, depth=0, size=1):
        """`size` is how many times loops around it run it."""
        names = []
        with self._returning(True):
            steps = self._block(names, [], depth, size, most=3 if depth else 5)
        last = [self._cleanup("final", names)] if self._maybe(0.4) else []
        return {"name": self._id("flow"), "steps": steps, "finally": last, "names": names}

    def _cleanup(self, letter, names):
        step = {"id": self._id(letter), "kind": "write", "rules": [], "undo": [], "sees": names[-1]}
        return step | {"risk": 0 if self._resumable else 0.15}

    def _block(self, names, below, depth, size, most=2):
        ids = [self._id() for _ in range(self._chance.randint(1 if depth else 3, most))]
        steps = []
        for n, id in enumerate(ids):
            steps.append(step := self._step(id, names, [*ids[n + 1 :], *below], depth, size))
            if step["kind"] == "write" and self._maybe(0.15):
                # The mock calls back whatever it answers, so the wait always ends.
                step["calls_back"] = True
                steps.append(
                    {"id": f"{id}w", "kind": "wait_for", "sees": id, "risk": 0, "rules": [], "undo": []}
                )
                names.append(f"{id}w")
        return steps

    def _step(self, id, names, below, depth, size):
        chance, before, may_nest = self._chance, list(names), depth < 3 - (size > 10)
        kinds = {"write": 9, "read": 5, "set": 2, "log": 2, "wait": 0.5, "fail": 0.7 if depth else 0.1}
        kinds |= {"if": 3, "loop": 4, "parallel": 2, "flow": 2 / size} if may_nest else {}
        kinds |= {"group": 4, "switch": 2, "repeat": 3} if may_nest else {}
        kinds |= {"return": 1} if self._may_return and depth else {}
        setters = [name for name in names if name in self._setters]
        kinds |= {"remember": 2.5, "recall": 5 if setters else 0.3}
        (kind,) = chance.choices(list(kinds), list(kinds.values()))
        step = {"id": id, "kind": kind, "sees": chance.choice(names) if names else None}
        step["risk"] = chance.choice([0, 0, 0.2, 0.7])
        step["judged"] = kind in ("read", "write") and self._judging.random() < 0.4
        if kind == "write" and self._doubting.random() < 0.3:
            step["doubt"] = self._doubting.choice([LOST, UNSENT] * 2 + [UNKNOWABLE] * (not self._resumable))
        if kind == "remember":
            self._setters.add(id)
        elif kind == "recall":
            step["sees"] = chance.choice(setters) if setters else None
        elif kind in _BLOCKS:
            blocks = {name: list(names) for name in _BLOCKS[kind]}
            reach = [] if kind == "parallel" else below
            with self._returning(self._may_return and kind != "parallel"):
                step["blocks"] = {
                    name: self._block(seen, reach, depth + 1, size, most=3 if kind == "group" else 2)
                    for name, seen in blocks.items()
                }
            # Which of a switch's cases hold, if the step that it sees has not failed.
            step["holds"] = [self._maybe(0.5), self._maybe(0.7)]
            names += [name for seen in blocks.values() for name in seen if name not in before]
        elif kind == "loop":
            step["count"] = chance.choice(
                [0, 1, 3, 10, 11, 14] if size == 1 else [0, 2, 11] if size < 4 else [2]
            )
            step["lanes"], step["goes_on"] = chance.choice([1, 1, 3]), self._maybe(0.5)
        elif kind == "repeat":
            step["check"], step["waits"] = chance.choice(["until", "while"]), self._maybe(0.3)
            step["count"] = chance.choice([1, 2, 4, 7] if size == 1 else [1, 2]) - (step["check"] == "while")
            step["max"] = 3 if self._maybe(0.1) else 100
        elif kind == "flow":
            step["flow"] = self.flow(depth + 1, size)
        if "count" in step:
            with self._returning(False):
                step["steps"] = self._block(list(names), [], depth + 1, size * max(step["count"], 1), most=3)
        if kind in ("group", "flow") and self._maybe(0.7):
            step["retry"] = self._retry(step["flow"]["steps"] if kind == "flow" else step["blocks"]["steps"])
        has_rules = self._maybe(0.8 if step["risk"] and kind not in ("set", "log", "wait") else 0.2)
        step["rules"] = [self._rule(before, below, size) for _ in range(chance.randint(1, 2) * has_rules)]
        names.append(id)
        can_undo = kind == "write" or not self._resumable
        step["undo"] = [self._cleanup(f"undo_{id}_", names)] if can_undo and self._maybe(0.3) else []
        if kind == "remember" and self._maybe(0.5):
            step["undo"] = [self._cleanup(f"undo_{id}_", names) | {"kind": "forget"}]
        return step

    def _retry(self, steps):
        """Some of the steps are made to conflict the first time. A resume counts attempts anew, so it needs enough."""
        for step in steps:
            if step["kind"] in ("read", "write") and self._maybe(0.6):
                step["conflicts"] = True
                step["rules"] = [] if self._resumable else step["rules"]
        is_enough = self._resumable or self._maybe(0.5)
        return {"max_attempts": 5 if is_enough else 2, "on": [CONFLICT] if is_enough else [CONFLICT, 422]}

    def _rule(self, names, below, size):
        chance = self._chance
        (outcome,) = chance.choices(["continue", "fallback", "goto", "stop", "abort"], [4, 4, 4, 1, 0.5])
        rule = {"when": chance.choice([[404], [422], [404, 422], [404, 422], None]), "then": outcome}
        if outcome == "goto":
            rule |= {"goto": chance.choice(below)} if below else {"then": "continue"}
        return rule | {"steps": self._block(list(names), [], 3, size, most=1) if self._maybe(0.3) else []}


def written(flow, url, prefix, files, activities="shared"):
    """Add the flow and its subflows to `files`, by name, and return its name."""

    def block(steps, at):
        return [step(each, at) for each in steps]

    def step(given, at):
        id, kind, sees = given["id"], given["kind"], given["sees"]
        seen = f"{{{{ {sees} }}}}" if sees else None
        request = {"url": f"{url}/{prefix}/{id}", "query": {"at": at, "risk": str(given["risk"])}}
        request["query"] |= {"conflicts": "once"} if given.get("conflicts") else {}
        request["query"] |= {"doubt": given["doubt"]} if "doubt" in given else {}
        if given.get("judged"):
            request |= {"accept": _STATUSES, "query": request["query"] | {"judged": "yes"}}
        match kind:
            case "read":
                body = {"http": request}
            case "write":
                asks = {"to": f"{{{{ callback_url('{id}') }}}}"} if given.get("calls_back") else {}
                body = {"http": request | {"method": "POST", "json": {"saw": seen, "stamp": _STAMP} | asks}}
            case "wait_for":
                body = {"wait_for": {"event": sees, "schema": {"type": "string"}}}
            case "set":
                body = {"set": [id, seen]}
            # A variable's value is its name, which is how later steps come by that.
            case "remember":
                body = {"variable": dict.fromkeys(("set", "value"), f"{prefix}/{id} at {at}")}
            case "recall":
                name = f"{{{{ {sees} | default('nothing') }}}}" if sees else "nothing"
                body = {"variable": {"get": name, "default": "not set"}}
            case "forget":
                body = {"variable": {"delete": seen}}
            case "log":
                body = {"log": f"{id} at {at}"}
            case "wait":
                body = {"wait": "1ms"}
            case "fail":
                body = {"fail": {"code": id}}
            case "if":
                holds = f"{{{{ {sees}_error is empty }}}}" if sees else False
                body = {"if": holds} | {name: block(steps, at) for name, steps in given["blocks"].items()}
            case "parallel":
                body = {"parallel": {name: block(steps, at) for name, steps in given["blocks"].items()}}
            case "loop":
                body = {
                    "for_each": list(range(given["count"])),
                    "as": f"{id}_item",
                    "concurrency": given["lanes"],
                    "on_item_error": "continue" if given["goes_on"] else "stop",
                    "steps": block(given["steps"], f"{at}.{{{{ {id}_item }}}}"),
                }
            case "group":
                body = {"steps": block(given["blocks"]["steps"], at)}
            case "switch":
                holds = f"{{{{ {sees}_error is empty }}}}" if sees else True
                cases = zip(given["holds"], given["blocks"].values(), strict=True)
                body = {
                    "switch": [{"when": may and holds, "steps": block(steps, at)} for may, steps in cases]
                }
            case "return":
                body = {"return": {"returned": [id, seen]}}
            case "repeat":
                count = given["count"]
                check = {"until": f"{{{{ index == {count - 1} }}}}", "while": f"{{{{ state < {count} }}}}"}
                repeat = {"state": 0, "next": "{{ state + 1 }}", "max": given["max"]}
                repeat |= {given["check"]: check[given["check"]], "every": "1ms" if given["waits"] else 0}
                # A `repeat` inside this one has a `state` of its own.
                first = {"id": f"{id}_round", "set": "{{ state }}"}
                body = {
                    "repeat": repeat,
                    "steps": [first, *block(given["steps"], f"{at}.{{{{ {id}_round }}}}")],
                }
            case "flow":
                name = written(given["flow"], url, prefix, files, activities)
                body = {"flow": {"name": name, "input": {"at": at}}}
        body |= {"retry": given["retry"] | {"delays": "1ms"}} if "retry" in given else {}
        body |= {"expect": _CHECKS} if given.get("judged") else {}
        if "doubt" in given:
            body |= {"in_doubt": check_of(id, at), "retry": {"max_attempts": 3, "delays": "1ms"}}
        rules = {"on_error": [rule(each, id, at) for each in given["rules"]]} if given["rules"] else {}
        return {"id": id, **body, **rules, "compensate": block(given["undo"], at)}

    def check_of(id, at):
        asking = {"url": f"{url}/{prefix}/{id}c", "query": {"at": at, "about": id}}
        return {
            "after": "1ms",
            "steps": [{"id": f"{id}c", "http": asking}],
            "happened": f"{{{{ {id}c.body.made }}}}",
            "output": f"{{{{ {id}c }}}}",
        }

    def rule(given, id, at):
        outcomes = {"fallback": {"fallback": f"{id} fell back"}, "goto": {"goto": given.get("goto")}}
        when = {"when": {"status": given["when"]}} if given["when"] else {}
        return (
            when | {"steps": block(given["steps"], at)} | outcomes.get(given["then"], {"then": given["then"]})
        )

    name, top = f"{prefix}-{flow['name']}", "{{ input.at }}"
    files[name] = {
        "name": name,
        "activities": activities,
        "defaults": {"timeout": "30s", "retry": {"delays": "1ms"}},
        "steps": block(flow["steps"], top),
        "finally": block(flow["finally"], top),
        "output": {name: [f"{{{{ {name} }}}}", f"{{{{ {name}_error.code }}}}"] for name in flow["names"]},
    }
    return name
