"""All that a package needs to add a kind of step, notifier or trigger."""

from catchflow.activities.kinds.messages.notices import Notice, notice
from catchflow.language.errors import StepError, invalid_input, too_large
from catchflow.language.expressions import is_template
from catchflow.language.kinds.content import Reference
from catchflow.language.kinds.context import AttemptContext, ConnectionContext
from catchflow.language.kinds.contract import Answer, Effect, LoadContext, Mistake, StepKind
from catchflow.language.kinds.triggers import FlowPausedError, TriggerContext, TriggerKind
from catchflow.language.models.connections import Connection
from catchflow.language.models.fields import MarkupText, Model, Name, Templated, Text
from catchflow.language.models.objects import Schema
from catchflow.language.schemas import mismatches, schema_mistake
from catchflow.language.values import Json, Object, nearest, parse_json, to_json
from catchflow.language.values.markup import taken_apart

__all__ = [
    "Answer",
    "AttemptContext",
    "Connection",
    "ConnectionContext",
    "Effect",
    "FlowPausedError",
    "Json",
    "LoadContext",
    "MarkupText",
    "Mistake",
    "Model",
    "Name",
    "Notice",
    "Object",
    "Reference",
    "Schema",
    "StepError",
    "StepKind",
    "Templated",
    "Text",
    "TriggerContext",
    "TriggerKind",
    "invalid_input",
    "is_template",
    "mismatches",
    "nearest",
    "notice",
    "parse_json",
    "schema_mistake",
    "taken_apart",
    "to_json",
    "too_large",
]
