"""Field types that take Python's own objects: a function or a flow for its name, and a class for its schema."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    PydanticUserError,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic.fields import FieldInfo

from catchflow.language.models.custom import as_custom_step
from catchflow.language.models.fields import Model, Name, NamedModel
from catchflow.language.values import Object, json_of, to_json

_DEFINITIONS = "#/$defs/"


class NameOf(str):
    """The name of a function or a flow that was given itself, and which the project therefore takes in."""

    target: Any


def _name_of(target: object, name: str) -> NameOf:
    named = NameOf(name)
    named.target = target
    return named


def function_name(value: Any, checked: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, NameOf):
        value = value.target
    if not callable(value):
        return checked(value)
    if getattr(value, "__name__", "<lambda>") == "<lambda>":
        raise ValueError("wanted a function that has a name, by which runs can find it again; use `def`")
    return _name_of(value, checked(as_custom_step(value).name))


def flow_name(value: Any, checked: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, NameOf):
        value = value.target
    return _name_of(value, vars(value)["name"]) if isinstance(value, NamedModel) else checked(value)


def objects_in(value: object) -> Iterator[Any]:
    """The functions and flows that a model names by giving them."""
    if isinstance(value, NameOf):
        yield value.target
    elif isinstance(value, Model | dict | list):
        parts = vars(value) if isinstance(value, Model) else value
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from objects_in(part)


def _is_type(value: object) -> bool:
    return isinstance(value, type) or get_origin(value) is not None


def schema_of(value: Any) -> Any:
    """The JSON Schema of a pydantic model, or of any other type that pydantic knows.

    A model's own validators run only where a function takes it as an argument.
    """
    if not _is_type(value):
        return value
    try:
        schema = json_of(TypeAdapter(value).json_schema())
    except PydanticUserError as error:
        raise ValueError(f"{value!r} has no JSON Schema: {error.message.splitlines()[0]}") from None
    return _standing_alone(schema, schema.pop("$defs", {}))


def field_schemas_of(value: Any) -> Any:
    """A schema for each field of a model.

    A field whose `default_factory` makes anything but a fixed collection or model, such as an id or the
    time, is required.
    """
    if not _is_type(value):
        return value
    schema = schema_of(value)
    if "properties" not in schema:
        raise ValueError(f"wanted a model with fields, found {value!r}")
    definitions = schema.get("$defs", {})
    schemas = {name: _standing_alone(part, definitions) for name, part in schema["properties"].items()}
    for name, field in getattr(value, "model_fields", {}).items():
        key = field.validation_alias if isinstance(field.validation_alias, str) else name
        if key in schemas:
            schemas[key] |= _fixed_default(field)
    return schemas


def _standing_alone(schema: Object, definitions: Object) -> Object:
    """A part of a schema with the definitions that it needs.

    Forms and messages read a schema's own keys, so a `$ref` at its top is written out.
    """
    if reference := schema.get("$ref"):
        own = {key: part for key, part in schema.items() if key != "$ref"}
        schema = definitions[reference.removeprefix(_DEFINITIONS)] | own
    return schema | {"$defs": definitions} if _DEFINITIONS.encode() in to_json(schema) else schema


def _fixed_default(field: FieldInfo) -> Object:
    """The default that a field's factory makes, if it is always the same.

    Pydantic leaves out what a factory makes. An empty list is the same for every run; a time or an id is not.
    """
    with suppress(ValueError):  # The factory needs the other fields, or its value is not JSON.
        if field.default_factory:
            made = field.get_default(call_default_factory=True)
            is_collection = isinstance(made, list | dict | set | tuple | BaseModel)
            if is_collection and made == field.get_default(call_default_factory=True):
                return {"default": json_of(made)}
    return {}


FunctionName = Annotated[Name, WrapValidator(function_name)]
FlowName = Annotated[Name, WrapValidator(flow_name)]
Schema = Annotated[Object, BeforeValidator(schema_of)]
# For a mapping of schemas, which a model may stand for.
OrModel = BeforeValidator(field_schemas_of)
