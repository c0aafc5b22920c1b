"""The `call` step: a user's Python function."""

import asyncio
import inspect
import math
import os
import traceback
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import anyio.to_thread
from pydantic import ConfigDict, ValidationError, validate_call

from catchflow.activities.kinds.compute.kinds import Call
from catchflow.activities.kinds.compute.network_errors import unanswered_code
from catchflow.language.errors import StepError, invalid_input
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.loading.problems import explained
from catchflow.language.models.custom import StepContext
from catchflow.language.values import Json, Object, check_depth, json_of, nearest, whole_text


async def perform(call: Call, attempt: AttemptContext) -> Json:
    """Call a custom step with its arguments, and return what it returns."""
    attempt.doing = f"The custom step {call.name}"
    known = attempt.custom_steps
    if call.name not in known:
        message = f"The worker has no custom step {call.name!r}{nearest(call.name, known)}."
        raise StepError("unknown_step", message, type="validation")
    custom, arguments = known[call.name], dict(call.with_)
    if name := custom.context_parameter:
        arguments[name] = StepContext(attempt.run_id, attempt.path, attempt.number, attempt.idempotency_key)
    try:
        invoke = partial(custom.function, **_checker(custom.function)(**arguments))
    except ValidationError as error:
        # Messages quote the start of a value, and a cut secret can't be recognised.
        found = [
            why.partition(", found ")[0] if attempt.fields_with_secrets else why
            for _, why in explained(error)
        ]
        raise invalid_input(f"{attempt.doing} can't take its arguments: {'; '.join(found)}.") from None
    try:
        if inspect.iscoroutinefunction(custom.function):
            result = await invoke()
        else:
            # The worker's activity slots bound the threads. One that overruns can only be left behind.
            unlimited = anyio.CapacityLimiter(math.inf)
            result = await anyio.to_thread.run_sync(invoke, abandon_on_cancel=True, limiter=unlimited)
    except StepError as error:
        error.error = _as_json(error.error | {"stack_trace": _trace(error)}, attempt)
        raise
    except asyncio.CancelledError:
        raise
    except BaseException as error:  # Even sys.exit() in a step must not end the worker.
        name = type(error).__name__
        what = whole_text(f"raised {name}: {error}").removesuffix(": ")
        if code := unanswered_code(error):
            # Even after a refused connection: what the function had sent before that can't be known.
            failure = attempt.unanswered(code, what.rstrip("."))
            raise StepError.of(failure.error, stack_trace=_trace(error)) from None
        raise StepError(name, f"{attempt.doing} {what}", stack_trace=_trace(error)) from None
    return _as_json(result, attempt)


@cache
def _checker(function: Callable[..., Any]) -> Callable[..., Object]:
    """Validates arguments from the function's annotations without calling it."""

    @wraps(function)
    def arguments(**given: Any) -> Object:
        return given

    return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(arguments)


def _as_json(result: Any, attempt: AttemptContext) -> Json:
    try:
        value = json_of(result)
        check_depth(value)
        return value
    except Exception as error:  # A generator or a model's serializer is the user's code too.
        raise StepError(
            "parse_error",
            f"{attempt.doing} ran, but its result is not JSON: {error}",
            type="data",
            outcome_unknown=attempt.effect != "read",
        ) from None


def _trace(error: BaseException) -> str:
    """Format a traceback with only the user's frames, and the innermost of those."""
    shown = traceback.TracebackException.from_exception(error, limit=-8)
    ours = (__file__, os.path.dirname(anyio.__file__))
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(ours)]
    return whole_text("".join(shown.format(chain=False)))
