"""The filters for times, text, amounts and collections, and the functions `now` and `uuid`."""

import subprocess
import sys
from uuid import UUID

import pytest

from catchflow.language.errors import StepError
from catchflow.language.expressions import parse, pruned, render, uses_of
from catchflow.language.expressions.functions import Occasion, in_force
from catchflow.language.values import Json, to_json

# Jinja reads '\d' through a codec that warns of it.
pytestmark = pytest.mark.filterwarnings("ignore:.*invalid escape sequence")

BERLIN = "in_zone('Europe/Berlin')"


def value(expression: str, **scope: Json) -> Json:
    return render(f"{{{{ {expression} }}}}", scope)


def refusal(expression: str, **scope: Json) -> str:
    with pytest.raises(StepError) as raised:
        value(expression, **scope)
    return f"{raised.value.error['code']}: {raised.value.error['message'].rpartition('`: ')[2]}"


@pytest.mark.parametrize(
    ("typed", "arguments", "time"),
    [
        ("2026-03-01T09:30:00+01:00", "", "2026-03-01T09:30:00+01:00"),
        ("2026-03-01 09:30", "", "2026-03-01T09:30:00Z"),
        ("2026-03-01T09:30:00.123456789Z", "", "2026-03-01T09:30:00.123456Z"),
        ("2026-03-01", "zone='Europe/Berlin'", "2026-03-01T00:00:00+01:00"),
        ("2026-07-01T10:00:00Z", "zone='Europe/Berlin'", "2026-07-01T12:00:00+02:00"),
        (" 03.04.2026 ", "'%d.%m.%Y', 'Europe/Berlin'", "2026-04-03T00:00:00+02:00"),
        ("3/4/26 5:06 PM", "'%m/%d/%y %I:%M %p'", "2026-03-04T17:06:00Z"),
        ("1.7.2026 10:00 GMT", "'%d.%m.%Y %H:%M %Z', 'Europe/Berlin'", "2026-07-01T12:00:00+02:00"),
        ("31/12/2026", "", "2026-12-31T00:00:00Z"),
        ("12/31/2026 12:05 am", "", "2026-12-31T00:05:00Z"),
        ("4.4.2026", "", "2026-04-04T00:00:00Z"),
        ("2026/3/4", "", "2026-03-04T00:00:00Z"),
        ("March 3rd, 2026 at 5pm", "", "2026-03-03T17:00:00Z"),
        ("03-Sept-2026", "", "2026-09-03T00:00:00Z"),
        ("3 June 2026", "", "2026-06-03T00:00:00Z"),
        ("Tue, 03 Mar 2026 10:00:00 GMT", "", "2026-03-03T10:00:00Z"),
        ("Tue, 3 Mar 2026 10:00:00 -0500 (EST)", "", "2026-03-03T10:00:00-05:00"),
        (1700000000, "", "2023-11-14T22:13:20Z"),
        ("1700000000.25", "", "2023-11-14T22:13:20.250Z"),
        (1700000000123, "'epoch_ms'", "2023-11-14T22:13:20.123Z"),
        (20260301, "'%Y%m%d'", "2026-03-01T00:00:00Z"),
        ("2026-03-08", "zone='America/Havana'", "2026-03-08T01:00:00-04:00"),
    ],
)
def test_a_typed_time_is_read(typed: Json, arguments: str, time: str) -> None:
    assert value(f"x | to_time({arguments})", x=typed) == time


