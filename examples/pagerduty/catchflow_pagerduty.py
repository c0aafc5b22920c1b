"""A notifier that opens a PagerDuty incident when a flow fails, and resolves it when the flow recovers."""

from typing import Literal

from pydantic import Field

from catchflow.kinds import (
    AttemptContext,
    Effect,
    Json,
    LoadContext,
    Name,
    Object,
    StepKind,
    Templated,
    Text,
    notice,
)

EVENTS_API = "https://events.pagerduty.com/v2/enqueue"
MAX_SUMMARY, MAX_DETAILS = 1024, 20_000
# The next success ends these. An alert of any other event has an incident of its own, which a person resolves.
OUTAGE_EVENTS = ("failed", "digest", "overdue", "recovered")


class PagerDuty(StepKind):
    """Opens a PagerDuty incident for a failure, and resolves it on recovery."""

    schemes = ("https", "http")
    credential_fields = ("routing_key",)
    knows_if_sent = True  # `delegate` notes it
    is_notifier = True
    wants_recovery = True

    routing_key: Text = Field(min_length=1, description="The key of a service's Events API v2 integration.")
    connection: Name | None = Field(None, description=f"By default, events go to {EVENTS_API}.")
    severity: Templated[Literal["critical", "error", "warning", "info"]] = "error"
    summary: Text | None = Field(None, description="By default, the alert's title.")
    dedup_key: Text | None = Field(None, max_length=255, description="By default, catchflow/FLOW.")
    alert: Templated[Object] | None = Field(None, description="An on-error flow's input.")

    def effect(self, project: LoadContext) -> Effect:
        # PagerDuty adds an event to the open incident that has its dedup key.
        return "idempotent"

    def as_notifier(self) -> Object:
        return {"alert": "{{ input }}"} | self.written()

    async def perform(self, attempt: AttemptContext) -> Json:
        words, alert = notice(self.alert, self.summary, None), self.alert or {}
        event = "test" if alert.get("test") else alert.get("event") or "failed"
        if event == "approval":
            # Nothing has failed, and nothing would resolve the incident.
            return {"action": None, "dedup_key": None}
        flow = alert["flow_run"].get("flow") if alert else None
        key = self.dedup_key or f"catchflow/{flow or attempt.idempotency_key}"
        key = key if event in OUTAGE_EVENTS else f"{key[:200]}/{event}"
        action = "resolve" if event == "recovered" else "trigger"
        body = {"routing_key": self.routing_key, "event_action": action, "dedup_key": key}
        if action == "trigger":
            body["payload"] = {
                "summary": words.title[:MAX_SUMMARY],
                "source": flow or attempt.run_id,
                "severity": self.severity,
                "custom_details": {"details": words.body[:MAX_DETAILS]},
            }
            body["links"] = [{"href": words.link, "text": "The run"}] if words.link else []
        where = {"connection": self.connection} if self.connection else {"url": EVENTS_API}
        await attempt.delegate("http", {"method": "POST", "json": body, "delivery": True} | where)
        return {"action": action, "dedup_key": key}
