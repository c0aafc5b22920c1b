"""The way to another system, for a step or a trigger: its connection, its secrets, and the policy on hosts."""

import asyncio
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from catchflow.activities.connections.secrets import finders
from catchflow.activities.resources import Resources
from catchflow.language.errors import StepError
from catchflow.language.expressions import Scope, parse, render_fields, templates_in, uses_of
from catchflow.language.kinds.context import P
from catchflow.language.masking.redaction import Finder, Redactor, WholeTextFinder
from catchflow.language.models.connections import Connection
from catchflow.language.values import Object, nearest, text
from catchflow.language.variables import VariableStore

_SECRET_EXPRESSION = re.compile(r"\{\{(?:(?!\}\}).)*\bsecrets\b.*?\}\}", re.DOTALL)


class ConnectionResolver:
    """The `ConnectionContext` of a worker. It remembers the secrets that it gives out, to redact them."""

    def __init__(self, resources: Resources, doing: str) -> None:
        self.resources = resources
        self.doing = doing
        self._hidden: set[str] = set()
        # Only whole, since an expression may join a secret with ordinary data.
        self._derived: dict[str, Finder] = {}

    @property
    def root(self) -> Path:
        return self.resources.project.root

    @property
    def variables(self) -> VariableStore:
        return self.resources.variables

    @property
    def redact(self) -> Redactor:
        return Redactor(*self._finders())

    def _finders(self) -> list[Finder]:
        known = self.resources.secrets.distinctive
        return [*finders(known), *finders(frozenset(self._hidden - known)), *self._derived.values()]

    def hide(self, *credentials: str | None) -> None:
        self._hidden.update(filter(None, credentials))

    def connection(self, name: str) -> Connection:
        known = self.resources.project.settings.connections
        self.resources.project.settings.policy.check_connection(name)
        if name not in known:
            message = f"The worker's catchflow.yaml has no connection {name!r}{nearest(name, known)}."
            raise StepError("unknown_connection", message, type="validation")
        # A rate limit is in the step's plan, and no longer has the form that it was written in.
        written = {key: value for key, value in known[name].written().items() if key != "rate_limit"}
        return Connection.model_validate(self._resolved(written, {}))

    def secret(self, name: str) -> str:
        self.hide(value := self.resources.secrets[name])
        return value

    def pool(self, create: Callable[[], P]) -> P:
        return self.resources.pool(create)

    def check_host(self, host: str, resolved: str | None = None, *, proxied: bool = False) -> None:
        self.resources.project.settings.policy.check_host(host, resolved, proxied=proxied)

    async def addresses(self, host: str, port: int) -> list[str]:
        self.check_host(host)
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        for address in addresses:
            self.check_host(host, address)
        return addresses

    def _resolved(self, fields: Object, scope: Scope, markup_fields: tuple[str, ...] = ()) -> Object:
        names = {str(path[1]) for path in uses_of(fields) if path[0] == "secrets"}
        secrets = {name: self.secret(name) for name in names}
        scope = {**scope, "secrets": secrets}
        # What a filter makes of a secret is as good as the secret.
        for _, template in templates_in(fields):
            for expression in _SECRET_EXPRESSION.findall(template):
                with suppress(ValueError, StepError):
                    if (made := text(parse(expression).value(scope))) not in self._hidden:
                        self._derived[made] = WholeTextFinder([made])
        try:
            return render_fields(fields, scope, markup_fields)
        except StepError as failure:
            if failure.error["code"] == "missing_value":
                raise
            # The reason may quote part of a secret.
            raise StepError.of(
                failure.error, message=failure.error["message"].split("`: ")[0] + "`."
            ) from None
