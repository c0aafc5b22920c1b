"""Reads a Link header (RFC 8288). httpx's own reader splits a URL at `;`, and keeps `rel="next last"` as one."""

import re
from contextlib import suppress
from urllib.parse import urljoin

_PARAMETER = re.compile(r'\s*+;\s*+([^\s=;,<]*+)\s*+(?:=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^;,<]*+)))?')
_LINK = re.compile(rf"<([^<>]*+)>((?:{_PARAMETER.pattern})*)")


def links_in(header: str, base: str) -> dict[str, str]:
    """The first URL of each relation, resolved against `base`."""
    links: dict[str, str] = {}
    for link in _LINK.finditer(header):
        found = _PARAMETER.findall(link[2])
        parameters = {name.lower(): quoted or bare for name, quoted, bare in reversed(found)}
        # With an anchor, it is a link of another resource.
        for relation in () if parameters.get("anchor") else parameters.get("rel", "").lower().split():
            with suppress(ValueError):
                links.setdefault(relation, urljoin(base, link[1].strip()))
    return links
