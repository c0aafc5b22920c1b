import json

import pytest

from catchflow.activities.kinds.messages import mail as email
from catchflow.storage.attachments import put_upload
from tests.support.certificates import server_tls
from tests.support.mail import PASSWORD, Mail

LOGIN = f"auth: {{basic: {{username: bot, password: {PASSWORD}}}}}"
HELLO = "steps: [{email: {connection: mail, to: a@example.com, subject: Hi, body: Hello}}]"


def connect(flows, mail, extra=""):
    flows.write("catchflow", f"connections: {{mail: {mail.connection(extra)}}}")


@pytest.fixture
def mail(flows):
    with Mail(data_size_limit=100_000) as mail:
        connect(flows, mail)
        yield mail


async def test_a_connection_and_an_address_are_enough_for_a_readable_alert(flows, mail, service):
    service.on("/orders", 404)
    record = await flows.run(
        """
        on_failure: {notify: [{email: {connection: mail, to: ops@example.com}}]}
        steps: [{id: order, http: {url: $URL/orders}}]
        """,
        submission={"id": "42"},
    )
    (message,) = mail.messages
    assert (message["Subject"], message.recipients) == (
        "main failed at order: not_found",
        ["ops@example.com"],
    )
    for part in (record["error"]["message"], record["url"], f"resume {record['id']}", "Submission: 42"):
        assert part in message.get_content()


async def test_an_html_mail_has_its_text_too_and_data_is_text_in_both(flows, mail):
    await flows.run(
        """
        steps:
          - {id: terms, file: {write: terms.txt, body: Pay soon.}}
          - email:
              connection: mail
              to: a@example.com
              subject: Order
              html: "<h1>Hi</h1><ul>{% for line in input.lines %}<li>{{ line }}</li>{% endfor %}</ul>"
              attachments: "{{ terms }}"
        """,
        {"lines": ["<b>Tea</b>", "R&D"]},
    )
    (message,) = mail.messages
    page, words = (message.get_body([kind]).get_content().strip() for kind in ("html", "plain"))
    assert page == "<h1>Hi</h1><ul><li>&lt;b&gt;Tea&lt;/b&gt;</li><li>R&amp;D</li></ul>"
    assert words.splitlines() == ["Hi", "<b>Tea</b>", "R&D"] and len(list(message.iter_attachments())) == 1


async def test_a_mail_has_its_recipients_and_attachments_and_hides_bcc(flows, mail):
    data = bytes(range(256))
    upload = await put_upload(flows.client.cluster, "../Übersicht\r\n.pdf", "application/pdf", data)
    record = await flows.run(
        """
        steps:
          - email:
              connection: mail
              to: [Jörg A. Müller <j@müller.example>, b@example.com]
              bcc: hidden@example.com
              subject: Grüße
              body: "One\\n.\\nTwo"
              attachments: "{{ input.file }}"
        """,
        {"file": upload},
    )
    (message,) = mail.messages
    (attached,) = message.iter_attachments()
    assert record["output"] == {"message_id": message["Message-ID"], "refused": []}
    assert message.recipients == ["j@xn--mller-kva.example", "b@example.com", "hidden@example.com"]
    assert "hidden" not in str(message) and message["Subject"] == "Grüße"
    assert message.get_body().get_content().split() == ["One", ".", "Two"]
    assert (attached.get_filename(), attached.get_content()) == ("Übersicht__.pdf", data)


@pytest.mark.parametrize("subject", ["Hi\r\nBcc: x@example.com", "=?utf-8?q?Hi=0D=0ABcc:_x@example.com?="])
async def test_data_in_a_subject_adds_no_header(flows, mail, subject):
    await flows.run(HELLO.replace("Hi", "'{{ input.subject }}'"), {"subject": subject})
    (message,) = mail.messages
    assert "Bcc" not in message and "x@example.com" in message["Subject"]


@pytest.mark.parametrize("to", ["a@example.com, b@example.com", "a@example.com\nBcc: b@example.com", "a", ""])
async def test_data_in_an_address_adds_no_recipient(flows, mail, to):
    record = await flows.run(HELLO.replace("a@example.com", "'{{ input.to }}'"), {"to": to})
    assert (record["error"]["code"], mail.messages) == ("invalid_input", [])


@pytest.mark.parametrize("mode", ["starttls", "tls"])
async def test_tls_is_verified_before_the_login(flows, mode):
    with Mail(**{mode: server_tls(flows.folder)}) as mail:
        connect(flows, mail, LOGIN)
        assert ((await flows.run(HELLO))["error"]["code"], mail.logins) == ("tls_error", [])
        connect(flows, mail, f"ca_file: ca.pem, {LOGIN.replace(PASSWORD, 'wrong-password')}")
        record = await flows.run(HELLO)
        assert record["error"]["code"] == "unauthorized" and "wrong-password" not in json.dumps(record)
        connect(flows, mail, f"ca_file: ca.pem, {LOGIN}")
        await flows.run(HELLO)
    assert [message.was_encrypted for message in mail.messages] == [True]


async def test_a_password_never_goes_in_the_clear_to_another_machine(flows, mail, monkeypatch):
    is_private = email.is_private
    assert is_private(False, "127.0.0.1") and is_private(False, "::1") and is_private(True, "192.0.2.1")
    monkeypatch.setattr(email, "is_private", lambda encrypted, _: is_private(encrypted, "192.0.2.1"))
    connect(flows, mail, LOGIN)
    assert ((await flows.run(HELLO))["error"]["code"], mail.logins) == ("tls_error", [])


async def test_a_temporary_refusal_is_retried_and_an_unanswered_mail_is_not(flows, mail):
    mail.replies = ["451 Try later", "drop"]
    error = (await flows.run(HELLO))["error"]
    assert (error["attempts"], error["outcome_unknown"], len(mail.messages)) == (2, True, 1)


async def test_a_written_retry_sends_again_under_the_same_id(flows, mail):
    mail.replies = ["drop"]
    record = await flows.run(f"defaults: {{retry: {{delays: 10ms}}}}\n{HELLO}")
    assert [message["Message-ID"] for message in mail.messages] == [record["output"]["message_id"]] * 2


async def test_a_refused_recipient_stops_a_mail_but_not_an_alert(flows, mail):
    mail.refuse["gone@example.com"] = "550 No such user"
    record = await flows.run(
        """
        on_failure: {notify: [{email: {connection: mail, to: [gone@example.com, ops@example.com]}}]}
        steps: [{email: {connection: mail, to: [a@example.com, gone@example.com], subject: Hi}}]
        """
    )
    assert "refused for gone@example.com: 550" in record["error"]["message"]
    assert [message.recipients for message in mail.messages] == [["ops@example.com"]]


async def test_a_mail_beyond_the_servers_limit_is_not_sent(flows, mail):
    error = (await flows.run(HELLO.replace("Hello", "'{{ input.body }}'"), {"body": "x" * 200_000}))["error"]
    assert (error["code"], error["outcome_unknown"]) == ("too_large", False)
