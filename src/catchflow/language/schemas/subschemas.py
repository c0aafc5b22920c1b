"""A JSON Schema as a graph: which of its subschemas apply to a value, and which to the value's parts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote, urldefrag, urljoin

from catchflow.language.values import Json, Object

ROOT_URI = "https://catchflow.invalid/schema"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# Keywords that hold subschemas by name, and those that hold one or a list.
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_FOR_THE_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
_FOR_ITEMS = {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
_FOR_FIELDS = {"patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"}
_HOLDERS = _BY_NAME | _FOR_THE_VALUE | _FOR_ITEMS | _FOR_FIELDS

Steps = tuple[str | int, ...]


@dataclass(eq=False)
class Subschema:
    """One schema inside a JSON Schema. `below` has those that it holds or refers to, by keyword."""

    written: Json
    # The keywords that count in its draft.
    keywords: Object
    pointer: str
    base: str
    # By keyword, and then by name or index. A keyword's only subschema is under None.
    below: dict[str, dict[str | int | None, "Subschema"]] = field(default_factory=dict)

    @property
    def names_a_meta_schema(self) -> bool:
        return "$ref" in self.keywords and "$ref" not in self.below

    @property
    def required(self) -> list[Json]:
        return names if isinstance(names := self.keywords.get("required"), list) else []

    def beside(self) -> Iterator["Subschema"]:
        """The subschemas that may apply to the same value."""
        for keyword, found in self.below.items():
            if keyword in _FOR_THE_VALUE or keyword in _REFERENCES:
                yield from found.values()

    def applied(self, value: Json) -> Iterator[tuple["Subschema", Json, Steps, bool]]:
        """Each subschema that may apply, with its part of the value, the way there, and whether the part must
        fit it.
        """
        for keyword, found in self.below.items():
            if keyword in _FOR_THE_VALUE or keyword in _REFERENCES:
                yield from ((each, value, (), keyword in ("allOf", "$ref")) for each in found.values())
            elif keyword in _FOR_ITEMS and isinstance(value, list):
                yield from self._to_items(keyword, value)
            elif (keyword == "properties" or keyword in _FOR_FIELDS) and isinstance(value, dict):
                yield from self._to_fields(keyword, value)

    def _to_items(self, keyword: str, items: list[Json]) -> Iterator[tuple["Subschema", Json, Steps, bool]]:
        found, first = self.below[keyword], len(self.below.get("prefixItems", ()))
        for index, item in enumerate(items):
            if each := found.get(index):
                yield each, item, (index,), True
            elif each := found.get(None):
                yield each, item, (index,), keyword == "items" and index >= first

    def _to_fields(self, keyword: str, fields: Object) -> Iterator[tuple["Subschema", Json, Steps, bool]]:
        found, named = self.below[keyword], self.below.get("properties", {})
        if keyword == "properties":
            yield from ((each, fields[key], (key,), True) for key, each in found.items() if key in fields)
            return
        is_for_the_rest = keyword == "additionalProperties"
        must_fit = is_for_the_rest and "patternProperties" not in self.keywords
        for key, part in fields.items():
            if not (is_for_the_rest and key in named):
                for each in found.values():
                    yield each, key if keyword == "propertyNames" else part, (key,), must_fit


class _Reader:
    def __init__(self, draft: str) -> None:
        self._draft = draft
        self.by_pointer: dict[str, Subschema] = {}
        self.by_uri: dict[str, Subschema] = {}
        self.unlinked: list[Subschema] = []

    def read(self, schema: Json, pointer: str, base: str) -> Subschema:
        if known := self.by_pointer.get(pointer):
            return known
        keywords = self._in_force(schema) if isinstance(schema, dict) else {}
        id = keywords.get("$id", keywords.get("id"))
        uri = _joined(base, id) if isinstance(id, str) else base
        found = self.by_pointer[pointer] = Subschema(schema, keywords, pointer, urldefrag(uri).url)
        self.unlinked.append(found)
        anchors = [
            f"{found.base}#{keywords[key]}" for key in ("$anchor", "$dynamicAnchor") if key in keywords
        ]
        for name in (base, uri, *anchors):
            self.by_uri.setdefault(name, found)
        for keyword, held in keywords.items():
            if keyword in _HOLDERS:
                found.below[keyword] = self._held(held, keyword, found)
        return found

    def _in_force(self, schema: Object) -> Object:
        is_up_to_7 = "/draft-0" in self._draft
        if is_up_to_7 and "$ref" in schema:
            return {key: schema[key] for key in ("$ref", "definitions") if key in schema}
        if is_up_to_7 or "/2019-09/" in self._draft:
            return {key: held for key, held in schema.items() if key != "prefixItems"}
        return schema

    def _held(self, held: Json, keyword: str, parent: Subschema) -> dict[str | int | None, Subschema]:
        pointer = f"{parent.pointer}/{keyword}"
        if isinstance(held, list) or (keyword in _BY_NAME and isinstance(held, dict)):
            pairs = enumerate(held) if isinstance(held, list) else held.items()
            return {key: self.read(each, f"{pointer}/{_escaped(key)}", parent.base) for key, each in pairs}
        return {None: self.read(held, pointer, parent.base)}

    def link(self, source: Subschema) -> None:
        for keyword in _REFERENCES:
            reference = source.keywords.get(keyword)
            if isinstance(reference, str) and (target := self._target(_joined(source.base, reference))):
                source.below[keyword] = {None: target}

    def _target(self, uri: str) -> Subschema | None:
        """The subschema that a URI names.

        None for a meta-schema, and for a mistake, which the validator reports.
        """
        base, fragment = urldefrag(uri)
        if not (fragment := unquote(fragment)).startswith("/"):
            return self.by_uri.get(f"{base}#{fragment}" if fragment else base)
        if not (document := self.by_uri.get(base)):
            return None
        schema = document.written
        try:
            for step in fragment.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                schema = schema[int(key) if isinstance(schema, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
        return self.read(schema, document.pointer + fragment, base)


def _joined(base: str, reference: str) -> str:
    """Resolve a reference against its base. `urljoin` would drop a base such as urn:shop:order."""
    return base + reference if reference.startswith("#") else urljoin(base, reference).removesuffix("#")


def _escaped(key: str | int) -> str:
    return str(key).replace("~", "~0").replace("/", "~1")


def subschemas(schema: Object) -> list[Subschema]:
    """Every subschema of a schema, the root first. Raises ValueError for a broken URI."""
    reader = _Reader(str(schema.get("$schema")))
    reader.read(schema, "", ROOT_URI)
    while reader.unlinked:
        reader.link(reader.unlinked.pop())
    return list(reader.by_pointer.values())
