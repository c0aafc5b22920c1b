import pytest

from tests.support.flows import steps_of
from tests.support.ftp import LOGIN, ftp_server
from tests.support.mail import Mail


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ("email: {connection: mail, to: gone@example.com, subject: Hi}", "bad_request"),
        ("slack: {url: $URL/gone, text: Hi}", "not_found"),
        ("discord: {url: $URL/gone, text: Hi}", "not_found"),
        ("ftp: {connection: ftp, get: gone}", "not_found"),
        ("file: {read: gone}", "not_found"),
        ("attachment: {url: $URL/gone}", "not_found"),
        ("dataset: {read: gone}", "not_found"),
        ("html: {page: <p>, fields: {a: .gone}}", "missing_value"),
        ("script: gone", "script_error"),
    ],
)
async def test_each_connector_can_fail_and_be_continued(flows, service, step, code):
    service.on("/gone", 404)
    with Mail() as mail, ftp_server(flows.folder) as url:
        mail.refuse["gone@example.com"] = "550 No such user"
        flows.write(
            "catchflow", f"connections: {{mail: {mail.connection()}, ftp: {{url: '{url}', {LOGIN}}}}}"
        )
        record = await flows.run(
            f"steps: [{{id: it, {step}, on_error: continue}}]\n"
            + "output: ['{{ it }}', '{{ it_error.code }}']"
        )
    assert (record["status"], record["output"]) == ("completed_with_errors", [None, code])
    assert steps_of(record)["it"]["continued"]