@pytest.mark.parametrize(
    ("typed", "arguments", "reason"),
    [
        ("03/04/2026", "", "could be 2026-03-04 or 2026-04-03; give its format, such as to_time('%d/%m/%Y')"),
        ("03.04.26", "", "without its format"),
        ("3 March", "", "without its format"),
        ("2026-02-30", "", "without its format"),
        ("3 March 2026 10:00 CST", "", "without its format"),
        ("", "", "without its format"),
        (None, "", "wanted a time, found null"),
        (1700000000123, "", "ambiguous"),
        (20260301, "", "ambiguous"),
        (1700000000123, "'epoch'", "use 'epoch_ms'"),
        ("3.4.", "'%d.%m.'", "a format with a year"),
        ("3.4.2026", "'DD.MM.YYYY'", "such as '%d.%m.%Y'"),
        ("2026 5:00", "'%Y %I:%M'", "%I needs %p"),
        ("2026 5:00 PM", "'%Y %H:%M %p'", "%p needs %I"),
        ("2026-03-29 02:30", "zone='Europe/Berlin'", "does not exist in Europe/Berlin"),
        (
            "2026-10-25 02:30",
            "zone='Europe/Berlin'",
            "comes twice in Europe/Berlin; give its offset, +0200 or +0100",
        ),
        ("2026-10-25", "zone='Europe/Berln'", "did you mean 'Europe/Berlin'"),
        ("2026-10-25", "zone='EST'", "wanted a time zone"),
        ("2026-10-25", "zone='../no/zone'", "wanted a time zone"),
    ],
)
def test_a_time_is_never_guessed(typed: Json, arguments: str, reason: str) -> None:
    assert reason in refusal(f"x | to_time({arguments})", x=typed)


@pytest.mark.parametrize(
    ("time", "filters", "result"),
    [
        ("2026-03-30T01:00:00Z", f"{BERLIN} | shift('-1d') | start_of('day')", "2026-03-29T00:00:00+01:00"),
        ("2026-03-28T11:00:00Z", f"{BERLIN} | shift('1d')", "2026-03-29T12:00:00+02:00"),
        ("2026-03-28T11:00:00Z", f"{BERLIN} | shift('24h')", "2026-03-29T13:00:00+02:00"),
        ("2026-03-28T12:00:00+01:00", "shift('+1d', 'Europe/Berlin')", "2026-03-29T12:00:00+02:00"),
        ("2026-03-28T01:30:00Z", f"{BERLIN} | shift('1d')", "2026-03-29T03:30:00+02:00"),
        ("2026-10-24T00:30:00Z", f"{BERLIN} | shift('1d')", "2026-10-25T02:30:00+02:00"),
        ("2026-10-25T00:30:00Z", f"{BERLIN} | shift('1h')", "2026-10-25T02:30:00+01:00"),
        ("2026-10-25T01:30:00Z", f"{BERLIN} | start_of('hour')", "2026-10-25T02:00:00+01:00"),
        ("2026-10-25T01:30:00Z", f"{BERLIN} | epoch", 1792891800),
        ("2026-03-08T20:00:00Z", "start_of('day', 'America/Havana')", "2026-03-08T01:00:00-04:00"),
        ("2026-01-31T08:00:00Z", "shift('1mo')", "2026-02-28T08:00:00Z"),
        ("2024-02-29", "shift('-1y')", "2023-02-28"),
        ("2026-03-15", "start_of('month') | shift('-1d')", "2026-02-28"),
        ("2026-03-01T00:00:00Z", "shift('-1w1h30m')", "2026-02-21T22:30:00Z"),
        ("2026-03-01T00:00:00Z", "shift(-0.5)", "2026-02-28T23:59:59.500Z"),
        ("2026-03-01T10:00:00Z", "start_of('week')", "2026-02-23T00:00:00Z"),
        ("2026-06-30T10:00:00Z", "start_of('quarter')", "2026-04-01T00:00:00Z"),
        ("2026-06-30T10:00:00Z", "in_zone('+05:30')", "2026-06-30T15:30:00+05:30"),
        (
            "2026-06-30T23:05:00Z",
            f"{BERLIN} | strftime('%-d.%m.%Y %H:%M %Z %:z %%')",
            "1.07.2026 01:05 CEST +02:00 %",
        ),
        ("2026-06-30T23:05:00.999+02:00", "strftime('%s')", "1782853500"),
        ("1970-01-01T00:00:01.5Z", "epoch('ms')", 1500),
    ],
)
def test_times_follow_the_calendar_and_the_clocks(time: str, filters: str, result: Json) -> None:
    found = value(f"x | {filters}", x=time)
    assert found == result and type(found) is type(result)
    assert value(f"[x | {filters}]", x=time) == [result]


