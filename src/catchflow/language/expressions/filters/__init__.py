"""The filters that Jinja doesn't have. Each imports its library when it is first used."""

from collections.abc import Callable
from typing import Any

from catchflow.language.expressions.filters import amounts, lists, patterns, texts, times, typed_times

FILTERS: dict[str, Callable[..., Any]] = {
    "combine": lists.combine,
    "epoch": times.epoch,
    "fixed": amounts.fixed,
    "flatten": lists.flatten,
    "fromxml": texts.fromxml,
    "hmac_sha256": texts.hmac_sha256,
    "in_zone": times.in_zone,
    "index_by": lists.index_by,
    "number": amounts.number,
    "regex_findall": patterns.regex_findall,
    "regex_replace": patterns.regex_replace,
    "regex_search": patterns.regex_search,
    "shift": times.shift,
    "split": texts.split,
    "start_of": times.start_of,
    "strftime": times.strftime,
    "to_time": typed_times.to_time,
    "zip": lists.zipped,
}
