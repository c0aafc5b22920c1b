"""The contracts of the kinds of steps and triggers, and the kinds that are installed."""

from catchflow.language.kinds.contract import StepKind
from catchflow.language.kinds.registry import Registry
from catchflow.language.kinds.triggers import TriggerKind

# The kinds that the engine carries out itself.
CONTROL_KINDS = (
    *("set", "if", "fail", "validate", "wait", "log", "flow", "for_each", "parallel", "approval"),
    *("switch", "repeat", "return", "wait_for"),
)
_STEP_KEYS = (
    *("id", "name", "timeout", "retry", "on_error", "compensate", "circuit", "rate_limit", "cost", "secret"),
    *(
        "then",
        "else",
        "as",
        "steps",
        "concurrency",
        "on_item_error",
        "error_budget",
        "output",
        "expect",
        "with_",
        "in_doubt",
        "kind",
        "body",
    ),
)
# A kind also names an activity and a node of a plan, and the engine has some of its own.
_ENGINE_NAMES = ("start", "next", "shown", "group", "branches")

# The kinds that do I/O, by their key in a step.
ACTIONS: Registry[StepKind] = Registry(
    "catchflow.steps",
    StepKind,  # type: ignore[type-abstract]
    "step kind",
    reserved=(*CONTROL_KINDS, *_STEP_KEYS, *_ENGINE_NAMES),
)

# The triggers that Temporal's schedules and the API serve.
SERVED_TRIGGERS = ("every", "cron", "webhook")
_TRIGGER_KEYS = ("timezone", "overlap", "catch_up", "input", "submission", "kind", "is_schedule", "listener")

# The triggers that listen to another system, by their key in a trigger.
LISTENERS: Registry[TriggerKind] = Registry(
    "catchflow.triggers",
    TriggerKind,  # type: ignore[type-abstract]
    "trigger kind",
    reserved=(*SERVED_TRIGGERS, *_TRIGGER_KEYS, "if", "wants", "mistakes", "schedule"),
)