@pytest.mark.parametrize(
    ("typed", "decimal", "number"),
    [
        ("1.234,50", ",", "1234.50"),
        ("1.234,50", None, "1234.50"),
        ("1.234", ",", "1234"),
        ("1,234", ",", "1.234"),
        ("$1,234,567", None, "1234567"),
        ("12,5", None, "12.5"),
        ("0.125", None, "0.125"),
        (".5", None, "0.5"),
        ("1\u202f234,50\u00a0€", None, "1234.50"),
        ("CHF 1\u2019234.05", None, "1234.05"),
        ("Rs. 12,34,567.00", None, "1234567.00"),
        ("(US$ 12.00)", None, "-12.00"),
        ("12,30-", None, "-12.30"),
        ("\u2212£7", None, "-7"),
        ("12,- €", None, "12"),
        ("\uff11\uff12\uff0e\uff15\uff10円", None, "12.50"),
        ("-0,00", None, "0.00"),
        ("98.765.432.109.876.543,21", None, "98765432109876543.21"),
        (1.234, ",", "1.234"),
    ],
)
def test_a_typed_amount_keeps_its_digits(typed: Json, decimal: str | None, number: str) -> None:
    assert to_json(value("x | number(decimal=mark)", x=typed, mark=decimal)).decode() == number


