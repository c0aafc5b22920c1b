"""The examples as they are, but for the addresses of their servers."""

import json
import shutil
from pathlib import Path

from tests.support import ftp, mail
from tests.support.certificates import server_tls
from tests.support.models import completion
from tests.support.service import Reply

EXAMPLES = Path(__file__).parents[3] / "examples"


def copy_example(name, flows, replacements):
    shutil.copytree(EXAMPLES / name, flows.folder, dirs_exist_ok=True)
    settings = (flows.folder / "catchflow.yaml").read_text()
    for theirs, ours in replacements.items():
        settings = settings.replace(theirs, ours)
    assert ".example.com" not in settings
    (flows.folder / "catchflow.yaml").write_text(settings)


def test_the_ftp_check_mails_operations_only_when_it_cannot_list(flows, tmp_path):
    outbox = tmp_path / "remote/outbox"
    outbox.mkdir(parents=True)
    (outbox / "orders.csv").touch()
    flows.env |= {
        "CATCHFLOW_SECRET_FTP_PASSWORD": ftp.PASSWORD,
        "CATCHFLOW_SECRET_MAIL_PASSWORD": mail.PASSWORD,
    }
    with (
        ftp.ftp_server(outbox.parent, flows.folder / "ftp.pem") as url,
        mail.Mail(starttls=server_tls(flows.folder)) as smtp,
    ):
        servers = {
            "ftps://files.example.com": f"{url}\n    ca_file: ftp.pem",
            "smtp://mail.example.com:587": f"{smtp.url}\n    ca_file: ca.pem",
        }
        copy_example("ftp-check", flows, servers)
        listed = flows.command("run", "ftp-check.yaml", "--json")
        assert (listed.json["output"], smtp.messages) == (["orders.csv"], [])
        shutil.rmtree(outbox)
        failed = flows.command("run", "ftp-check.yaml", "--json")
    assert failed.returncode == 1
    assert {(m["To"], m["Subject"]) for m in smtp.messages} == {
        ("operations@example.com", "ftp-check failed at entries: not_found")
    }
    assert failed.json["error"]["message"] in smtp.messages[0].get_content()


def test_pages_are_summarized_into_one_dataset_and_their_failures_into_another(flows, service):
    def model(request):
        system, user = (message["content"] for message in request.json["messages"])
        if request.headers["Authorization"] != "Bearer llm-key-4711":
            return 401
        if "refuse" in user:
            return completion(None, refusal="No.")
        if "long" in user and request.json["model"] == "small":
            return completion('{"summary": "It', finish_reason="length")
        return completion(
            json.dumps({"summary": f"{request.json['model']}: {user} {system.splitlines()[1]}"})
        )

    for name, text in (("tea", "Tea is green."), ("odd", "Please refuse."), ("saga", "It is long.")):
        page = f"<title>{name}</title><script>track()</script><p>{text}"
        service.on(f"/{name}", Reply(body=page, headers={"Content-Type": "text/html"}))
    service.on("/gone", 404)
    service.on("/search", lambda request: {"passages": [f"A note on {request.query['q']}."]})
    service.on("/v1/chat/completions", model)
    copy_example(
        "summarize-pages",
        flows,
        dict.fromkeys(("https://llm.example.com", "https://knowledge.example.com"), service.url),
    )
    tea, gone, odd, saga = urls = [f"{service.url}/{name}" for name in ("tea", "gone", "odd", "saga")]
    record = flows.command(
        "run",
        "summarize-pages.yaml",
        "--json",
        "--input",
        json.dumps({"urls": urls}),
        CATCHFLOW_SECRET_LLM_KEY="llm-key-4711",
    ).json
    assert (record["status"], record["output"]) == (
        "completed_with_errors",
        {"summarized": 2, "failed": 2, "tokens": 4 * 42},
    )
    flows.write(
        "report",
        """
        steps:
          - {id: good, dataset: {read: summaries}}
          - {id: bad, dataset: {read: failed-pages, columns: [url, step, code]}}
        output: "{{ good.rows | sort(attribute='title') + bad.rows }}"
        """,
    )
    assert flows.command("run", "report.yaml", "--json").json["output"] == [
        {"url": saga, "title": "saga", "summary": "large: It is long. A note on saga."},
        {"url": tea, "title": "tea", "summary": "small: Tea is green. A note on tea."},
        {"url": gone, "step": "page", "code": "not_found"},
        {"url": odd, "step": "answer", "code": "refused"},
    ]
