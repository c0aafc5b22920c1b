"""In a mail's HTML and in Slack's markup, the author's words count and data stays text."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from catchflow import Flow, Project, Step
from catchflow.activities.kinds.messages.chat import joined
from catchflow.activities.kinds.messages.html_body import safe_html
from catchflow.activities.kinds.messages.slack_markup import escape, has_markup, pieces
from catchflow.language.expressions import render_fields

TRICKS = [*"<>\"'&*_~`|= \n\0/!@#:", "javascript:", "https://", "</a>", "<!channel>", "-->", "x", "&lt;"]
tricky = st.lists(st.sampled_from(TRICKS), min_size=1).map("".join)
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def written(template, x):
    return render_fields({"field": template}, {"x": x}, ["field"])["field"]


def slack(template, x, limit=3000):
    return joined(pieces(written(template, x), limit), escape, limit)


@pytest.mark.parametrize(
    ("template", "x", "expected"),
    [
        ("<p>{{ x }} &amp; co</p>", "<i>&", "<p>&lt;i&gt;&amp; &amp; co</p>"),
        ("{{ x }}", "<i>", "&lt;i&gt;"),
        ("{% set y = x ~ '<b>' %}{{ y }}!", "<i>", "&lt;i&gt;&lt;b&gt;!"),
        ("<img alt='a>{{ x }}'>", "' onload='", "<img alt='a>&#x27; onload=&#x27;'>"),
        ('<a href="{{ x }}">', "https://a.example/?b=1&c=2", '<a href="https://a.example/?b=1&amp;c=2">'),
        ('<a HREF=" {{ x }}">', "javascript:alert(1)", '<a HREF="about:blank">'),
        ('<a href="https://a.example/{{ x }}">', "../b?c", '<a href="https://a.example/..%2Fb%3Fc">'),
        ('<a href="{{ x }}{{ x }}">', "http://a/", '<a href="http://a/http%3A%2F%2Fa%2F">'),
        ('<a href="mailto:{{ x }}">', "a@example.com?bcc=b", '<a href="mailto:a@example.com%3Fbcc%3Db">'),
        ('<p style="color: {{ x }}">', "#f00;top:url(x)", '<p style="color: #f00topurlx">'),
        ("<style>p { color: {{ x }} }</style>{{ x }}", "red}", "<style>p { color: red }</style>red}"),
    ],
)
def test_html_has_a_rule_for_each_place(template, x, expected):
    assert safe_html(written(template, x)) == expected


@pytest.mark.parametrize(
    "template",
    [
        "<a href={{ x }}>",
        "<p {{ x }}>",
        "<{{ x }}>",
        "<p onclick='{{ x }}'>",
        "<script>a = '{{ x }}'</script>",
    ],
)
def test_data_where_it_would_be_code_is_refused_at_load_and_in_a_run(template):
    with pytest.raises(ValueError, match="an expression") as refusal:
        safe_html(written(template, "a"))
    mail = {"connection": "mail", "to": "a@example.com", "html": template.replace(" x ", " input.x ")}
    problems = Project([Flow(name="a", steps=[Step(email=mail)])]).problems()
    assert any(str(refusal.value) in problem.message for problem in problems)


@seeded
@given(tricky)
def test_no_data_changes_the_elements_of_a_page(x):
    template = (
        """<!-- {{ x }} --><p title='{{ x }}'>{{ x }}<a href="{{ x }}" style="top: {{ x }}">{{ x }}</a></p>"""
    )
    elements = LexborHTMLParser(safe_html(written(template, x))).css("body *")
    assert [(node.tag, list(node.attrs)) for node in elements] == [("p", ["title"]), ("a", ["href", "style"])]
    assert elements[1].attrs["href"].startswith(("https://", "about:blank"))


@pytest.mark.parametrize(
    ("template", "x", "expected"),
    [
        ("*Due* {{ x }} & 1 < 2", "order_id", "*Due* order_id &amp; 1 &lt; 2"),
        ("> `{{ x }}`", "`*a* _b_", "> `\u02cb\u2217a\u2217 \uff3fb\uff3f`"),
        ("<{{ x }}|Open>", "https://a.example/a_b?c=1&d=|>", "<https://a.example/a_b?c=1&amp;d=%7C%3E|Open>"),
        ("<https://a.example/{{ x }}|{{ x }}>", "a>\nb", "<https://a.example/a%3E%0Ab|a&gt; b>"),
        ("<@{{ x }}>", "U123", "<@U123>"),
        ("<{{ x }}>", "!channel", "&lt;!channel&gt;"),
        ("<{{ x }}|Open>", "@U123", "Open"),
    ],
)
def test_slack_gets_the_authors_markup_and_none_of_the_datas(template, x, expected):
    assert has_markup(written(template, x)) and slack(template, x) == expected


def test_words_with_no_markup_stay_plain_and_a_link_is_never_cut():
    assert not has_markup(written("order_id {{ x }} costs 2 * 3 < 7 & ends at 10:30:00", "*a* <!here>"))
    assert slack("{{ x }} <https://a.example|a long label>", "a" * 10, limit=30) == "a" * 10 + " … (cut)"


@seeded
@given(tricky)
def test_no_data_adds_markup_for_slack(x):
    sent = slack("*a* {{ x }} <{{ x }}> <https://a.example/{{ x }}|{{ x }}>", x)
    outside = re.sub(r"<https://[^<>|\s]*(\|[^<>]*)?>", "", sent)
    assert not re.search("[<>~`]", outside) and outside.count("*") == 2
