"""Another package's kinds, written against `catchflow.kinds` alone."""

import json

from pydantic import Field

from catchflow.kinds import (
    AttemptContext,
    Json,
    Name,
    Object,
    StepError,
    StepKind,
    Text,
    TriggerContext,
    TriggerKind,
    notice,
)


class Pager(StepKind):
    """Pages whoever is on call."""

    schemes = ("http", "https")
    credential_fields = ("routing",)
    default_timeout = 120
    error_codes = ("nobody_on_call",)
    knows_if_sent = True
    is_notifier = True

    connection: Name
    routing: str
    summary: Text | None = Field(None, description="What the page says.")
    alert: Json = None

    def as_notifier(self) -> Object:
        return {"alert": "{{ input }}"} | self.written()

    async def perform(self, attempt: AttemptContext) -> Json:
        page = {"routing": self.routing, "summary": notice(self.alert, self.summary, None).title}
        answer = await attempt.delegate(
            "http", {"method": "POST", "connection": self.connection, "json": page}
        )
        if not answer["body"].get("paged"):
            raise StepError("nobody_on_call", f"Nobody answers for {self.routing}.", type="partner")
        return {"paged": answer["body"]["paged"]}


class Siren(StepKind):
    """The least that a kind can say. It never notes that it has sent anything."""

    shorthand_field = "tone"

    tone: str

    async def perform(self, attempt: AttemptContext) -> Json:
        with (attempt.root / "sounded").open("a") as file:
            file.write(f"{json.dumps(self.tone)}\n")
        raise attempt.unanswered("timeout", "heard no echo")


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
