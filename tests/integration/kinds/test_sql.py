"""The `sql` step, on SQLite and on a real PostgreSQL."""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace

import pytest

from catchflow import Project
from catchflow.activities.kinds.sql.postgres_login import login_of
from catchflow.activities.kinds.sql.statements import parsed
from catchflow.kinds import Connection
from catchflow.language.values import parse_json, to_json
from catchflow.testing.conformance.relay import Relay
from tests.support.flows import steps_of
from tests.support.postgres import PASSWORD, USER
from tests.support.waiting import until

INSERT = "insert into orders values (:id, :note, :total)"
QUICKLY = "retry: {max_attempts: 3, delays: [10ms]}"
only_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)
only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


class Db:
    """The connection `db` of the test's project, and a connection of the test's own to the same database."""

    def __init__(self, flows, url, own):
        self.flows, self.url, self.own = flows, url, own
        self.connect(url)
        own.execute("create table orders (id integer primary key, note text, total numeric)")

    def connect(self, url, policy=None, **more):
        self.flows.write(
            "catchflow", json.dumps({"connections": {"db": {"url": url, **more}}, "policy": policy or {}})
        )

    def rows(self, query="select id from orders order by id"):
        return [row[0] for row in self.own.execute(query)]

    async def run(self, verb, statement, values=None, more="retry: none"):
        step = f"sql: {{connection: db, {verb}: {json.dumps(statement)}, with: '{{{{ input.values }}}}'}}"
        return await self.flows.run(
            f"steps: [{{id: it, {step}, {more}}}]", {"values": {} if values is None else values}
        )

    async def output(self, *args):
        record = await self.run(*args)
        assert record["error"] is None
        return record["output"]

    async def error(self, *args, **more):
        return (await self.run(*args, **more))["error"]


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, flows):
    if request.param == "sqlite":
        url, own = "sqlite:///shop.db", sqlite3.connect(flows.folder / "shop.db", 60, isolation_level=None)
    else:
        postgres = request.getfixturevalue("postgres")
        url, own = postgres.url(name := postgres.database()), postgres.connect(name)
    with closing(own):
        yield Db(flows, url, own)


def orders(*ids):
    return [{"id": id, "note": f"order {id}", "total": 1.5} for id in ids]


async def test_values_are_bound_and_never_become_sql(db):
    note = "'); drop table orders; -- :id $1 ?1 %s {{ 1 }} \\ ü"
    assert await db.output("execute", INSERT, {"id": 1, "note": note, "total": None}) == {"count": 1}
    query = (
        "select note, total, ':a 100%' as \"b :c\" /* :d */ from orders where id = :id or id = :id + 1; -- :e"
    )
    assert await db.output("query", query, {"id": 1}) == {
        "rows": [{"note": note, "total": None, "b :c": ":a 100%"}]
    }


async def test_count_is_of_the_rows_that_changed(db):
    assert await db.output("execute", INSERT, orders(*range(5000))) == {"count": 5000}
    again = await db.output("execute", f"{INSERT} on conflict do nothing", orders(1, 2, 5000))
    update = "with low as (select :n as n) update orders set note = null where id < (select n from low)"
    assert (again, await db.output("execute", update, {"n": 7})) == ({"count": 1}, {"count": 7})
    assert await db.output("execute", INSERT, []) == {"count": 0}
    assert await db.output("execute", "create table other (n integer)") == {"count": 0}
    assert await db.output("execute", f"{INSERT} returning id", orders(-1, -2)) == {
        "count": 2,
        "rows": [{"id": -1}, {"id": -2}],
    }


async def test_a_list_is_one_transaction_and_a_violated_constraint_is_not_retried(db):
    error = await db.error("execute", INSERT, orders(*range(4500), 7), more=QUICKLY)
    assert (error["code"], error["attempts"], error["outcome_unknown"]) == ("constraint_violation", 1, False)
    error = await db.error("execute", INSERT, [*orders(*range(2500)), {"id": -1, "note": "", "totl": 1}])
    assert "`with[2500]` has no value for :total (did you mean 'totl'?)" in error["message"]
    assert db.rows() == []


