"""The jobs that every contender is given."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Work:
    name: str
    methods: list[str]
    runs: int = 1
    at_once: int = 1
    items: int = 0
    # Each names the next, so they are fetched one after another.
    pages: int = 0
    # Whether the service takes 100 ms to answer.
    is_slow: bool = False

    @property
    def kind(self) -> str:
        return "pages" if self.pages else "loop" if self.items else "chain"

    @property
    def calls(self) -> int:
        return self.runs * len(self.methods) * (self.items or self.pages or 1)

    def given(self, url: str) -> dict[str, Any]:
        url += "/slow" * self.is_slow
        return {"url": url, "methods": self.methods, "items": list(range(self.items)), "pages": self.pages}

    def slowed(self) -> "Work":
        """The same with a slow service, at a size that takes some seconds."""
        runs = self.runs if self.at_once > 1 else min(self.runs, 2)
        return replace(self, is_slow=True, runs=runs, items=self.items // 4, pages=self.pages // 200)

    def warm_up(self) -> "Work":
        runs = min(self.runs, self.at_once)
        return replace(self, is_slow=False, runs=runs, items=self.items // 10, pages=min(self.pages, 20))

    def flow(self) -> dict[str, Any]:
        if self.pages:
            return paging(self.name)
        if self.items:
            return loop(self.name, self.methods)
        steps = [call(number, method, str(number)) for number, method in enumerate(self.methods)]
        return {"name": self.name, "steps": steps, "output": _body_of_last(steps)}


def call(number: int, method: str, path: str, **options: Any) -> dict[str, Any]:
    request = {"method": method, "url": "{{ input.url }}/" + path}
    return {
        "id": f"call{number}",
        "http": request | ({"json": {"n": 1}} if method == "POST" else {}),
        **options,
    }


def loop(
    name: str, methods: list[str], query: str = "", step: dict[str, Any] | None = None, **options: Any
) -> dict[str, Any]:
    """`step` holds options for each step inside, and `options` are the loop's."""
    steps = [call(n, method, "{{ item }}" + query, **step or {}) for n, method in enumerate(methods)]
    each = {
        "for_each": "{{ input.items }}",
        "concurrency": 20,
        "steps": steps,
        "output": _body_of_last(steps),
    }
    return {"name": name, "steps": [{"id": "all", **each, **options}], "output": "{{ all.results }}"}


def paging(name: str) -> dict[str, Any]:
    repeat = {
        "state": 0,
        "next": "{{ call0.body.next }}",
        "until": "{{ call0.body.next is none }}",
        "max": "{{ input.pages }}",
    }
    steps = [call(0, "GET", "{{ state }}?pages={{ input.pages }}")]
    pages = {"id": "all", "repeat": repeat, "steps": steps, "output": "{{ call0.body.rows }}"}
    return {"name": name, "steps": [pages], "output": "{{ all.results }}"}


def _body_of_last(steps: list[dict[str, Any]]) -> str:
    return "{{ " + steps[-1]["id"] + ".body }}"


WORKS = [
    Work("ten-gets", ["GET"] * 10, runs=96, at_once=32),
    Work("ten-gets-alone", ["GET"] * 10, runs=15),
    Work("eight-gets-two-posts", (["GET"] * 4 + ["POST"]) * 2, runs=96, at_once=32),
    Work("ten-posts", ["POST"] * 10, runs=96, at_once=32),
    Work("ten-posts-alone", ["POST"] * 10, runs=15),
    Work("loop-of-gets", ["GET"], items=2000),
    Work("loop-of-posts", ["POST"], items=2000),
    Work("loop-of-three-steps", ["GET", "GET", "POST"], items=600),
    Work("paging", ["GET"], pages=5000),
]
