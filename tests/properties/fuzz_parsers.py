"""Fuzz targets for the parsers of outside data. Each yields its input, and then tries it.

Where there is a right answer, the target writes a known value or asks another implementation.
"""

import asyncio
import base64
import hmac
import json
import re
import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from types import SimpleNamespace
from urllib.parse import urlencode
from xml.sax.saxutils import escape, quoteattr

import click
import httpx
from starlette.datastructures import Headers

from catchflow import Project
from catchflow.activities.kinds.http.messages import Response
from catchflow.activities.kinds.http.response import head_fields
from catchflow.activities.kinds.llm.kind import Llm
from catchflow.activities.kinds.sql.statements import parsed
from catchflow.cli import options
from catchflow.client.recovery.corrections import corrections_of
from catchflow.engine.journal import State
from catchflow.engine.repair.planning import plan_resume
from catchflow.language import callbacks
from catchflow.language.errors import ResumeError, StepError
from catchflow.language.expressions import parse
from catchflow.language.models.webhooks import Webhook
from catchflow.language.values import from_json, to_json
from catchflow.triggers.bodies import read_body, read_callback_body
from catchflow.triggers.signatures import BadSignatureError, delivery_id, verify

_JUNK = [*" \t\r\n\0-+.,:;/=&%\"'\\<>[]{}()*é٣²\xa0\ufeff\U0001f600", "", "00", "9" * 30, "1e999", "\\ud800"]
_ZONES = ["UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia", "+05:45"]
_TIME_FORMATS = ["%Y-%m-%dT%H:%M:%SZ", "%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y at %I:%M:%S %p", "%Y/%m/%d %T"]
_FORM = "application/x-www-form-urlencoded"
# What Python says of a slip of ours, where a filter should have said what is wrong with its input.
_SLIPS = re.compile(r"object (has no|is not)|NoneType|index out of range|unsupported operand|redefinition")


def _junk(chance, most=4):
    return "".join(chance.choices(_JUNK, k=chance.randint(0, most)))


def _damaged(chance, sound, pieces=()):
    """Text or bytes, with up to three parts replaced, repeated or cut out."""
    for _ in range(chance.randint(1, 3)):
        at, new = chance.randint(0, len(sound)), chance.choice([*_JUNK, *pieces * 3])
        if isinstance(sound, bytes):
            new = chance.choice([new.encode()] * 8 + [b"\xff", b"\xff\xfe"])
        new = new if chance.random() < 0.9 else sound[at : at + 12] * chance.choice([1, 300])
        sound = sound[:at] + new + sound[at + chance.choice([0, 0, 1, 6]) :]
    return sound


def _storable(value):
    assert from_json(to_json(value)) == value, "it can't be stored"
    return value


def _or_refused(read, *args):
    """What it gives, or None. Either that or the error must be fit to store."""
    try:
        return _storable(read(*args))
    except StepError as failure:
        assert not _SLIPS.search(_storable(failure.error)["message"]), failure.error["message"][-120:]
        return None


def _evaluated(expression, **scope):
    return _or_refused(parse(f"{{{{ {expression} }}}}").value, scope)


def times(chance, _):
    """A written time is read back, survives a shift there and back, and is refused cleanly when damaged."""
    moment = datetime(1975, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(2**31))
    format, zone, hours = chance.choice(_TIME_FORMATS), chance.choice(_ZONES), chance.randrange(10**4)
    typed = moment.strftime(format)
    odd = {
        "typed": chance.choice([_damaged(chance, typed), "0001-01-01T00:00+01:00", "9999-12-31T23:59:59Z"]),
        "format": _damaged(chance, format, ("%Y", "%z", "%Z", "%s", "%-d", "%G", "%j", "%f", "%c")),
        "zone": chance.choice([zone, _damaged(chance, zone, ("../",))]),
        "span": _damaged(chance, "-1y2mo3d4.5h"),
    }
    yield typed, zone, hours, odd
    sound = {"typed": typed, "zone": zone, "format": format, "hours": hours}
    there_and_back = "typed | to_time | shift(hours ~ 'h', zone) | shift(-3600 * hours)"
    assert _evaluated(f"{there_and_back} | epoch", **sound) == moment.timestamp()
    assert _evaluated("typed | to_time | strftime(format)", **sound) == typed
    for changed in odd:
        scope = sound | {"span": "1mo"} | {changed: odd[changed]}
        _evaluated("typed | to_time(format, zone)", **scope)
        _evaluated("typed | to_time | shift(span, zone) | start_of('week') | strftime(format)", **scope)


