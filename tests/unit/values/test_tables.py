import pytest
from hypothesis import given
from hypothesis import strategies as st

from catchflow import StepError
from catchflow.activities.kinds.storage.blobs import Blob
from catchflow.activities.kinds.storage.tables import from_csv, from_lines, to_csv

ROWS = [{"name": "Doe, Jo", "zip": "007"}, {"name": "Al", "zip": ""}]


def read(text, columns=None, delimiter=None):
    return list(from_csv(Blob(text.encode()).text(), "a.csv", columns, delimiter))


@pytest.mark.parametrize(
    "text",
    [
        'name,zip\n"Doe, Jo",007\nAl,',
        "\ufeffname;zip\r\nDoe, Jo;007\r\n;\r\nAl;\r\n\r\n",
        "\nname\tzip\t\rDoe, Jo\t007\t\rAl\t\t\r",
        "sep=|\nname|zip\nDoe, Jo|007\nAl|\n",
        'Customers,\n,\nname , zip\n "Doe, Jo" , 007 \nAl ,\n',
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(text):
    assert read(text) == ROWS


def test_columns_find_the_header_whatever_is_above_it_and_however_it_is_spelled():
    assert read("Export;today\nZIP;City;Name\n007;Bonn;Doe, Jo\n;;Al\n", ["name", "zip"]) == ROWS
    with pytest.raises(StepError, match=r"no column 'nme' \(did you mean 'name'"):
        read("name,zip\nAl,1\n", ["nme", "zip"])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("name\nDoe, Jo\n", "line 1: it has one cell and line 2 has 2"),
        ("name,zip\nDoe, Jo,007\n", "line 2: cell 3 has no column"),
        ("name,zip\nAl,1\nBo\n", "line 3: it has 1 of the 2 cells"),
        ('name,zip\n"Al,1\nBo,2\n', "line 2: broken quotes"),
        ("name,name\nAl,Bo\n", "two columns are named 'name'"),
        ("name,zip\nAl,1\nname,zip\n", "line 3: it repeats the header"),
        ("a,b;c\n1,2;3\n", "could separate"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_its_line(text, says):
    with pytest.raises(StepError, match=says):
        read(text)


def test_json_lines_pass_over_empty_lines_and_name_a_broken_one():
    assert list(from_lines('{"a": "\u2028"}\r\n\r\n{"a": 2}', "a")) == [{"a": "\u2028"}, {"a": 2}]
    with pytest.raises(StepError, match="line 3: wanted an object"):
        list(from_lines("{}\n\n[]", "a"))


@given(st.lists(st.text("'\"=-,;| \t\r\nx", max_size=8), min_size=1), st.sampled_from(",;\t"))
def test_any_text_survives_an_export_and_a_read(cells, delimiter):
    rows = [{"id": "1", "text": cell} for cell in cells]
    assert read(to_csv(rows, None, delimiter).decode(), delimiter=delimiter) == rows


def test_columns_that_differ_only_in_case_stay_apart():
    assert read("id,ID\n1,2\n", ["id", "ID"]) == [{"id": "1", "ID": "2"}]
    assert read("id,ID\n1,2\n", ["ID"]) == [{"ID": "2"}]
    with pytest.raises(StepError, match="no column 'ID'"):
        read("id,name\n1,2\n", ["id", "ID"])
