"""The steps that wait for the outside, as authors write them."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from catchflow.language.durations import moment
from catchflow.language.models.fields import Model, Name, Templated
from catchflow.language.models.objects import Schema
from catchflow.language.values import Object

# An event can come as a Temporal signal of its name, and a run has these already.
_OTHER_SIGNALS = ("approve", "reject", "report")


def _free_name(name: str) -> str:
    if name in _OTHER_SIGNALS or name.startswith("__"):
        raise ValueError(f"{name!r} is the name of one of a run's own signals; choose another")
    return name


def _time(written: str) -> str:
    moment(written)
    return written


def time_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value


_Time = Templated[Annotated[str, BeforeValidator(time_text), AfterValidator(_time)]]


class WaitFor(Model):
    """Waits for an event. Its output is the event's data."""

    event: Annotated[Name, AfterValidator(_free_name)]
    schema_: Schema = Field({}, alias="schema", description="A JSON Schema that the data must fit.")
    until: _Time | None = Field(None, description="The step times out at this time, if not before.")


class Until(Model):
    """Waits until a given time, in place of for a duration."""

    until: _Time = Field(description="A time with its offset, such as 2030-01-31T09:00:00+01:00.")


class OrUntil:
    """Lets `{until: TIME}` stand for a duration. A plain union would report each mistake twice."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def either(value: Any, duration: Any) -> Any:
            return Until.model_validate(value) if isinstance(value, dict | Until) else duration(value)

        def written(value: Any) -> Any:
            return value.written() if isinstance(value, Until) else value

        return core_schema.no_info_wrap_validator_function(
            either, handler(source), serialization=core_schema.plain_serializer_function_ser_schema(written)
        )

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Object:
        return {"anyOf": [handler(schema), Until.model_json_schema()]}
