"""Tracks the credentials that a run comes by, and hands them to its items, subflows and compensation and
back.
"""

from collections.abc import Iterable
from typing import cast

from catchflow.engine.frame import Frame, Visit
from catchflow.engine.journal import Entry, Item, items_of
from catchflow.language.callbacks import INBOX
from catchflow.language.errors import Error
from catchflow.language.masking import credentials
from catchflow.language.masking.credentials import ALL_SECRET, IN_SCOPE, Credentials, found_in, within
from catchflow.language.values import Json, Object


def learn_from(visit: Visit, result: Json, is_output: bool = True) -> None:
    """Note the credentials in a step's output or its error's body, and those that its items or its subflow
    have named.
    """
    node, entry, known = visit.node, visit.entry, visit.frame.credentials
    known |= credentials.of_output(node.kind, result, node.secret, known) if is_output else found_in(result)
    if entry.credentials or entry.items:
        learn_named(visit, [entry, *items_of(entry)])


def learn_named(visit: Visit, holders: Iterable[Entry | Item]) -> None:
    """Note the credentials that these entries or items have named."""
    groups = (group for holder in holders if holder.credentials for group in holder.credentials.values())
    visit.frame.credentials.update(credentials.grouped(secret for group in groups for secret in group))


def without_echoes(error: Error, frame: Frame) -> Error:
    """An error without the credentials that the run knows."""
    shown = credentials.mask({"message": error["message"], "input": error["input"]})
    return credentials.without_echoes(cast(Error, {**error, **shown}), frame.credentials)


def with_credentials(part: Object, frame: Frame) -> Object:
    """A part of the scope that is stored, with the credentials that it holds and the way to its inbox."""
    part = part | {INBOX: frame.scope[INBOX]} if frame.scope.get(INBOX) else part
    held = within(part, frame.credentials)
    return part | {IN_SCOPE: held} if held else part


def for_subflow(visit: Visit, input: Json) -> Credentials:
    """The credentials to hand to a subflow. Those that are fields of the input are found again there."""
    known = visit.frame.credentials
    handed = dict(known) if credentials.are_few(known) else within(input, known, but=found_in(input))
    return handed | {ALL_SECRET: []} if visit.node.secret else handed


def only_named(value: Json, frame: Frame, given: Credentials) -> Credentials | None:
    """The credentials in what an item hands on that neither its loop knows nor a field's name gives away."""
    own = {name: group for name, group in frame.credentials.items() if name not in given}
    return (within(value, own, but=found_in(value)) or None) if own else None
