"""A kind of step that opens a ticket at a help desk."""

from catchflow.kinds import AttemptContext, Json, Name, StepKind, Text


class Ticket(StepKind):
    """Opens a ticket at the help desk, and gives what the desk answers."""

    schemes = ("https", "http")
    knows_if_sent = True  # `delegate` notes when the request has left

    connection: Name
    title: Text

    async def perform(self, attempt: AttemptContext) -> Json:
        request = {"method": "POST", "connection": self.connection, "url": "tickets"}
        answer = await attempt.delegate("http", request | {"json": {"title": self.title}})
        return answer["body"]
