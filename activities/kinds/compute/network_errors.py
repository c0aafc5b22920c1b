"""Tells which of a custom step's exceptions mean that another system gave no answer."""

# By package and class, so that none has to be imported. Their subclasses count too.
_CODES = {
    "builtins.TimeoutError": "timeout",
    "builtins.ConnectionError": "connection_failed",
    "requests.Timeout": "timeout",
    "requests.ConnectionError": "connection_failed",
    "httpx.TimeoutException": "timeout",
    "httpx.NetworkError": "connection_failed",
    "httpx.RemoteProtocolError": "connection_failed",
    "aiohttp.ClientConnectionError": "connection_failed",
}


def unanswered_code(error: BaseException) -> str | None:
    """`timeout` or `connection_failed` if the exception means that, or else None."""
    # urllib wraps whatever the socket raised.
    if type(error).__name__ == "URLError" and isinstance(reason := getattr(error, "reason", None), OSError):
        error = reason
    names = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(error).__mro__}
    codes = {_CODES[name] for name in names & _CODES.keys()}
    return "timeout" if "timeout" in codes else next(iter(codes), None)