def amounts(chance, _):
    """A typed amount is read exactly. Without its decimal mark it is that or refused, unless it reads as another."""
    places, (decimal, thousands) = chance.randint(0, 4), chance.choice([".,", ",.", ", ", ".'", (",", "")])
    amount = Decimal(chance.randrange(-(10**12), 10**12) // 10 ** chance.randint(0, 12)).scaleb(-places)
    digits = f"{amount:,f}".translate({ord("."): decimal, ord(","): thousands})
    typed = chance.choice(["{}", "€{}", "{} EUR", " {}\xa0kr"]).format(digits)
    odd = _damaged(chance, typed)
    yield typed, odd
    scope = {"typed": typed, "places": places, "decimal": decimal, "thousands": thousands, "odd": odd}
    assert _evaluated("typed | number(decimal) | fixed(places, decimal, thousands)", **scope) == digits
    assert _evaluated("typed | number | fixed(places, decimal, thousands)", **scope) in (digits, None)
    _evaluated("odd | number | fixed", **scope)


def _pattern(chance, depth):
    if not depth:
        return chance.choice(["a", "b", "é", ".", "[ab]", "[^a]"]) + chance.choice(["", "", "+", "{2}"])
    one, other = _pattern(chance, depth - 1), _pattern(chance, depth - 1)
    return chance.choice([f"{one}{other}", f"(?:{one}|{other})", f"{one}(?:{other})?", f"{one}(?:{other})*"])


def patterns(chance, _):
    """The regex filters agree with Python's `re`, and refuse a damaged pattern or replacement cleanly."""
    pattern, text = _pattern(chance, chance.randint(0, 2)), "".join(chance.choices("aabé\U0001f600 ", k=10))
    odd = _damaged(chance, f"(?P<n>{pattern})", ("\\C", "(?i)", "\\b", "|", "{1000}", "\\p{L}", "(?=", "^"))
    replacement = _damaged(chance, r"\1 \g<n>")
    yield pattern, text, odd, replacement
    scope = {"text": text, "pattern": pattern, "odd": odd, "replacement": replacement}
    assert _evaluated("text | regex_findall(pattern)", **scope) == re.findall(pattern, text)
    assert _evaluated(r"text | regex_replace(pattern, '<\\g<0>>')", **scope) == re.sub(
        pattern, r"<\g<0>>", text
    )
    _evaluated("[text | regex_search(odd), text | regex_replace(odd, replacement)]", **scope)


def bodies(chance, _):
    """Each form of a body gives the fields that were sent. A damaged one is read or refused."""
    fields = {name: re.sub("[\0\r]", "", f"x{_junk(chance)}x") for name in "ab"}
    parts = httpx.Request("POST", "/", files={name: (None, value) for name, value in fields.items()})
    xml = f"<r a={quoteattr(fields['a'])}><b>{escape(fields['b'])}</b></r>"
    content_type, data, wanted = chance.choice(
        [
            ("application/json", json.dumps(fields).encode(), fields),
            ("application/x-ndjson", json.dumps(fields, ensure_ascii=False).encode() + b"\r\n", [fields]),
            (_FORM, urlencode(fields).encode(), fields),
            (parts.headers["content-type"], parts.read(), fields),
            ("text/xml", xml.encode(), {"r": {"@a": fields["a"], "b": fields["b"]}}),
        ]
    )
    pieces = ('<?xml version="1.0" encoding="utf-7"?>', "<!DOCTYPE r [<!ENTITY e 'e'>]>", "&#xD800;", "<a>")
    odd = _damaged(chance, data, (*pieces, "%ff", '; filename="f"', "Content-Transfer-Encoding: base64\r\n"))
    charset = chance.choice(["utf-7", "utf-16", "cp850", "hex", "iso-2022-kr", "'\0'", "x*=y"])
    odd_type = chance.choice(
        [content_type, f"{content_type}; charset={charset}", _damaged(chance, content_type)]
    )
    odd_type = odd_type.encode().decode("latin-1")
    yield content_type, data, odd_type, odd
    assert read_body(data, content_type) == wanted
    assert read_callback_body(data, content_type) == (xml if content_type == "text/xml" else wanted)
    _or_refused(read_body, odd, odd_type, True)
    _or_refused(read_callback_body, odd, odd_type)
    _evaluated("text | fromxml('b')", text=odd.decode(errors="replace"))


def headers(chance, _):
    """Link and Set-Cookie headers give what was written, and damaged ones never fail the answer."""
    path, title = chance.choice(["/2", "/a;b,c", "/?p=1,2;x"]), json.dumps(_junk(chance))
    link = f'</1>; rel=prev, <{path}>; title={title}; rel="next last"'.encode()
    cookie = b'id="a=b"; Partitioned; Expires=Wed, 21 Oct 2026 07:28:00 GMT'
    odd = _damaged(chance, link, ("http://[", "//a:x", "\u2100")), _damaged(chance, cookie)
    yield link, odd

    def read(link, cookie):
        sent = [(b"link", link), (b"set-cookie", cookie)]
        return head_fields(Response(200, sent, httpx.URL("https://shop.example.com/"), None, None))

    found = read(link, cookie)
    assert found["links"]["last"] == f"https://shop.example.com{path}" and found["cookies"] == {"id": '"a=b"'}
    _storable(read(*odd))


def _signed(provider, key, body):
    def mac(prefix="", key=key):
        return hmac.digest(key, prefix.encode() + body, "sha256")

    now, secret = str(int(time.time())), base64.b64encode(key)
    return {
        "standard": {
            "webhook-id": "7",
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(mac(f'7.{now}.')).decode()}",
        },
        "github": {"x-hub-signature-256": f"sha256={mac('', secret).hex()}"},
        "shopify": {"x-shopify-hmac-sha256": base64.b64encode(mac("", secret)).decode()},
        "stripe": {"stripe-signature": f"t={now},v1={mac(f'{now}.', secret).hex()}"},
        "slack": {
            "x-slack-request-timestamp": now,
            "x-slack-signature": f"v0={mac(f'v0:{now}:', secret).hex()}",
        },
    }[provider]