async def test_long_lists_can_follow_each_other(db):
    step = f'{{sql: {{connection: db, execute: "{INSERT}", with: "{{{{ item }}}}"}}, retry: none}}'
    lists = [orders(*range(start, start + 2001)) for start in (0, 3000, 6000)]
    record = await db.flows.run(
        f'steps: [{{for_each: "{{{{ input }}}}", concurrency: 1, steps: [{step}]}}]', lists
    )
    assert record["output"]["results"] == [{"count": 2001}] * 3


async def test_a_commit_that_is_refused_is_not_in_doubt(db):
    db.own.execute("create table lines (id integer references orders deferrable initially deferred)")
    error = await db.error("execute", "insert into lines values (1)")
    assert (error["code"], error["outcome_unknown"]) == ("constraint_violation", False)


async def test_a_query_cannot_write(db):
    db.own.execute("insert into orders values (1, '', 0)")
    sneaking = ["with one as (select 1) delete from orders returning id"]
    if db.url.startswith("postgres"):
        db.own.execute("create function wipe() returns void language sql as 'delete from orders'")
        sneaking += ["select wipe()", "explain analyze delete from orders"]
    else:
        sneaking += ["pragma user_version = 7"]
    for statement in sneaking:
        error = await db.error("query", statement)
        assert (error["code"], error["suggestion"]) == ("forbidden", "Use `execute`."), statement
    assert db.rows() == [1]


async def test_a_result_past_the_limit_is_stopped(db):
    counting = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n"
    assert len((await db.output("query", f"{counting} limit 100000"))["rows"]) == 100_000
    error = await db.error("query", counting)
    assert (error["code"], "more than 100,000 rows" in error["message"]) == ("too_large", True)


async def test_mistakes_in_a_statement_are_explained(db):
    error = await db.error("query", "select * from ordres", more=QUICKLY)
    assert (error["code"], error["attempts"], "ordres" in error["message"]) == ("bad_request", 1, True)
    assert "two columns named 'a'" in (await db.error("query", "select 1 as a, 2 as a"))["message"]
    assert (await db.error("query", "select 1", [{}]))["code"] == "invalid_input"
    assert (await db.error("execute", INSERT, [1]))["code"] == "invalid_input"


async def test_a_write_that_times_out_is_stopped_undone_and_not_in_doubt(db):
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"
    error = await db.error("execute", f"insert into orders (id) {endless}", more="timeout: 1s, retry: none")
    assert (error["code"], error["outcome_unknown"]) == ("timeout", False)
    # This needs the lock that the statement had.
    db.own.execute("drop table orders")


async def test_many_lanes_share_a_few_connections(db):
    record = await db.flows.run(
        f"""
        steps:
          - for_each: "{{{{ input }}}}"
            concurrency: 40
            steps: [{{sql: {{connection: db, execute: "{INSERT}", with: "{{{{ item }}}}"}}, retry: none}}]
          - sql: {{connection: db, query: "select count(*) as n from orders"}}
        """,
        orders(*range(120)),
    )
    assert record["output"] == {"rows": [{"n": 120}]}
    if db.url.startswith("postgres"):
        mine = "from pg_stat_database where datname = current_database()"
        assert db.rows(f"select sessions {mine}")[0] <= 11


