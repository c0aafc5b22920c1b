"""An edit changes its own key, and no other character of the file."""

import json

import pytest

from catchflow.language.loading.splicing import dumped, with_key
from catchflow.language.values import from_json

FLOW = """\
# About this flow.
name: demo   # its name
steps:
    -   id: one
        http: {url: 'https://example.com/#top', query: {zip: 0755, country: NO}}   # first

    # About two.
    -   id: two
        log: |
            a # not a comment

    -   {id: three, set: 1}
    -   on_error:
            # Gone is fine.
            - {when: {code: "a # b"}, then: continue}   # for now
            - then: stop
        id: four
        set:
output: done
"""


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["lf", "bom-crlf"]
)
@pytest.mark.parametrize(
    ("at", "key", "old", "new"),
    [
        (("steps", 0), "on_error", "# first\n", "# first\n        on_error: continue\n"),
        (("steps", 1), "on_error", "a comment\n", "a comment\n        on_error: continue\n"),
        (("steps", 2), "on_error", "set: 1}", "set: 1, on_error: continue}"),
        (("steps", 3), "name", "set:\n", "set:\n        name: continue\n"),
        ((), "on_failure", "done\n", "done\non_failure: continue\n"),
    ],
)
def test_a_key_is_added_and_removed_without_a_trace(saved, at, key, old, new):
    added = with_key(saved(FLOW), at, key, "continue")
    assert added == saved(FLOW.replace(old, new))
    assert with_key(added, at, key, None) == saved(FLOW)


def test_a_value_is_replaced_beside_its_comment():
    assert with_key(FLOW, (), "name", "true") == FLOW.replace("demo ", "'true' ")


@pytest.mark.parametrize(("value", "line"), [({"goto": "x"}, "on_error: {goto: x}\n        "), (None, "")])
def test_comments_inside_a_replaced_value_are_kept(value, line):
    old = FLOW[FLOW.index("    -   on_error") : FLOW.index("id: four")]
    new = f"        # Gone is fine.\n        # for now\n    -   {line}"
    assert with_key(FLOW, ("steps", 3), "on_error", value) == FLOW.replace(old, new)


def test_json_stays_json():
    source = json.dumps({"name": "demo", "steps": [{"set": 1}]}, indent=2)
    edited = with_key(source, ("steps", 0), "on_error", "continue", as_json=True)
    assert edited == json.dumps({"name": "demo", "steps": [{"set": 1, "on_error": "continue"}]}, indent=2)


def test_a_file_without_a_last_newline():
    assert with_key("name: a", (), "owner", "b") == "name: a\nowner: b"


def test_an_alias_is_not_edited():
    with pytest.raises(ValueError, match="alias"):
        with_key("steps:\n- &a {set: 1}\n- *a\n", ("steps", 1), "on_error", "stop")


def test_numbers_are_written_with_all_their_digits():
    value = from_json("[10.50, 1.000000000000000007]")
    assert dumped(value, inline=True) == "[10.50, 1.000000000000000007]"
    assert with_key('{"a": 1}', (), "a", value, as_json=True) == '{"a": [10.50, 1.000000000000000007]}'