def signatures(chance, _):
    """A signed delivery is taken. With another body it is refused, whatever has become of its headers."""
    provider, key = chance.choice(["standard", "github", "shopify", "stripe", "slack"]), chance.randbytes(24)
    body = f"name={_junk(chance)}".encode(chance.choice(["utf-8", "latin-1"]), "replace")
    sound = {name: value.encode() for name, value in _signed(provider, key, body).items()}
    name = chance.choice(list(sound))
    odd = sound | {name: chance.choice([_damaged(chance, sound[name])] * 9 + [b"nan", b"inf", b"", b"v1"])}
    yield provider, body, odd
    webhook, secret = Webhook(secret="{{ secrets.A }}", signature=provider), base64.b64encode(key).decode()
    sound, odd = (
        Headers(raw=[(name.encode(), value) for name, value in each.items()]) for each in (sound, odd)
    )
    verify(webhook, secret, sound, body)
    assert delivery_id(webhook, sound, body, {})
    for given in (sound, odd):
        with suppress(BadSignatureError):
            verify(webhook, secret, given, body + b"x")
            raise AssertionError("another body was taken")


def statements(chance, _):
    """A statement with its parameters numbered gives what SQLite gives when it binds them by name."""
    pieces = [
        ":a",
        ":b",
        ":é",
        "':a'",
        "'it''s :b'",
        "'\\'",
        '1 as ":c"',
        "1 as `:c`",
        "x'3a61'",
    ]
    pieces += ["/* :c ' */ :b", "-- :c '\n:a", "';'", "'$1 $$'", ":a||:b", "case when 1 then'\\'else':c'end"]
    text = (
        "select " + ", ".join(chance.choices(pieces, k=chance.randint(1, 5))) + chance.choice(["", "; -- x"])
    )
    odd = _damaged(chance, text, ("$$", "$t$", "e'", "/*", "::"))
    yield text, odd
    statement, values = parsed(text), {"a": "1'; --", "b": 2, "é": None}
    with closing(sqlite3.connect(":memory:")) as database:
        ours = database.execute(statement.numbered("?"), [values[name] for name in statement.names])
        assert ours.fetchall() == database.execute(text, values).fetchall()
    with suppress(ValueError):
        statement = parsed(odd)
        assert (
            "".join(p if isinstance(p, str) else f":{statement.names[p - 1]}" for p in statement.parts) == odd
        )