@only_postgres
async def test_decimals_and_times_stay_exact(db):
    db.own.execute(
        "create table kinds (a numeric, b numeric(10, 2), c bigint, d float8, e timestamptz, f timestamp, "
        "g date, h time, i interval, j jsonb, k jsonb, l numeric[], m text[], n uuid, o boolean, p numeric)"
    )
    db.own.execute(f"alter database {db.own.info.dbname} set datestyle = 'German'")
    written = (
        '{"a":12345678901234567890.123456789012,"b":10.50,"c":9223372036854775807,"d":0.30000000000000004,'
        '"e":"2026-03-29T00:59:59.999999Z","f":"2026-03-29T02:30:00.000001","g":"2026-03-29","h":"23:59:59.5",'
        '"i":"P1M2DT3H","j":{"x":0.1000000000000000055},"k":[],"l":[1.10,null],"m":["a\\"b\\\\","NULL","c,d"],'
        '"n":"3f9a1c27-0000-4000-8000-000000000001","o":true,"p":100000000000000000000000001}'
    )
    row = parse_json(written)
    await db.output("execute", f"insert into kinds values ({', '.join(f':{name}' for name in row)})", row)
    assert db.rows("select a from kinds") == [Decimal("12345678901234567890.123456789012")]
    assert to_json((await db.output("query", "select * from kinds"))["rows"][0]).decode() == written
    odd = (
        "select 'NaN'::numeric as a, 'infinity'::timestamptz as b, '\\xff00'::bytea as c, :n * :n as d, "
        "2 = any(:ids) as e, :at::timestamptz as f"
    )
    db.connect(f"{db.url}?options=-ctimezone%3DAsia/Kolkata")
    (found,) = (await db.output("query", odd, {"n": 200, "ids": [1, 2], "at": "2026-01-01T00:00:00Z"}))[
        "rows"
    ]
    assert [*found.values()] == ["NaN", "infinity", "/wA=", 40_000, True, "2026-01-01T05:30:00+05:30"]


@only_sqlite
async def test_sqlite_gets_as_text_what_it_would_round(db):
    values = parse_json('[{"id": 1, "note": 1234567890123456789.01, "total": 10.50}]')
    values += [{"id": 2, "note": 2**64, "total": 0.1}, {"id": 3, "note": {"a": [1]}, "total": True}]
    await db.output("execute", INSERT, values)
    assert (await db.output("query", "select note, total, x'ff00' as bytes from orders"))["rows"] == [
        {"note": note, "total": total, "bytes": "/wA="}
        for note, total in (("1234567890123456789.01", 10.5), (str(2**64), 0.1), ('{"a":[1]}', 1))
    ]


@only_sqlite
async def test_a_locked_file_is_retryable_and_a_query_creates_none(db):
    db.own.execute("begin exclusive")
    error = await db.error("execute", INSERT, orders(1), more="timeout: 4s, retry: none")
    assert (error["code"], error["retryable"], error["outcome_unknown"]) == ("locked", True, False)
    db.connect("sqlite:///typo.db")
    assert (await db.error("query", "select 1"))["code"] == "not_found"
    assert not (db.flows.folder / "typo.db").exists()


async def blocked_write(db, statement):
    """Start a write with the default retries, and give its run once it waits for the test's lock."""
    run = asyncio.create_task(db.run("execute", statement, more="name: a"))
    await until(lambda: db.rows("select pid from pg_locks where not granted"))
    return run


@only_postgres
async def test_a_deadlock_is_retried_by_default(db):
    db.own.execute("insert into orders (id) values (1), (2)")
    db.own.execute(f"alter database {db.own.info.dbname} set deadlock_timeout = '20ms'")
    # The step takes row 1, waits at the gate, and then wants row 2, whose holder by then waits for row 1.
    gate = "update orders set note = 'step' where id = 1 or pg_advisory_xact_lock(7)::text = ''"
    with closing(type(db.own).connect(db.url, autocommit=True)) as rival:
        db.own.execute("select pg_advisory_lock(7)")
        rival.execute("set deadlock_timeout = '1h'; begin; update orders set total = 2 where id = 2")
        run = await blocked_write(db, gate)
        waiting = asyncio.create_task(
            asyncio.to_thread(rival.execute, "update orders set total = 1 where id = 1; commit")
        )
        await until(lambda: len(db.rows("select pid from pg_locks where not granted")) == 2)
        db.own.execute("select pg_advisory_unlock(7)")
        await waiting
    record = await run
    first, _ = steps_of(record)["it"]["attempt_history"]
    assert (first["error"]["code"], record["output"]) == ("deadlock", {"count": 2})


@only_postgres
async def test_a_connection_that_is_lost_before_the_commit_is_retried_by_default(db):
    db.own.execute("select pg_advisory_lock(7)")
    run = await blocked_write(db, "insert into orders (id, note) values (1, pg_advisory_xact_lock(7)::text)")
    db.own.execute("select pg_terminate_backend(pid, 60000) from pg_locks where not granted")
    db.own.execute("select pg_advisory_unlock(7)")
    first, _ = steps_of(await run)["it"]["attempt_history"]
    assert (first["error"]["code"], first["error"]["outcome_unknown"]) == ("connection_failed", False)
    assert db.rows() == [1]


