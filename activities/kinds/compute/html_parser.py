"""The program behind the `html` step: its fields come in as JSON, and its output or error goes out.

It imports nothing of Catchflow's, so that it starts in a few hundredths of a second.
"""

import base64
import json
import resource
import sys
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

_UNSEEN = {"head", "script", "style", "noscript", "template", "svg", "iframe"}
_BLOCKS = {"address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div", "dl", "dt"}
_BLOCKS |= {"fieldset", "figcaption", "figure", "footer", "form", "header", "hr", "legend", "li", "main"}
_BLOCKS |= {"nav", "ol", "option", "p", "pre", "section", "summary", "table", "tr", "ul"}
_BLOCKS |= {"h1", "h2", "h3", "h4", "h5", "h6"}


class RefusedError(Exception):
    """The page can't be used as the step asks. It holds the arguments of a StepError."""


def readable_text(page: str) -> str:
    """The text of an HTML page as a reader sees it."""
    body = LexborHTMLParser(page).body
    return _text(body) if body else ""


def _text(root: LexborNode) -> str:
    """What a reader sees, with a line for each block."""
    if root.tag in ("script", "style"):
        return root.text().strip()
    parts: list[str] = []
    # With whether it is inside <pre>. Text stands for the end of an element.
    todo: list[tuple[LexborNode | str, bool]] = [(root, False)]
    while todo:
        node, keeps_lines = todo.pop()
        if isinstance(node, str):
            parts.append(node)
        elif node.is_text_node:
            words = node.text_content or ""
            parts.append(words if keeps_lines else words.replace("\n", " "))
        elif node.is_element_node and (node is root or not (node.tag in _UNSEEN or "hidden" in node.attrs)):
            gap = "\n" if node.tag in _BLOCKS else " " if node.tag in ("td", "th") else ""
            children = [gap, *node.iter(include_text=True), gap]
            todo += [(child, keeps_lines or node.tag == "pre") for child in reversed(children)]  # type: ignore[misc]
    lines = (" ".join(line.split()) for line in "".join(parts).split("\n"))
    return "\n".join(filter(None, lines))


def _fields(
    fields: dict[str, Any], within: LexborNode | LexborHTMLParser, base: str | None
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, field in fields.items():
        css, attribute = field["css"], field["attribute"]
        try:
            nodes = [node for node in within.css(css) if not attribute or attribute in node.attrs]
        except SelectolaxError:
            message = f"The field {name!r} has a selector that is not CSS: {css!r}."
            raise RefusedError({"code": "invalid_input", "message": message, "type": "validation"}) from None
        if field["all"]:
            found[name] = [_value(field, node, base) for node in nodes]
        elif nodes or field["optional"]:
            found[name] = _value(field, nodes[0], base) if nodes else None
        else:
            message = (
                f"The page has no {css!r}{f' with {attribute}' * bool(attribute)} for the field {name!r}."
            )
            hint = "If it may be missing, give the field `optional: true`."
            raise RefusedError(
                {"code": "missing_value", "message": message, "type": "data", "suggestion": hint}
            )
    return found


def _value(field: dict[str, Any], node: LexborNode, base: str | None) -> Any:
    if field["fields"]:
        return _fields(field["fields"], node, base)
    if not field["attribute"]:
        return _text(node)
    value = node.attrs[field["attribute"]] or ""
    return _absolute(base, value) if field["attribute"] in ("href", "src", "action") else value


def _absolute(base: str | None, link: str) -> str:
    with suppress(ValueError):
        return urljoin(base, link.strip()) if base else link
    return link


def _output(job: dict[str, Any]) -> Any:
    body = job["page"]["body"]
    # Runs of 0.3.0 and before hold bytes for a page that names its character set only inside itself.
    is_bytes = bool(job["page"]["encoding"])
    page = LexborHTMLParser(
        base64.b64decode(body) if is_bytes else body.removeprefix("\ufeff"), encoding=is_bytes
    )
    if not job["fields"]:
        title = page.css_first("head > title")
        return {"title": title and _text(title), "text": _text(page.body) if page.body else ""}
    base, declared = job["base"], page.css_first("base[href]")
    if base and declared:
        base = _absolute(base, declared.attrs["href"] or "")
    return _fields(job["fields"], page, base)


def main() -> None:
    """Read one job from standard input, and do it within its limits of memory and time."""
    job = json.load(sys.stdin.buffer)
    limits = job["limits"]
    # The limit of time is for when the worker has died, and can't end this process.
    for kind, limit in (
        (resource.RLIMIT_AS, limits["memory"]),
        (resource.RLIMIT_CPU, int(limits["seconds"]) + 2),
    ):
        with suppress(ValueError, OSError):  # macOS has no limit of address space.
            resource.setrlimit(kind, (limit, limit))
    try:
        answer = json.dumps({"output": _output(job)}, ensure_ascii=False).encode()
        if len(answer) > limits["bytes"]:
            message = "What the selectors pick from the page is larger than a step's output may be."
            raise RefusedError({"code": "too_large", "message": message, "type": "resource"})
    except RefusedError as refusal:
        answer = json.dumps({"error": refusal.args[0]}).encode()
    except SelectolaxError:
        raise MemoryError from None  # HTML has no syntax errors.
    sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    main()
