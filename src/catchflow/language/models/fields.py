"""Field types that the flow models share."""

import re
from functools import cache
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from catchflow.language.durations import seconds
from catchflow.language.expressions import is_template
from catchflow.language.values import Json, Object, kind_of, nearest, text
from catchflow.language.values.markup import Markup

T = TypeVar("T")
# The validation context of a step's fields once their expressions have values.
RENDERED = {"rendered": True}


class Model(BaseModel):
    """Refuses unknown keys. A key that is a Python keyword is also accepted with `_` after it."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_by_name=True, defer_build=True, allow_inf_nan=False
    )

    @classmethod
    @cache
    def _names(cls) -> dict[str, str]:
        return {info.alias or name: name for name, info in cls.model_fields.items()}

    @classmethod
    def keys(cls) -> list[str]:
        return list(cls._names())

    def written(self) -> Object:
        """The fields as the author wrote them."""
        return self.model_dump(by_alias=True, exclude_unset=True, warnings=False)

    def given(self, *names: str) -> list[str]:
        """Which of these keys the author wrote, null or not."""
        fields, written = self._names(), self.model_fields_set
        return [name for name in names if fields.get(name) in written]

    @classmethod
    def _hint_for(cls, key: str) -> str:
        """For an unknown key: the key that it is nearly, the one that it belongs under, or else all."""
        holders = [
            f"`{field.alias or name}`"
            for name, field in cls.model_fields.items()
            for inner in get_args(field.annotation) or [field.annotation]
            if isinstance(inner, type) and issubclass(inner, Model) and key in inner._names()
        ]
        below = f"; it belongs under {' or '.join(holders)}" if 0 < len(holders) < 3 else ""
        return nearest(key, cls.keys()) or below or f"; the keys here are {', '.join(cls.keys())}"

    @model_validator(mode="wrap")
    @classmethod
    def _name_nearest_keys(cls, data: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(data)
        except ValidationError as error:
            details: list[Any] = []
            for problem in error.errors():
                kind, message = problem["type"], problem["msg"]
                if kind == "extra_forbidden":
                    key = str(problem["loc"][-1])
                    hint = cls._hint_for(key)
                    kind, message = "unknown_key", f"unknown key {key!r}{hint}"
                custom = PydanticCustomError(kind, "{message}", {"message": message})
                details.append({"type": custom, "loc": problem["loc"], "input": problem["input"]})
            raise ValidationError.from_exception_data(cls.__name__, details) from None


class NamedModel(Model):
    """One that others refer to by its name. In Python, it can stand for that name."""


def _pass_template(value: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    return value if info.context is not RENDERED and is_template(value) else handler(value)


class OrExpression:
    """Marks a field that also takes an expression, for the JSON Schema."""

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Object:
        return {"anyOf": [handler(schema), {"type": "string", "pattern": r"\{[{%]"}]}


class OrText:
    """Lets text stand for a model's `key`, or stay text if there is no key.

    So can a function or a flow, for its name. A plain union would report each mistake once per branch.
    """

    def __init__(self, key: str | None = None) -> None:
        self.key = key

    def _validate(self, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        stands_for_name = self.key and (callable(value) or isinstance(value, NamedModel))
        if not (isinstance(value, str) or stands_for_name):
            return handler(value)
        return handler({self.key: value}) if self.key else value

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_wrap_validator_function(self._validate, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Object:
        return {"anyOf": [handler(schema), {"type": "string"}]}


def listed(value: Json) -> list[Json]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _scalar_text(value: Json) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool | int | float):
        return text(value)
    raise ValueError(f"wanted text or a number, found {kind_of(value)}")


def _matching(pattern: str, wanted: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"wanted {wanted}; found {value!r:.60}")
        return value

    return AfterValidator(check)


def _positive(duration: float) -> float:
    if duration < 0.001:
        raise ValueError("wanted a duration of 1ms or more")
    return duration


def _rate(value: Json) -> float:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)? ?%", value):
        value = float(value[:-1]) / 100
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError("wanted a share such as 10% or 0.1")
    return float(value)


_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})

# A field that holds a T, or an expression whose value is checked to be one when the step runs.
Templated = Annotated[T, WrapValidator(_pass_template), OrExpression()]
Text = Annotated[
    str, BeforeValidator(_scalar_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
# Pydantic would turn it into plain text.
MarkupText = Annotated[
    Text, WrapValidator(lambda value, plain: value if type(value) is Markup else plain(value))
]
Duration = Annotated[float, BeforeValidator(seconds), _TEXT_OR_NUMBER]
Timeout = Annotated[float, BeforeValidator(seconds), AfterValidator(_positive), _TEXT_OR_NUMBER]
Share = Annotated[float, BeforeValidator(_rate), _TEXT_OR_NUMBER]
Identifier = Annotated[
    str, _matching(r"[A-Za-z][A-Za-z0-9_]{0,63}", "up to 64 letters, digits and _, starting with a letter")
]
Name = Annotated[str, _matching(r"\w[\w.-]{0,99}", "a name of up to 100 letters, digits, '-', '_' and '.'")]


class OrOne:
    """Marks a list that also takes one bare entry, for the JSON Schema."""

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Object:
        many = handler(schema)
        return {"anyOf": [many, many["items"]]}


OneOrMany = Annotated[list[T], BeforeValidator(listed), OrOne()]
