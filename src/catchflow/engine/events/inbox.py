"""Gives a run its inbox, and each of its subflows, items and rounds a channel there."""

from collections.abc import Iterable

from msgspec import convert, to_builtins
from msgspec.structs import replace

from catchflow.engine.events.messages import Inbox, Opening, channel_of
from catchflow.engine.frame import Frame, Visit
from catchflow.engine.reporting.needs import InboxAnswer, InboxNeed
from catchflow.engine.start import Setup
from catchflow.language.callbacks import INBOX, INBOX_LENGTH, Callbacks, Token, written
from catchflow.language.events import MAX_KEPT_BYTES, MAX_KEPT_INLINE_BYTES
from catchflow.language.plan import Node
from catchflow.language.values import Object, digest

_NEED = "inbox"


async def open(frame: Frame) -> None:
    """Open a run's inbox, before its first step. A flow that waits for no event has no inbox."""
    run, setup = frame.run, frame.run.setup
    job = setup.replay and setup.replay.job
    handed = seen_from(job.scope if job else setup.scope if setup.role == "subflow" else {})
    if run.is_test or not (handed or run.plan.event_schemas):
        # A step that is run alone must not hand out the URLs of the run that its values come from.
        frame.scope.pop(INBOX, None)
        return
    if not run.totals.inbox:
        # A resume keeps the salt, and so the inbox.
        found = handed or Inbox(id=digest("inbox", setup.salt)[:INBOX_LENGTH])
        found = found if handed and not job else await _opened(frame, found)
        run.totals.inbox = found if job and handed else _inside(found, frame, run.plan.event_schemas)
    for scope in (frame.scope, *([job.scope] if job else [])):
        scope[INBOX] = to_builtins(run.totals.inbox)


async def _opened(frame: Frame, inbox: Inbox) -> Inbox:
    need = InboxNeed(id=_NEED, opening=opening(frame.run.setup, inbox))
    answer = await frame.run.exchange.answer(_NEED, lambda: need, frame.stop.apart())
    assert isinstance(answer, InboxAnswer)
    return replace(inbox, secret=answer.secret)


def opening(setup: Setup, inbox: Inbox) -> Opening:
    """What a run opens its inbox with."""
    return Opening(
        inbox=inbox.id,
        secret=inbox.secret,
        run_id=setup.run_id,
        scope=setup.environment.scope,
        schemas=setup.plan.event_schemas,
        max_kept_bytes=MAX_KEPT_BYTES if setup.environment.has_store else MAX_KEPT_INLINE_BYTES,
    )


def enter(frame: Frame, loop: Node) -> None:
    """Give an item or a round the answers to its own callback URLs. The frame has a scope and a salt of its own."""
    if outer := seen_from(frame.scope):
        names = [node.body["event"] for node in frame.run.plan.waits_in(loop.blocks["steps"])]
        if names:
            frame.scope[INBOX] = to_builtins(_inside(outer, frame, names))


def _inside(outer: Inbox, frame: Frame, names: Iterable[str]) -> Inbox:
    own = channel_of(frame.salt)
    return replace(outer, channels=[*outer.channels, own], routes=outer.routes | dict.fromkeys(names, own))


def seen_from(scope: Object) -> Inbox | None:
    """The inbox as a scope sees it, if the run has one."""
    return convert(scope[INBOX], Inbox) if scope.get(INBOX) else None


def for_subflow(visit: Visit) -> Object:
    """What a subflow needs in its scope. One that is not waited for may outlive the inbox, and has its own."""
    scope = visit.frame.scope
    return {INBOX: scope[INBOX]} if scope.get(INBOX) and visit.node.body.get("wait", True) else {}


def callbacks(frame: Frame, step: str) -> Callbacks | None:
    """The callback URLs of the step with that key."""
    run = frame.run
    if not (inbox := seen_from(frame.scope)):
        is_trial = run.is_test or run.flow.dry_run or run.setup.role == "test"
        return Callbacks(is_trial=True) if is_trial else None
    source = channel_of(frame.salt, step, *_restarts(frame, step))
    tokens = {
        name: written(Token(inbox.id, channel, source).signed(inbox.secret, name))
        for name, channel in inbox.routes.items()
    }
    return Callbacks(base=run.environment.public_url, tokens=tokens)


def _restarts(frame: Frame, step: str) -> list[str]:
    """How often the groups around a step have started over.

    Each attempt asks anew, and may get the same answer.
    """
    around = (node for node in frame.run.flow.retried_groups if step in node.block_keys)
    return [str(frame.journal[node.key].generation) for node in around if node.key in frame.journal]