@pytest.mark.parametrize(
    "typed",
    ["", "n/a", "5k", "1.2 MIO", "12 T€", "10%", "1,2,3", "1-2", "--1", "1e3", "12 34", "7 CR", None, True],
)
def test_what_is_no_amount_is_refused(typed: Json) -> None:
    assert "wanted an amount" in refusal("x | number", x=typed)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("1.005 | fixed(2)", "1.01"),
        ("(-0.001) | fixed(2)", "0.00"),
        ("3 | fixed", "3.00"),
        ("(2 / 3) | fixed(20)", "0.66666666666666666667"),
        ("98765432109876543.215 | fixed(2, ',', '.')", "98.765.432.109.876.543,22"),
        (r"'Order 17, 18' | regex_search('\d+')", "17"),
        (r"'Order 17' | regex_search('(?i)order (\d+)')", "17"),
        (r"'a=1' | regex_search('(\w)=(\d)(x)?')", ["a", "1", None]),
        (r"'a=1' | regex_search('(?P<key>\w)=(?P<n>\d)')", {"key": "a", "n": "1"}),
        ("'abc' | regex_search('x')", None),
        (r"'cat concat Müller' | regex_findall('\bcat|M\pL+')", ["cat", "Müller"]),
        (r"'Ada Byron' | regex_replace('(\w+) (\w+)', '\2, \\1 é')", "Byron, Ada é"),
        (r"'ab' | regex_replace('(?P<x>a)', '\g<x>\g<0>C:\dir')", r"aaC:\dirb"),
        ("'ab' | regex_replace('$', '!')", "ab!"),
        ("'aaa' | regex_replace('a', 'b', count=2)", "bba"),
        (r"['a1', 'b2'] | map('regex_replace', '\D') | list", ["1", "2"]),
        ("('a' * 100000 ~ '!') | regex_search('^(a+)+$')", None),
        ("'a,b,,c' | split(',')", ["a", "b", "", "c"]),
        ("' a  b ' | split", ["a", "b"]),
        ("'' | split(',')", []),
        ("'a=b=c' | split('=', 1)", ["a", "b=c"]),
        # RFC 4231, test case 2.
        (
            "'what do ya want for nothing?' | hmac_sha256('Jefe')",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        (
            "'what do ya want for nothing?' | hmac_sha256('Jefe', 'base64') | truncate(8, true, '')",
            "W9zBRr9g",
        ),
        (
            """'<a n="1"><b>é &amp;</b><b/><c x="y">z</c></a>' | fromxml""",
            {"a": {"@n": "1", "b": ["é &", None], "c": {"@x": "y", "#text": "z"}}},
        ),
        ("'<a><b>1</b></a>' | fromxml(lists=['b'])", {"a": {"b": ["1"]}}),
        ("""'<?xml version="1.0" encoding="ISO-8859-1"?><a>é</a>' | fromxml""", {"a": "é"}),
        ("[[1, [2]], none, [], 'ab'] | flatten", [1, 2, None, "ab"]),
        ("[[1, [2]], [3]] | flatten(1)", [1, [2], 3]),
        ("{'a': {'x': 1}, 'b': 1} | combine({'a': {'y': 2}})", {"a": {"y": 2}, "b": 1}),
        ("[{'a': {'x': 1}}, {'a': {'y': 2}}] | combine(recursive=true)", {"a": {"x": 1, "y": 2}}),
        ("[1, 2] | zip(['a', 'b'])", [[1, "a"], [2, "b"]]),
        ("[{'a': {'id': 7}}] | index_by('a.id')", {"7": {"a": {"id": 7}}}),
        ("([{'id': 7}] | index_by('id'))[7].id", 7),
        ("[7 in {'7': 1}, 8 in {'7': 1}, 7 not in {'7': 1}, 7 is in({'7': 1})]", [True, False, False, True]),
    ],
)
def test_a_filter_gives_its_value(expression: str, result: Json) -> None:
    assert value(expression) == result


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("'1,234' | number", "could be 1234 or 1.234; give its decimal mark"),
        ("'1.5' | number(decimal=',')", "an amount with ',' as its decimal mark"),
        ("'1.5' | fixed(2)", "read text with `number` first"),
        ("'2026-03-01T10:00' | epoch", "has no offset"),
        (f"'2026-03-01' | {BERLIN}", "has no offset"),
        ("'1.3.2026' | shift('1d')", "read other forms with `to_time`"),
        ("'2026-03-01' | shift('1M')", "in y, mo, w, d, h, m, s or ms"),
        ("'2026-03-01' | shift('1.5d')", "whole ones"),
        ("'2026-03-01' | shift('9000y')", "outside the years"),
        ("'2026-03-01' | start_of('days')", "wanted one of second"),
        ("'2026-03-01' | strftime('%999999999Y')", "strftime has no '%9'"),
        ("'a' | regex_search('(?=a)')", "no lookarounds or backreferences"),
        (r"'aa' | regex_search('(a)\1')", "no lookarounds or backreferences"),
        (r"'a' | regex_replace('a', '\2')", "no group 2"),
        ("none | regex_search('a')", "wanted text, found null"),
        ("'a' | hmac_sha256('')", "not empty"),
        ("'<a>' | fromxml", "not valid XML"),
        ("""'<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>' | fromxml""", "entities are disabled"),
        ("""'<!DOCTYPE a [<!ENTITY e SYSTEM "e.txt">]><a>&e;</a>' | fromxml""", "entities are disabled"),
        ("('<a>' * 200 ~ '</a>' * 200) | fromxml", "nested more than 100"),
        ("[1] | zip([1, 2])", "have 1 and 2 elements"),
        ("[{'id': 1}, {'id': '1'}] | index_by('id')", "two elements have the id '1'"),
        ("[{'n': 1}] | index_by('id')", "missing_value: there is no field 'id'"),
        ("{} | combine(1)", "wanted a mapping"),
        ("'ab' | flatten", "wanted a list"),
        ("('a' * 100000) | regex_replace('a', 'b' * 5000000)", "too_large"),
        ("('a' * 9000000) | regex_search('[ab]{1000}' * 9)", "too_large"),
        (
            """('<!DOCTYPE a [<!ATTLIST b c CDATA "' ~ 'x' * 3000000 ~ '">]><a>' ~ '<b/>' * 999 ~ '</a>') | fromxml""",
            "too_large",
        ),
    ],
)
def test_a_filter_refuses_what_it_would_get_wrong(expression: str, reason: str) -> None:
    assert reason in refusal(expression)


