"""What a dry run shows in place of a step."""

from catchflow.language.expressions import Path, Scope, parse, render
from catchflow.language.kinds.masking import masked
from catchflow.language.plan import Node
from catchflow.language.values import Json, text


def shown(node: Node, scope: Scope) -> tuple[Json, str]:
    """The step's fields and a line about them. Expressions that use secrets or unknown outputs stay as written."""
    body = node.body
    as_written = {tuple(at) for at in body["as_written"]}

    def evaluated(value: Json, at: Path) -> Json:
        if at in as_written:
            return value
        if isinstance(value, dict):
            return {key: evaluated(item, (*at, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [evaluated(item, (*at, index)) for index, item in enumerate(value)]
        return parse(value).url(scope) if at == ("url",) and "{{" in value else render(value, scope)

    fields = masked(body["kind"], evaluated(body["fields"], ()))
    if isinstance(fields, dict):
        fields = {name: fields[name] for name in ("method", "url") if name in fields} | fields
    return fields, body["why"] + ("." if fields is None else f": {body['kind']} {text(fields)}")
