"""Matches the steps of a flow test to their mocks, which may name a step in several ways."""

import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")
ITEM = re.compile(r"\[\d+\]")


def names_of(path: str) -> list[str]:
    """The names of the step at a path such as `loop[2]/send`, the most specific first."""
    step = path.rpartition("/")[2]
    items = ITEM.findall(path)
    return [path, *([step + items[-1]] if items else []), ITEM.sub("", path), step]


def mock_of(path: str, mocks: Mapping[str, T]) -> T | None:
    """The mock that names this step most specifically."""
    return next((mocks[name] for name in names_of(path) if name in mocks), None)
