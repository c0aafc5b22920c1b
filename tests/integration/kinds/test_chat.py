import json
import re

import pytest

from catchflow.activities.kinds.messages.notices import notice
from tests.support.service import Reply

NASTY = "<!channel> <@U1> @everyone @here <@&1> [pay](https://evil.example) <https://evil.example|pay> **b** "
RUN = {"id": "sync-1", "flow": "sync", "error": None, "url": "https://ui.example/sync-1", "steps": []}
ERROR = {
    "step": "pay",
    "path": "pay",
    "type": "partner",
    "code": "server_error",
    "message": "It answered 503.",
}
NOTIFY = """
on_failure: {notify: [{slack: {url: $URL/slack}}, {discord: {url: "$URL/discord?thread_id=7"}}]}
steps: [{id: check, fail: "{{ input.why }}"}]
"""


def units(text):
    return len(text.encode("utf-16-le")) // 2


async def test_alerts_link_to_the_run_and_data_mentions_nobody(flows, service):
    record = await flows.run(NOTIFY, {"why": NASTY})
    (slack,), (discord,) = service.calls("/slack"), service.calls("/discord")
    header, section, link = (block["text"] for block in slack.json["blocks"])
    assert header["text"] == slack.json["text"] == "main failed at check: failed"
    assert section["type"] == "plain_text" and "&lt;!channel&gt;" in section["text"]
    assert link["text"] == f"<{record['url']}|Open the run>"
    (embed,) = discord.json["embeds"]
    assert (embed["url"], discord.json["allowed_mentions"]) == (record["url"], {"parse": []})
    assert dict(discord.query) == {"thread_id": "7", "wait": "true"}
    assert "pay" in embed["description"] and not re.search(r"(?<!\\)[<\[*]", embed["description"])
    assert not re.search("@everyone|@here", section["text"] + embed["description"])


@pytest.mark.parametrize("character", ["&", "*", "😀"])
async def test_long_text_is_cut_to_each_services_limits(flows, service, character):
    await flows.run(
        """
        steps:
          - slack: {url: $URL/slack, title: "{{ input.text }}", text: "{{ input.text }}"}
          - discord: {url: $URL/discord, title: "{{ input.text }}", text: "{{ input.text }}"}
        """,
        {"text": character * 5000},
    )
    (embed,) = service.calls("/discord")[0].json["embeds"]
    texts = [block["text"]["text"] for block in service.calls("/slack")[0].json["blocks"]]
    for text, limit in zip(
        [*texts, embed["title"], embed["description"]], (150, 3000, 256, 4096), strict=True
    ):
        assert limit - 5 <= units(text) <= limit
        assert re.fullmatch(r"(&amp;|&|\\?\*|😀)+… \(cut\)", text)


async def test_an_authors_markup_reaches_slack_through_retries_and_beside_secrets(
    flows, service, monkeypatch
):
    monkeypatch.setenv("CATCHFLOW_SECRET_TEAM", "<!S1>")
    service.on("/slack", 503, 200)
    await flows.run(
        """
        steps:
          - {slack: {url: $URL/slack, text: "*Hi* <!here> {{ input.name }}"}, retry: {delays: [1ms]}}
          - slack: {url: $URL/slack, text: "*Hi* <!here> {{ secrets.TEAM }}", title: "*Plain*"}
          - {id: made, set: "*Hi* <!here> {{ input.name }}"}
          - slack: {url: $URL/slack, text: "{{ made }}"}
        """,
        {"name": "<!S1>"},
    )
    *written, made = (call.json["blocks"][-1]["text"] for call in service.calls("/slack"))
    assert written == [{"type": "mrkdwn", "text": "*Hi* <!here> &lt;!S1&gt;", "verbatim": True}] * 3
    assert (made["type"], made["text"]) == ("plain_text", "*Hi* &lt;!here&gt; &lt;!S1&gt;")


async def test_markup_is_the_same_in_a_loop_of_own_activities_and_after_a_resume(flows, service):
    service.on("/slack", 200, 400, 200)
    failed = await flows.run(
        """
        activities: per_step
        steps: [{for_each: [<a>, <b>], steps: [{slack: {url: $URL/slack, text: "_{{ item }}_"}}]}]
        """
    )
    assert (await flows.resume(failed))["status"] == "completed"
    texts = [call.json["blocks"][0]["text"] for call in service.calls("/slack")]
    assert [(text["type"], text["text"]) for text in texts] == [("mrkdwn", f"_&lt;{x}&gt;_") for x in "abb"]


async def test_a_rate_limit_is_retried_and_the_webhooks_url_is_never_shown(flows, service):
    service.on("/hook/*", Reply(429, headers={"Retry-After": "0"}), Reply(404, body="no_service"))
    flows.write("catchflow", "connections: {team: $URL/hook/T0KEN}")
    record = await flows.run("steps: [{slack: {connection: team, text: Hi}, retry: {delays: [1ms, 1ms]}}]")
    assert (record["error"]["code"], record["error"]["attempts"]) == ("not_found", 2)
    assert "T0KEN" not in json.dumps(record)


async def test_a_webhook_that_leads_to_a_web_page_has_not_delivered(flows, service):
    service.on("/hook", Reply(302, headers={"Location": "/welcome"}))
    assert (await flows.run("steps: [{slack: {url: $URL/hook, text: Hi}}]"))["error"][
        "code"
    ] == "bad_redirect"


@pytest.mark.parametrize(
    ("alert", "title", "says"),
    [
        ({"flow_run": RUN | {"error": ERROR}}, "sync failed at pay: server_error", "catchflow resume sync-1"),
        (
            {"flow_run": RUN | {"error": ERROR | {"outcome_unknown": True}}},
            "sync failed at pay: server_error",
            "and how to go on: catchflow show sync-1",
        ),
        ({"test": True}, "[TEST] sync failed", "Nothing has failed"),
        ({"event": "recovered"}, "sync has recovered", "catchflow show sync-1"),
        ({"event": "stuck", "note": "No worker took it."}, "sync is stuck", "No worker took it."),
        ({"event": "paused"}, "sync is paused", "catchflow unpause sync"),
        (
            {
                "event": "completed_with_errors",
                "flow_run": RUN | {"steps": [{"path": "pay", "error": ERROR}]},
            },
            "sync completed with errors",
            "pay: It answered 503.",
        ),
        (
            {"event": "approval", "approval": {"step": "ok", "message": "Pay?", "expires_at": None}},
            "sync is waiting for approval",
            "catchflow approve sync-1\nTo reject: catchflow reject sync-1",
        ),
        (
            {
                "event": "digest",
                "digest": {
                    "flow": "sync",
                    "code": "timeout",
                    "count": 2,
                    "run_ids": ["a", "b"],
                    "since": "noon",
                },
            },
            "sync failed 2 more times: timeout",
            "Runs since noon:\na\nb",
        ),
        ({"flow_run": RUN | {"id": "a; echo b"}}, "sync failed", "catchflow resume 'a; echo b'"),
    ],
)
def test_each_event_reads_well(alert, title, says):
    said = notice({"flow_run": RUN} | alert, None, None)
    assert (said.title, said.link) == (title, RUN["url"])
    assert says in said.body and "None" not in said.body
