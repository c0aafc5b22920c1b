from catchflow import Project
from catchflow.testing.cases import Case
from catchflow.testing.running import rehearsal

SEND = "{id: forgotten, http: {method: POST, url: $URL/x}}"
FLOWS = {
    "undo": f"steps: [{{set: 1, compensate: [{SEND}]}}, {{fail: No}}]",
    "cleanup": f"steps: [{{fail: No}}]\nfinally: [{SEND}]",
    "rule": f"steps: [{{fail: No, on_error: {{steps: [{SEND}]}}}}]",
    "item": f"steps: [{{for_each: [1], steps: [{{set: 1, compensate: [{SEND}]}}]}}, {{fail: No}}]",
    "caller": "steps: [{flow: undo}]",
    "starter": "steps: [{flow: {name: undo, wait: false}}, {fail: No}]",
    "far": "steps: [{flow: {name: starter, wait: false}}, {fail: No}]",
}


async def test_a_step_without_a_mock_fails_the_case_wherever_it_runs(flows, service):
    for name, text in FLOWS.items():
        flows.write(name, text)
    project, case = Project.load(flows.folder), Case(expect={"status": "failed"})
    async with rehearsal() as stage:
        for name in FLOWS:
            (mismatch,) = (await stage.run(project, name, case)).mismatches(case.expect)
            assert "forgotten has no mock" in mismatch, name
    assert service.requests == []
