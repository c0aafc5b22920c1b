"""Reads Set-Cookie headers as browsers do (RFC 6265). Python's own reader drops those with new attributes."""

from collections.abc import Iterable


def cookies_in(headers: Iterable[str]) -> dict[str, str]:
    """The cookies that Set-Cookie headers set, by name, spelt as they must be sent back."""
    pairs = (header.partition(";")[0].partition("=") for header in headers)
    return {name.strip(): value.strip() for name, equals, value in pairs if equals and name.strip()}
