"""The expected values are those of java.util.Properties, trimmed as Spark trims them."""

import pytest

from leakgauge import InputError
from leakgauge.runs.launch.properties import format_properties, parse_properties, read_properties


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1\nb:2\nc = 3 \nd\t4\n  e : =5", {"a": "1", "b": "2", "c": "3", "d": "4", "e": "=5"}),
        ("m spark://host:7077 # no comment", {"m": "spark://host:7077 # no comment"}),
        ("# a=1\\\nb=2\n ! c=3", {"b": "2"}),
        ("a=1,\\\r\n    #2\rb=x\\\\\nc", {"a": "1,#2", "b": "x\\", "c": ""}),
        ("a\\:b\\ c=\\u00e9\\t\\q\\ud83d\\ude00", {"a:b c": "é\tq😀"}),
        ("a=1\na=2\\", {"a": "2"}),
        ("a=\nb=2", {"a": "", "b": "2"}),
    ],
)
def test_javas_format_is_read(text, expected):
    assert parse_properties(text) == expected


def test_what_is_written_is_read_back():
    properties = {"spark.a": '-Db="C:\\users é"\n-Dc=#'}
    assert parse_properties(format_properties(properties)) == properties


def test_a_file_that_java_would_refuse_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*mine"):
        read_properties(tmp_path / "mine")
    (tmp_path / "mine").write_text("spark.local.dir C:\\users")
    with pytest.raises(InputError, match=r"mine .* Write a backslash as two"):
        read_properties(tmp_path / "mine")