def _with_part_replaced(chance, value):
    if isinstance(value, dict | list) and chance.random() < 0.75:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = _with_part_replaced(chance, value[key])
        return value
    if isinstance(value, str) and chance.random() < 0.6:
        return _damaged(chance, value, ("```",))
    return chance.choice([None, True, -1, 0.5, 429, 10**30, "", "length", [], [None], [[]], {}, {"text": 1}])


def llm_answers(chance, _):
    """Whatever a provider answers, the step gives a value that fits its schema, or an error that can be stored."""
    status = chance.choice([200, 200, 200, 400, 429, 500])
    choice = {"message": {"content": '```json\n{"n": 1}\n```', "refusal": None}, "finish_reason": "stop"}
    error = {"message": "Too long", "code": "context_length_exceeded", "details": [{"retryDelay": "3s"}]}
    body = {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 4}}
    body = _with_part_replaced(chance, body if status == 200 and chance.random() < 0.9 else {"error": error})
    yield status, body

    async def delegate(kind, fields):
        if status != 200:
            raise StepError(
                "bad_request", f"{attempt.doing} answered.", type="partner", status=status, body=body
            )
        return {"status": status, "body": body}

    attempt = SimpleNamespace(delegate=delegate)
    schema = {"type": "object", "required": ["n"]}
    step = Llm.model_validate({"connection": "model", "model": "m", "prompt": "?", "schema": schema})
    if output := _or_refused(asyncio.run, step.perform(attempt)):
        assert "n" in output["value"] and all(count >= 0 for count in output["usage"].values())


@cache
def _plan(folder):
    write = {"http": {"method": "POST", "url": "https://shop.example.com/{{ got.id }}"}}
    rows = {"id": "rows", "for_each": [1, 2], "steps": [{"id": "send"} | write]}
    steps = [{"id": "got", "wait_for": {"event": "done", "schema": {"type": "object"}}}, rows]
    (folder / "main.yaml").write_text(json.dumps({"name": "main", "steps": steps}))
    return Project.load(folder).plan("main")


@click.command()
@options.step_corrections
def _corrections(skip, outputs):
    return corrections_of(None, skip, outputs)


def corrections(chance, folder):
    """`--output STEP=JSON` and `--skip STEP` lead to a planned resume, or to a refusal."""
    step = chance.choice(["got", "send", "rows", "rows[1]/send", "rows[*]/send", "finally/got"])
    sound = chance.choice([f'--output={step}={{"id": [7, "a=b"]}}', f"--skip={step}"])
    option, _, value = sound.partition("=")
    args = [option, _damaged(chance, value, ("[0]", "/rows", "finally/")) if chance.random() < 0.8 else value]
    yield args

    async def no_subflow(_):
        return None

    state = State(plan=(plan := _plan(folder)), run={}, salt="", journal={})
    with suppress(click.UsageError, ResumeError, StepError):
        given = _corrections.main(args, standalone_mode=False)
        effects = asyncio.run(plan_resume(state, plan, no_subflow, None, given)).effects
        assert effects.given or effects.skipped, "it was neither followed nor refused"


def callback_tokens(chance, _):
    """A token is taken only as it was written, and only for its own event."""
    sizes = callbacks.INBOX_LENGTH, callbacks.CHANNEL_LENGTH, callbacks.CHANNEL_LENGTH
    token = callbacks.Token(*(chance.randbytes(size // 2).hex() for size in sizes)).signed("secret", "done")
    sound, at = callbacks.written(token), chance.randrange(80)
    odd = chance.choice([_damaged(chance, sound), sound[:at] + chance.choice("0aA") + sound[at + 1 :]])
    event = _damaged(chance, "done")
    yield odd, event
    assert callbacks.Token.read(sound).is_signed("secret", event) == (event == "done")
    found = callbacks.Token.read(odd)
    assert bool(found and found.is_signed("secret", "done")) == (odd == sound)


TARGETS = (times, amounts, patterns, bodies, headers, signatures, statements, llm_answers, corrections)
TARGETS += (callback_tokens,)
