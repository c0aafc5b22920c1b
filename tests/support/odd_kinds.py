"""Kinds of another package that examples/pagerduty doesn't show: careless ones, broken ones and a trigger."""

import asyncio
import json
from contextlib import closing

from catchflow.kinds import AttemptContext, Json, Name, StepError, StepKind, TriggerContext, TriggerKind


class Siren(StepKind):
    """The least that a kind can say. It never notes that it has sent anything."""

    shorthand_field = "tone"
    default_timeout = 120
    error_codes = ("too_loud",)

    tone: str

    async def perform(self, attempt: AttemptContext) -> Json:
        with (attempt.root / "sounded").open("a") as file:
            file.write(f"{json.dumps(self.tone)}\n")
        raise attempt.unanswered("timeout", "heard no echo")


class Careless(StepKind):
    """It passes the host policy by, shows its key, and lets a network error out."""

    connection: Name
    key: str

    async def perform(self, attempt: AttemptContext) -> Json:
        host, port = attempt.connection(self.connection).url.removeprefix("http://").split(":")
        reader, writer = await asyncio.open_connection(host, int(port))
        with closing(writer):
            writer.write(b"POST /orders HTTP/1.0\r\n\r\n")
            await reader.read()
        return self.key


class Unfinished(StepKind):
    pass


class Misspelt(Siren):
    credential_fields = ("tune",)


class Spool(TriggerKind):
    """Each JSON file in a folder starts one run."""

    folder: str

    async def listen(self, trigger: TriggerContext) -> None:
        files = sorted((trigger.root / self.folder).iterdir())
        trigger.listening()
        for file in files:
            key = (self.folder, file.name)
            try:
                await trigger.start(json.loads(file.read_text()), key=key)
                trigger.handled()
            except StepError as failure:
                await trigger.keep(key, file.read_text(), failure.error)
                trigger.handled(is_rejected=True)
            file.unlink()
