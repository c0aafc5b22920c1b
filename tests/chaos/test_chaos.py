import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.chaos.cases import write_cases
from tests.chaos.checks import figures, violations
from tests.chaos.evidence import Evidence
from tests.chaos.partner import Arrival
from tests.chaos.scenario import chaos
from tests.chaos.stage import FAULTS, Force

pytestmark = pytest.mark.timeout(900)


async def test_the_guarantees_hold_while_everything_is_killed_stalled_and_strained(tmp_path):
    first = ["Temporal stalled", "store away", "worker killed", "heavy neighbour", "RabbitMQ killed"]
    then = ["Temporal throttled", "rolling restart", "Temporal killed"]
    force = Force(stall=10, throttling=5, store_outage=5, block=5, searched_items=500, worker_timeout="25s")
    evidence = await chaos(tmp_path, runs=35, large=1, seed=1, faults=first, resume_faults=then, force=force)
    assert violations(evidence) == {}, figures(evidence)
    assert len(evidence.accepted) == 35 and all(evidence.faults[fault] for fault in FAULTS)
    assert evidence.alerts["http"] and evidence.alerts["amqp"] and evidence.searched["histories"] > 35
    assert all(
        evidence.faults[f"checked writes dropped {when} they were made"] for when in ("before", "after")
    )
    ends = {(run.type, run.status) for run in evidence.executions.values()}
    assert {
        ("cut_long_loop", "terminated"),
        ("cut_long_loop", "completed"),
        ("cut_called_back", "completed"),
        ("corrected", "completed"),
        ("neighbour", "completed"),
    } <= ends


async def test_the_checks_notice_each_broken_guarantee(tmp_path):
    worker = (sys.executable, "-P", str(Path(__file__).with_name("sabotage.py")))
    evidence = await chaos(tmp_path, runs=34, large=0, seed=1, faults=(), resume_faults=(), worker=worker)
    broken = {name: " ".join(found) for name, found in violations(evidence).items()}
    assert "came again after its receipt" in broken["no_recorded_result_is_fetched_again"]
    assert "/drop/" in broken["no_write_without_a_retry_is_sent_twice"]
    assert "/once/" in broken["no_write_without_a_retry_is_sent_twice"]
    assert "was made 2 times" in broken["every_checked_write_is_made_exactly_once_with_no_operator"]
    assert "ended by itself" in broken["no_worker_dies_unasked"]
    assert "ended with 3 on SIGTERM" in broken["no_worker_dies_unasked"]
    assert "has the keys" in broken["each_write_has_one_key_of_its_own"]
    for count in (0, 2):
        assert f"has {count} on-error runs" in broken["every_failed_run_has_one_on_error_run"]
        assert f"has {count} alerts by amqp" in broken["every_failed_run_is_alerted_under_one_id"]
    for place in ("histories", "stored objects", "database", "alerts"):
        assert f"{place}: " in broken["no_secret_is_kept"]

    # To wait out a run that never ends would take minutes, so here it is the evidence that is changed.
    first, second, third, *_ = (
        run
        for run in evidence.executions.values()
        if run.type in ("chain", "short", "lone") and run.status == "completed"
    )
    first.status, second.result = "running", first.result
    third.status, third.result = "failed", {"code": "worker_lost", "step": "b", "path": "b", "message": ""}
    resume = next(resume for resume in evidence.resumes if evidence.accepted[resume.run] == "cut_loop")
    resume.in_doubt |= {f"b/{index}" for index in range(10)}
    name = next(name for name, flow in evidence.accepted.items() if flow == "started_over")
    evidence.requests.append(Arrival(f"/retried/{name}/b/3", "key", None, len(evidence.requests)))
    quoting = next(arrival for arrival in evidence.requests if arrival.event)
    evidence.requests.append(replace(quoting, event="another item", callback="another URL"))
    corrected = next(name for name, flow in evidence.accepted.items() if flow == "corrected")
    evidence.requests.append(Arrival(f"/drop/{corrected}/c", "skipped", None, len(evidence.requests)))
    last = [each for each in evidence.resumes if each.run == resume.run][-1]
    evidence.executions[last.id].status = "terminated"
    broken = violations(evidence)
    assert f"{corrected} sent drop/c" in " ".join(broken["every_correction_is_followed"])
    assert f"{last.id} is terminated" in " ".join(broken["every_resumed_run_completes_in_the_end"])
    for what in ("handed out several callback URLs", "got the event for another item"):
        assert f"{quoting.path} {what}" in broken["every_item_has_one_callback_url_and_gets_its_own_event"]
    assert name in " ".join(broken["every_abandoned_attempt_is_undone_before_the_next"])
    assert resume.id in " ".join(broken["few_answered_writes_are_in_doubt"])
    assert third.id in " ".join(broken["no_healthy_run_fails_but_by_a_killed_worker"])
    assert broken["every_run_ends"] == [f"{first.id} is running"]
    assert any(second.id in line for line in broken["every_outcome_is_true"])

    write_cases(Evidence.load(tmp_path), {"every_run_ends": broken["every_run_ends"]})
    case = tmp_path / "cases" / first.id
    assert f"/{first.id}/" in (case / "timeline.txt").read_text()
    assert "workflowExecutionCompletedEventAttributes" in (case / f"{first.id}.json").read_text()