@only_postgres
@pytest.mark.parametrize("code", ["connection_failed", "timeout"])
async def test_a_commit_that_gets_no_answer_is_in_doubt_and_not_sent_again(db, postgres, code):
    def at_commit(asked):
        relay.is_silent |= b"COMMIT" in asked
        return relay.is_silent and code == "connection_failed"

    with Relay(postgres.address) as relay:
        relay.hangs_up = at_commit
        db.connect(db.url.replace(postgres.address, relay.address) + "?sslmode=disable")
        error = await db.error(
            "execute", INSERT, orders(1), more=f"timeout: {'4s' if code == 'timeout' else '1m'}"
        )
    assert (error["code"], error["outcome_unknown"], error["attempts"]) == (code, True, 1)
    assert db.rows() == [1]


@only_postgres
async def test_a_query_can_settle_the_doubt(db, postgres):
    check = """in_doubt: {
        after: 0s, steps: [{id: found, sql: {connection: db, query: select id from orders}}],
        happened: "{{ found.rows is not empty }}", output: {count: 1}}"""
    with Relay(postgres.address) as relay:
        relay.hangs_up = lambda asked: b"COMMIT" in asked
        db.connect(db.url.replace(postgres.address, relay.address) + "?sslmode=disable")
        record = await db.run("execute", INSERT, orders(1), more=" ".join(check.split()))
    assert (record["status"], record["output"], db.rows()) == ("completed", {"count": 1}, [1])


@only_postgres
async def test_a_kept_connection_carries_nothing_over_and_is_replaced_if_it_has_died(db, service):
    def end_idle_connections(request):
        db.own.execute(
            "select pg_terminate_backend(pid, 60000) from pg_stat_activity where application_name = 'catchflow'"
        )
        return 200

    service.on("/end", end_idle_connections)
    record = await db.flows.run(
        """
        defaults: {retry: none}
        steps:
          - {id: a, sql: {connection: db, query: "select pg_backend_pid() as pid"}}
          - {sql: {connection: db, execute: "set search_path = nowhere"}}
          - {id: b, sql: {connection: db, query: "select pg_backend_pid() as pid, count(*) from orders"}}
          - {http: {url: $URL/end}}
          - {id: c, sql: {connection: db, query: "select pg_backend_pid() as pid"}}
        output: "{{ [a.rows[0].pid == b.rows[0].pid, a.rows[0].pid == c.rows[0].pid] }}"
        """
    )
    assert record["output"] == [True, False]


@only_postgres
async def test_the_host_policy_holds(db, postgres):
    local, socket = db.url.replace("127.0.0.1", "localhost"), f"{db.url}?host={postgres.folder}"
    for url in (db.url, local, socket, postgres.url("postgres", "allowed.example.com") + "?host=127.0.0.1"):
        db.connect(url, policy={"deny_hosts": "127.0.0.0/8"})
        assert (await db.error("query", "select 1"))["code"] == "blocked", url
    db.connect(f"{local}?hostaddr=127.0.0.1")
    assert "can't use `hostaddr`" in (await db.error("query", "select 1"))["message"]
    db.connect(socket)
    assert await db.output("query", "select inet_server_addr() as at") == {"rows": [{"at": None}]}


@only_postgres
async def test_a_certificate_is_verified_by_the_hosts_name(db, postgres):
    local, secure = (
        db.url.replace("127.0.0.1", "localhost"),
        "select ssl from pg_stat_ssl where pid = pg_backend_pid()",
    )
    db.connect(local, ca_file=str(postgres.ca_file))
    assert await db.output("query", secure) == {"rows": [{"ssl": True}]}
    db.connect(db.url, ca_file=str(postgres.ca_file))
    assert (await db.error("query", secure))["code"] == "tls_error"
    db.connect(f"{local}?sslmode=verify-full")
    assert (await db.error("query", secure))["code"] == "tls_error"