@pytest.mark.parametrize(
    "filter",
    [
        *("to_time", "epoch", "shift('1d')", "in_zone('UTC')", "start_of('day')", "strftime('%Y')", "number"),
        *("fixed", "split", "fromxml", "flatten", "combine", "zip([])", "index_by('a')", "hmac_sha256('k')"),
        *("regex_search('a')", "regex_findall('a')", "regex_replace('a')"),
    ],
)
def test_a_missing_field_stays_a_missing_value(filter: str) -> None:
    assert refusal(f"x.nothing | {filter}", x={}).startswith("missing_value")


def test_times_are_ordered_by_their_instants() -> None:
    times = ["2026-03-01T09:30:00+02:00", "2026-03-01T08:00:00Z", "2026-03-01T08:00:00.5Z"]
    scope = {"t": times, "rows": [{"at": time} for time in reversed(times)]}
    assert value("[t[0] < t[1] < t[2], t[0] >= t[1], t[0] > '2026-03-01', 'b' > 'a']", **scope) == [
        True,
        False,
        True,
        True,
    ]
    assert value("[t | reverse | sort, t | min, t | max]", **scope) == [times, times[0], times[2]]
    assert value("rows | sort(attribute='at') | map(attribute='at')", **scope) == times
    assert value("rows | selectattr('at', '<', t[1]) | map(attribute='at')", **scope) == times[:1]
    assert value(f"'2026-10-25T00:45:00Z' | {BERLIN} < '2026-10-25T01:15:00Z' | {BERLIN}") is True


def test_null_is_a_literal_unless_a_step_has_that_id() -> None:
    assert value("[x.a | default(null), x.b == null, x.b is null]", x={"b": None}) == [None, True, True]
    assert uses_of("{{ null }}") == [] and value("[null]", **pruned({"null": 7}, [])) == [7]


def test_zip_cannot_double_a_value_without_limit() -> None:
    with pytest.raises(StepError, match="more work"):
        render("{% set x = ['a' * 9000000] %}" + "{% set x = x | zip(x) %}" * 40, {})


def test_a_numeric_key_survives_pruning() -> None:
    assert pruned({"x": {"7": 1, "8": 2}}, uses_of("{{ x[7] }}")) == {"x": {"7": 1}}


def test_functions_give_the_same_values_on_the_same_occasion() -> None:
    fields = ["{{ now() }}", "{{ uuid() }}", "{{ uuid() }}", "{% for _ in [1] %}{{ uuid() }}{% endfor %}"]
    with in_force(Occasion(seed="a", now=1.5)):
        first, again = render(fields, {}), render(fields, {})
    with in_force(Occasion(seed="b", now=1.5)):
        other = render(fields, {})
    assert first == again and first[0] == "1970-01-01T00:00:01.500Z"
    assert len({*first[1:], *other[1:], *render(fields, {})[1:]}) == 9
    assert UUID(first[1]).version == 4


def test_a_step_may_have_the_name_of_a_function() -> None:
    assert parse("{{ now.a ~ now() ~ uuid() }}").uses == [("now", "a")]
    assert value("[now, now() | length > 19]", now=7) == [7, True]
    with pytest.raises(ValueError, match=r"now\(\) takes no arguments"):
        parse("{{ now('UTC') }}")


def test_libraries_load_on_first_use_and_zones_need_no_system_files() -> None:
    program = f"""
import sys, zoneinfo
zoneinfo.reset_tzpath([])
from catchflow.language.expressions import render
print(render("{{{{ '2026-07-01T00:00:00Z' | {BERLIN} }}}}", {{}}), {{"re2", "xmltodict"}} & set(sys.modules))
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert printed == "2026-07-01T02:00:00+02:00 set()\n"
