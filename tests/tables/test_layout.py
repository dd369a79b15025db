import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from leakgauge import InputError
from leakgauge.tables.schema import ATTRIBUTES, EDGES, Reading, ReadOptions
from leakgauge.tables.text import detect_layout


def layout_of(content, schema, **options):
    reading = Reading(schema, ReadOptions(**options), "the file")
    return detect_layout(lambda size: content[:size], reading)


@given(
    st.permutations(["user", "Attribute", " VALUE", "first name"]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.lists(st.text(min_size=1), min_size=4, max_size=4),
    st.integers(0, 2),
)
def test_columns_are_found_however_a_file_is_saved(
    header, delimiter, encoding, quoting, row, titles
):
    text = io.StringIO()
    rows = [["An export"]] * titles + [header, ["a", "b", "c", "d"], row]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    layout = layout_of(text.getvalue().encode(encoding), ATTRIBUTES)
    assert (layout.delimiter, layout.lines_above, layout.width) == (delimiter, titles, 4)
    assert all(
        header[position].strip().lower() == name
        for name, position in layout.selection.positions.items()
    )


@example(b"a,\n1\n2", EDGES)
@example(b"1 2 3\n2\n3", EDGES)
@given(
    st.binary() | st.text(' \t\n\r,;"#ab1\0').map(str.encode), st.sampled_from([EDGES, ATTRIBUTES])
)
def test_any_bytes_give_a_layout_or_a_message(content, schema):
    try:
        layout = layout_of(content, schema)
        assert layout is None or layout.width >= 2
    except InputError as error:
        assert "the file" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("content", "has_header"),
    [
        ("ann,bob\nbob,cy\n", False),
        ("a@x.org b@x.org\nc@x.org d@x.org\n", False),
        ("fan,idol\n1,2\n", True),
        ("Source,Target,Weight\nann,bob,1\n", True),
        ("id_1,id_2\nann,bob\n", True),
        ("u,v\nv,w\n", False),
        ("node1,node2\nnode2,node3\n", False),
    ],
)
def test_an_edge_lists_first_line(content, has_header):
    layout = layout_of(content.encode(), EDGES)
    assert (layout.has_header, layout.lines_above) == (has_header, 0)


def test_a_first_line_that_could_be_either_needs_the_option():
    with pytest.raises(InputError, match="--edges-header"):
        layout_of(b"ann,bob\ncy,di\n", EDGES)
    for choice in (True, False):
        layout = layout_of(b"ann,bob\ncy,di\n", EDGES, edges_header=choice)
        assert layout.has_header == choice


@pytest.mark.parametrize(
    ("content", "ends"),
    [
        ("Tag.id|Tag.id|since\n1|2|2020-01-01\n", ["1", "2"]),
        ('"Oh, Kim" "Park, Lee"\n"Park, Lee" max\n', ["Oh, Kim", "Park, Lee"]),
        ("kim lee friend\nlee max cousin\n", ["kim", "lee"]),
        ("1 2 friend\n3 4 cousin\n", ["1", "2"]),
        ("kim,lee,friend\nmax,zoe,cousin\nkim,ali,friend\n", ["kim", "lee"]),
        ("1;2;0,5\n2;3;0,7\n", ["1", "2"]),
        ("1 2 0,5\n2 3 0,7\n", ["1", "2"]),
        ("1 2 3\n2 3 3\n3 4 2\n4 5 1\n", ["1", "2"]),
        ("0 1 1\n0 2 1\n1 2 2\n", ["0", "1"]),
    ],
)
def test_edge_lists_that_need_no_option(content, ends):
    layout = layout_of(content.encode(), EDGES)
    assert [
        next(iter(layout.sample.values()))[position]
        for _, position in layout.selection.positions.items()
    ] == ends


@given(st.integers(3, 12), st.sampled_from([" ", ",", "\t"]), st.integers(0, 2), st.randoms())
def test_no_adjacency_matrix_is_read_as_edges(size, delimiter, named_sides, random):
    rows = [[str(random.randint(0, 1) * (a != b)) for b in range(size)] for a in range(size)]
    names = [str(number + 1) for number in range(size)]
    if named_sides:
        rows = [[name, *row] for name, row in zip(names, rows, strict=True)]
    if named_sides == 2:
        rows.insert(0, ["name", *names])
    with pytest.raises(InputError):
        layout_of("\n".join(map(delimiter.join, rows)).encode(), EDGES)
