"""An HTTP request and its response, as the steps that speak HTTP handle them."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import httpx

from catchflow.language.values.charsets import decode_text

# These are no lists, so a comma can't join two of them. The last one counts.
_SINGLE = ("content-type", "content-length", "content-disposition", "location", "retry-after", "set-cookie")
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(slots=True)
class Request:
    """An HTTP request, ready to be sent."""

    method: str
    url: httpx.URL
    # By their names in lower case.
    headers: dict[str, str]
    body: bytes = b""


class Response:
    """A response whose head has arrived. `read` gives the next piece of its body, and b"" at the end."""

    __slots__ = ("close", "cookies", "headers", "read", "status", "url")

    def __init__(
        self,
        status: int,
        headers: Iterable[tuple[bytes, bytes]],
        url: httpx.URL,
        read: Callable[[], Awaitable[bytes]],
        close: Callable[[], object],
    ) -> None:
        self.status, self.url, self.read, self.close = status, url, read, close
        # By their names in lower case.
        self.headers: dict[str, str] = {}
        # Each Set-Cookie header.
        self.cookies: list[str] = []
        for raw_name, raw_value in headers:
            name, value = raw_name.decode("latin-1").lower(), _header_text(raw_value)
            if name == "set-cookie":
                self.cookies.append(value)
            is_list = name in self.headers and name not in _SINGLE
            self.headers[name] = f"{self.headers[name]}, {value}" if is_list else value

    @classmethod
    def whole(cls, status: int, headers: dict[str, str], body: bytes) -> "Response":
        """A response that no server has sent, such as a mock's."""
        pieces = iter([body])

        async def read() -> bytes:
            return next(pieces, b"")

        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        return cls(status, encoded, httpx.URL(), read, lambda: None)

    @property
    def is_redirect(self) -> bool:
        return self.status in _REDIRECTS and "location" in self.headers

    @property
    def status_line(self) -> str:
        """Such as "404 Not Found"."""
        return f"{self.status} {httpx.codes.get_reason_phrase(self.status)}".strip()


def _header_text(value: bytes) -> str:
    """Decode a header's value. Servers write UTF-8 today, and HTTP's own encoding is Latin-1."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        # With the space, bytes that look like a byte order mark are not taken for one.
        return decode_text(b" " + value, encoding="latin1")[1:]
