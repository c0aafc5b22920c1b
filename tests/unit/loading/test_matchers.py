import pytest

from catchflow import Project

GET = "http: {url: 'http://shop'}"
STEPS = "from catchflow import StepError, step\n@step\ndef pay():\n    raise StepError('rate_limit', 'Slow down.')\n"


def mistakes(folder, flow, **files):
    for name, text in {"main": f"name: main\n{flow}", **files}.items():
        (folder / f"{name}.yaml").write_text(text)
    (folder / "matched_steps.py").write_text(STEPS)
    return [f"{problem.line}: {problem.message}" for problem in Project.load(folder).problems()]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("retry: {on: [rate_limit]}", "did you mean 'rate_limited'"),
        ("retry: {except: conection}", "did you mean 'connection'"),
        ("retry: {on: [200]}", "found 200"),
        ("retry: {on: ['{{ x }}']}", "found the expression"),
        ("retry: {on: [blocked]}", "stops the run"),
        ("on_error: {when: {code: notfound}, then: continue}", "did you mean 'not_found'"),
        ("on_error: {when: {code: partner}, then: continue}", "write `type: partner`"),
        ("on_error: {when: {type: policy}, then: continue}", "stops the run"),
        ("on_error: {when: {code: out_of_credits}, then: continue}", "stops the run"),
        ("on_error: {when: {status: 204}, then: continue}", "found 204"),
    ],
)
def test_what_could_never_match_is_refused_wherever_it_is_written(tmp_path, setting, words):
    (own,) = mistakes(tmp_path, f"steps:\n  - {GET}\n    {setting}")
    (default,) = mistakes(tmp_path, f"defaults:\n  {setting}\nsteps: [{{{GET}}}]")
    (shared,) = mistakes(tmp_path, f"steps: [{{{GET}}}]", catchflow=f"defaults:\n  {setting}")
    assert [(found[0], words in found) for found in (own, default, shared)] == [(n, True) for n in "432"]


def test_named_policies_and_messages_are_checked_too(tmp_path):
    settings = "retry_policies:\n  patient: {on: [timout]}"
    found = mistakes(tmp_path, f"messages: {{not_fund: Gone}}\nsteps: [{{{GET}}}]", catchflow=settings)
    assert [message.rpartition("mean ")[2] for message in found] == ["'timeout'?)", "'not_found'?)"]


def test_codes_that_a_flow_or_a_custom_step_raises_are_valid(tmp_path):
    flow = """
messages: {sold_out: Sorry}
steps:
  - {call: {name: pay}, retry: {on: [KeyError, rate_limit]}}
  - {if: true, then: [{fail: {code: rejected}}], on_error: {when: {code: rejected}, then: continue}}
  - {fail: {code: "{{ input.why }}"}, on_error: {when: {code: anything}, then: continue}}
  - {flow: stock, on_error: {when: {code: [sold_out, run_timeout]}, then: continue}}
"""
    settings = "modules: matched_steps.py\nretry_policies: {patient: {on: [rate_limit, ConnectionError]}}"
    stock = "name: stock\nsteps: [{fail: {code: sold_out}}]"
    assert mistakes(tmp_path, flow, catchflow=settings, stock=stock) == []