@pytest.mark.parametrize(("query", "mode"), [("", "verify-full"), ("?sslmode=disable", "disable")])
async def test_another_machine_needs_a_valid_certificate_unless_the_url_says_otherwise(query, mode):
    async def addresses(host, port):
        return ["192.0.2.1"]

    # Nothing is looked up, and no connection is made.
    attempt = SimpleNamespace(addresses=addresses, hide=lambda *_: None)
    login = await login_of(Connection(url=f"postgresql://db.example.com/shop{query}"), attempt)
    assert (login["host"], login["hostaddr"], login["sslmode"]) == ("db.example.com", "192.0.2.1", mode)


@only_postgres
def test_logins_that_fail_are_told_apart_and_no_password_is_shown(db, postgres):
    at, wrong = postgres.address, "wrong-Tr0ub4dor"
    connections = {
        "good": {
            "url": f"postgres://{at}/postgres",
            "auth": {"basic": {"username": USER, "password": PASSWORD}},
        },
        "wrong": f"postgresql://{USER}:{wrong}@{at}/postgres",
        "absent": postgres.url("absent"),
        "slash": f"postgresql://{USER}:1/{wrong}@{at}/postgres?host=127.0.0.1",
        "at": f"postgresql://{USER}:a@{wrong}@{at}/postgres",
        "percent": f"postgresql://{USER}:%zz{wrong}@{at}/postgres",
    }
    db.flows.write("catchflow", json.dumps({"connections": connections}))
    steps = [
        {
            "id": name,
            "sql": {"connection": name, "query": f"select '{PASSWORD[:3]}' || '{PASSWORD[3:]}' as p"},
        }
        for name in connections
    ]
    db.flows.write(
        "main.json", json.dumps({"name": "main", "defaults": {"on_error": "continue"}, "steps": steps})
    )
    result = db.flows.command("run", "main.json", "--json")
    good, *failed = result.json["steps"]
    assert good["output"] == {"rows": [{"p": "[redacted]"}]}
    assert [step["error"]["code"] for step in failed] == ["unauthorized", "not_found", *["invalid_input"] * 3]
    assert PASSWORD not in (shown := result.stdout + result.stderr) and wrong not in shown


@only_postgres
async def test_without_the_extra_it_says_what_to_install(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "catchflow.activities.kinds.sql.postgres", raising=False)
    assert "`sql` extra" in (await db.error("query", "select 1"))["suggestion"]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"query": "select {{ input.id }}"}, "since data would become SQL"),
        ({"execute": "{{ input.sql }}"}, "since data would become SQL"),
        ({"query": "delete from orders"}, "for `delete`, use `execute`"),
        ({"query": "select 1; commit; delete from orders"}, "give one statement"),
        ({"execute": "commit"}, "a transaction of its own"),
        ({"execute": "attach 'other.db' as other"}, "`attach` is not supported"),
        ({"query": "select $1"}, "name each parameter"),
        ({"query": "-- nothing"}, "the statement is empty"),
        ({"query": "select :id", "with": {"ids": 1}}, "no value for :id (did you mean 'ids'?)"),
        ({"query": "select 1", "execute": "select 1"}, "only one of query and execute"),
    ],
)
def test_mistakes_are_found_at_load(tmp_path, fields, why):
    (tmp_path / "catchflow.yaml").write_text("connections: {db: 'sqlite:///shop.db'}")
    flow = {"name": "main", "steps": [{"sql": {"connection": "db", **fields}}]}
    (tmp_path / "main.json").write_text(json.dumps(flow))
    (problem,) = Project.load(tmp_path).problems()
    assert why in problem.message


def test_only_a_colon_outside_quotes_and_casts_starts_a_parameter():
    text = (
        "select :a::int, x[1:n], 'it''s :b', E'\\' :c', $$ :d ; $$, $t$ $$ :e $t$, `:f`, date':g', (:h), :a"
    )
    assert parsed(text).numbered("$") == text.replace(":a", "$1").replace(":h", "$2")
    assert parsed("create trigger t after insert on a begin delete from b; end;").verb == "create"
