"""The shipped conformance tests, over every built-in kind."""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import aio_pika
import pytest
from temporalio import activity
from temporalio.worker import Worker

from catchflow.language.kinds import ACTIONS, LISTENERS
from catchflow.testing.conformance import NetworkStepTests, NotifierTests, Sample, StepTests, TriggerTests
from tests.support import ftp, mail
from tests.support.models import completion
from tests.support.postgres import PASSWORD

TOKEN = "token-4711-abcdefgh"


def test_every_built_in_kind_is_here():
    classes = [each for name, each in globals().items() if name.startswith("Test")]
    for kinds, base in ((ACTIONS, StepTests), (LISTENERS, TriggerTests)):
        built_in = {name for name, kind in kinds.items() if kind.__module__.startswith("catchflow.")}
        assert {each.kind for each in classes if issubclass(each, base)} == built_in


def waited(coroutine):
    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, coroutine).result()


class OverHttp(NetworkStepTests):
    is_write = True

    @pytest.fixture
    def sample(self, service):
        service.on("/chat/completions", completion("Hi."))
        return Sample(
            fields={"connection": "web"} | self.fields,
            connections={"web": {"url": "http://$SERVER", "auth": {"bearer": TOKEN}}},
            server=f"127.0.0.1:{service.port}",
            credentials=[TOKEN],
            writes=(lambda: len(service.requests)) if self.is_write else None,
        )


class TestHttp(OverHttp, NotifierTests):
    kind, fields = "http", {"method": "POST", "url": "orders", "query": {"a": 1}, "headers": {"b": "c"}}


class TestSlack(OverHttp, NotifierTests):
    kind, fields = "slack", {"title": "Done", "text": "All of it"}


class TestDiscord(OverHttp, NotifierTests):
    kind, fields = "discord", {"title": "Done", "text": "All of it"}


class TestAttachment(OverHttp):
    kind, fields, is_write = "attachment", {"url": "invoice", "name": "a.json"}, False


class TestLlm(OverHttp):
    kind, is_write = "llm", False
    fields = {"model": "small", "prompt": "Hello", "messages": [], "schema": None, "options": {}}


class TestEmail(NetworkStepTests, NotifierTests):
    kind = "email"

    @pytest.fixture
    def sample(self):
        login = {"basic": {"username": "bot", "password": mail.PASSWORD}}
        with mail.Mail() as smtp:
            yield Sample(
                fields={
                    "connection": "mail",
                    "to": "ops@example.com",
                    "subject": "Done",
                    "body": "All of it",
                },
                connections={"mail": {"url": "smtp://$SERVER", "from": "flows@example.com", "auth": login}},
                server=smtp.url.removeprefix("smtp://"),
                credentials=[mail.PASSWORD],
                writes=lambda: len(smtp.messages),
            )


class TestFtp(NetworkStepTests):
    kind = "ftp"

    @pytest.fixture
    def sample(self, tmp_path):
        def writes():
            if (tmp_path / "a.txt").exists():
                (tmp_path / "a.txt").rename(tmp_path / f"{uuid.uuid4()}.taken")
            return len(list(tmp_path.glob("*.taken")))

        with ftp.ftp_server(tmp_path) as url:
            yield Sample(
                fields={"connection": "files", "put": "a.txt", "body": "Hello"},
                connections={"files": f"ftp://bot:{ftp.PASSWORD}@$SERVER"},
                server=url.removeprefix("ftp://"),
                credentials=[ftp.PASSWORD],
                writes=writes,
            )


class TestSql(NetworkStepTests):
    kind = "sql"

    @pytest.fixture
    def sample(self, postgres):
        with postgres.connect(name := postgres.database()) as own:
            own.execute("create table notes (note text)")
            yield Sample(
                fields={"connection": "db", "execute": "insert into notes values (:a)", "with": {"a": "b"}},
                connections={"db": postgres.url(name, "$SERVER")},
                server=postgres.address,
                credentials=[PASSWORD],
                writes=lambda: own.execute("select count(*) from notes").fetchone()[0],
            )


def on_rabbit(rabbit, **rest):
    connections = {"broker": "amqp://guest:guest@$SERVER/"}
    return Sample(connections=connections, server=f"127.0.0.1:{rabbit.port}", **rest)


class TestAmqp(NetworkStepTests, NotifierTests):
    kind = "amqp"

    @pytest.fixture
    def sample(self, rabbit):
        queue, taken = waited(rabbit.queue()), []

        def writes():
            taken.extend(waited(rabbit.messages(queue)))
            return len(taken)

        fields = {"connection": "broker", "routing_key": queue, "headers": {"a": 1}}
        return on_rabbit(rabbit, fields=fields, writes=writes)


class TestAmqpTrigger(TriggerTests):
    kind = "amqp"

    @pytest.fixture
    def sample(self, rabbit):
        queue = waited(rabbit.queue())

        async def publish(body):
            message = aio_pika.Message(json.dumps(body).encode(), message_id=uuid.uuid4().hex)
            async with await aio_pika.connect(rabbit.url) as connection:
                await (await connection.channel()).default_exchange.publish(message, queue)

        fields = {"connection": "broker", "queue": queue}
        return on_rabbit(rabbit, fields=fields, send=lambda body: waited(publish(body)))


@activity.defn
async def ship(*orders: object) -> str:
    return "shipped"


class TestTemporal(StepTests):
    kind = "temporal"

    @pytest.fixture
    def sample(self, bench):
        temporal = bench.client.cluster.temporal
        worker = bench.portal.call(lambda: Worker(temporal, task_queue="shipping", activities=[ship]))
        with bench.portal.wrap_async_context_manager(worker):
            yield Sample(fields={"activity": "ship", "task_queue": "shipping", "args": [7]})


def double(n: int) -> int:
    return 2 * n


class InTheWorker(StepTests):
    @pytest.fixture
    def sample(self):
        return Sample(fields=self.fields, custom_steps=[double])


class TestCall(InTheWorker):
    kind, fields = "call", {"name": "double", "with": {"n": 2}}


class TestDataset(InTheWorker):
    kind, fields = "dataset", {"append": "results", "rows": {"a": 1}}


class TestFile(InTheWorker):
    kind, fields = "file", {"write": "a.txt", "body": "Hello"}


class TestHtml(InTheWorker):
    kind, fields = "html", {"page": "<a href=b>c</a>", "base": "https://example.com", "fields": {"a": "a"}}


class TestScript(InTheWorker):
    kind, fields = "script", {"code": "n + 1", "with": {"n": 1}}


class TestVariable(InTheWorker):
    kind, fields = "variable", {"set": "mark", "value": 1, "ttl": "1h"}
