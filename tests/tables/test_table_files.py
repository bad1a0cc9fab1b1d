"""Files as people save them give the clean file's result, or a message that names the cause."""

import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from veilsum.errors import InputError
from veilsum.tables import layout, reading
from veilsum.tables.features import cells_of, targets_of
from veilsum.tables.reading import read_column, read_table
from veilsum.tables.schema import Schema, infer_schema

CLEAN = "dose,ward,y\n1.5,east wing,a\n,west,b\n1234.25,,a\n-2,west,b\n"
SCHEMA = Schema(("dose",), ("ward",), "y", ("a", "b"))
CLINIC = Path(__file__).parents[2] / "examples" / "clinic.csv"


@pytest.fixture
def saved(tmp_path):
    def saved(contents):
        (tmp_path / "t.csv").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return tmp_path / "t.csv"

    return saved


def result(path):
    table = read_table(path, ["y"])
    cells = cells_of(table, SCHEMA)
    return cells.numbers, cells.codes, targets_of(table, SCHEMA)


def test_the_short_cut_for_plain_numbers_reads_what_the_long_way_does(saved, monkeypatch):
    rng = random.Random(5)
    cells = ["1.5", "0.25", "1.234", "12.500", "7", "-3.", "1e3", "", " 2.5", "nan", "inf", "1,5", "1.234,5", "+.5"]
    cells += ["1,234", "0,250", "-", "NA", "-nan", "1,234,567"]

    def read(path):
        try:
            return repr(read_table(path, ["y"]).numbers("x").tolist())
        except InputError as error:
            return str(error)

    for _ in range(150):
        kinds = rng.sample(cells, rng.randint(1, 3))
        path = saved("x;y\n" + "".join(f"{rng.choice(kinds)};a\n" for _ in range(6)))
        with monkeypatch.context() as patch:
            patch.setattr("veilsum.tables.spelling.plain_numbers", lambda text: None)
            slowly = read(path)
        assert read(path) == slowly


def test_polars_splits_the_plain_lines_as_the_csv_module_does(saved, monkeypatch):
    cells = ["1.5", "", " a", "x^", '"a,b"', '"a""b"', '"a\n1,2,3\nb"', '5" nail', "\ufeff", "x", '""', "\x1c"]
    damage = ["", "", "", '"', ",", "\n", "\r", "\r\n", "\nx,z,y\n"]

    def read(path):
        try:
            table = read_table(path, ["y"])
        except InputError as error:
            return str(error)
        return [table.as_written(name).to_list() for name in table.names], table._lines.tolist()

    for seed in range(60):
        rng = random.Random(seed)
        rows = "".join(",".join(rng.choices(cells, k=3)) + rng.choice(["\n", ",\n"]) for _ in range(4))
        cut = rng.randrange(len(rows))
        path = saved(f"x,z,y\n{rows[:cut]}{rng.choice(damage)}{rows[cut:]}")
        with monkeypatch.context() as patch:
            patch.setattr(layout.Layout, "_doubtful", lambda self, lines: range(len(lines)))
            slowly = read(path)
        with monkeypatch.context() as patch:
            patch.setattr(layout, "_BLOCK_CHARS", rng.choice([1, 20, 1000]))
            assert read(path) == slowly, seed


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", ",\n"),
        "Doses; by ward, 2026,,\n\ny\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "sep=;\ndose;ward;y\n1,5;east wing;a\n-;west;b\n1.234,25;NULL;a\n\u22122;west;b",
        '"dose", "ward", "y"\n"1.5", "east\nwing", a\nN/A,west,b\n"1,234.25",NA,a\n-2e0,west,b\n',
        ', Y ,note,WARD,Dose\n0,A,5" nail,East  Wing,+1.50\n1,b,,WEST,?\n2,a,,,1 234.25\n3,B,,west,-2.\n',
        CLEAN.replace("east wing,a", "east_wing,a."),
        CLEAN.replace("1234", "dose,ward,y\n1234"),
        CLEAN.replace("1234", '\ufeff"dose",ward,y\n1234').replace("-2", "DOSE,Ward ,Y\n-2"),
        CLEAN.replace("y\n", "y\n-,-,-\n"),
        CLEAN.replace("y\n", "y\nmg/kg,,-\n"),
        CLEAN.replace("y\n", "y\n[10^9/L],(name),\n---,:---:,===\n"),
        f"```\n{CLEAN}```\n",
        CLEAN + "\n* provisional\nSource: the ward's book,,\nDoses were rounded by hand,,\n(4 rows)\n",
        'dose,ward,y\n $1.50 ,east wing,a\n,west,b\n"$1,234.25",,a\n($2.00),west,b\n',
        "dose;ward;y\n1,50 €;east wing;a\n;west;b\n1.234,25\u00a0€;;a\n-2,00 €;west;b\n",
        CLEAN.replace("-2", "2.00-"),
    ],
    ids=range(20),
)
def test_other_ways_of_saving_give_the_same_result(saved, text):
    clean = result(saved(CLEAN))
    np.testing.assert_equal(clean[0][:, 0], [1.5, np.nan, 1234.25, -2])
    np.testing.assert_equal(result(saved(text)), clean)


def test_parquet_gives_the_same_result(saved, tmp_path):
    frame = pl.read_csv(saved(CLEAN)).with_columns(pl.col("ward").cast(pl.Categorical), extra=[1, 2])
    frame.write_parquet(tmp_path / "t.parquet")
    np.testing.assert_equal(result(tmp_path / "t.parquet"), result(saved(CLEAN)))


@pytest.mark.parametrize("kind", [pl.Float64, pl.Float32, pl.Decimal(9, 3), pl.String])
def test_parquet_numbers_of_any_type(tmp_path, kind):
    columns = {"x": pl.Series([1.234, None, 7]).cast(kind), "whole": [2**53 + 3, None, -1], "z": [np.nan, 1, np.inf]}
    pl.DataFrame(columns, strict=False).write_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", [])
    np.testing.assert_allclose(table.numbers("x"), [1.234, np.nan, 7], rtol=1e-7)
    np.testing.assert_equal(table.numbers("whole"), [float(2**53 + 3), np.nan, -1])
    with pytest.raises(InputError, match=r"Row 3 .* 'inf'"):
        table.numbers("z")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x,z\n1.234,a\n", 1.234),
        ("x;z\n1.234;0.5\n", 1.234),
        ("x;z\n1.234;0,5\n", 1234),
        ("x;z\n1,234;0,5\n", 1.234),
        ('x,z\n"1,234",0.5\n', 1234),
        ("x\n1,234\n0,5\n", 1.234),
        ("x\n1'234'567.5\n", 1234567.5),
        ("x\n5e-324\n", 5e-324),
        ("x\nTRUE\n", 1),
        ("x;z\n$1,234;a\n$ (0.50);a\n", 1234),
        ("x\n $ -   \n$5\n", 0),
    ],
)
def test_a_mark_is_read_as_the_rest_of_the_file_shows(saved, text, value):
    assert read_column(saved(text), "x")[0] == value


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("dose;ward;y\n1;e;a\n1.234;e;b\n", r"Line 3 .* '1.234' in the column 'dose'.*decimals or thousands"),
        ('dose,ward,y\n"1,234",e,a\n', "Line 2 .* '1,234'"),
        ('Title\n\ndose,ward,y\n1,"e\nw",a\n<5,e,b\n', "Line 6 .* '<5' .* not a finite number"),
        (CLEAN + "inf,e,a\n", "Line 6 .* 'inf'"),
        (CLEAN + "1e999,e,a\n", "Line 6 .* '1e999'"),
        (CLEAN + "1,e,c\n", "Line 6 .* 'c' .* classes: 'a', 'b'"),
        (CLEAN + "1,5,e,a\n", "Line 6 .* 4 fields"),
        (CLEAN + "1,e", "Line 6 .* 2 fields"),
        (CLEAN + '1,"e,a\n2,e,a\n', "Line 6 .* Close its quotes"),
        ("ward,dose,y\ne,1,a\nTotal,1,\n", "Line 3 .* sums up"),
        (CLEAN.replace("dose", "doses"), "no column 'dose'. Is it 'doses'"),
        ("dose,Dose,ward,y\n1,2,e,a\n", "2 columns named 'dose'"),
        ("dose,ward,y\n", "has no rows"),
        ("", "holds no table"),
        (CLEAN.replace("west", "süd").encode("cp1252"), "Line 3 .* CSV UTF-8"),
        (CLEAN.encode("utf-16-le"), "CSV UTF-8"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 and no more", "is damaged"),
        (CLEAN + "#DIV/0!,e,a\n", "Line 6 .* '#DIV/0!' .* spreadsheet's error"),
        (CLEAN + "1,#REF!,a\n", "Line 6 .* '#REF!' in the column 'ward'"),
        (CLEAN + "5%,e,a\n", "Line 6 .* 5 or 0.05"),
        (CLEAN + "$5,e,a\n€5,e,a\n", "Line 6 .* not a finite number"),
        (CLEAN + "1€50,e,a\n", "Line 6 .* not a finite number"),
        (CLEAN + "(5),e,a\n", "Line 6 .* not a finite number"),
        (CLEAN + "a line that was cut\n", "Line 6 .* 1 fields"),
        ("dose,ward,y\nkg,e,a\n1,e,a\n", "Line 2 .* 'kg'"),
        ("ward,dose,y\n" + "e,1,a\n" * 20 + "Average,1,\nw,1,b\n", "Line 22 .* sums up"),
        ("ward,dose,y\ne,1,a\ne,2,b\nEast total,3,\nw,2,a\nw,2,a\nWest total,4,\n", "Line 4 .* sum of other rows"),
        ("ward,dose,y\nTotal,3,\ne,1,a\ne,2,b\n", "Line 2 .* sum of other rows"),
        ("ward,dose,y\n" + "e,1.5,a\n" * 10 + ",15,\n", "Line 12 .* sum of other rows"),
    ],
    ids=range(30),
)
def test_what_cannot_be_read_is_named(saved, contents, message):
    with pytest.raises(InputError, match=message):
        result(saved(contents))


@pytest.mark.parametrize(
    "rows",
    [
        ["partial,1,a", "partial,1,b", "total,2,a", "total hip,5,b", "partial,1,a"],
        ["total,1,a", "average,2,b", "partial,3,a"] * 10,
        [f"e,{2**power},a" for power in range(40)],
        ["good,1,a", "poor,2,b"] * 12 + ["average,1,a"],
        ["-,-,a", "e,1,b"],
        ["NA,NA,NA", "e,1,b"],
        ["(none),(5),", "e,1,b"],
        ["* starred,1,a", "east,,"],
    ],
    ids=range(8),
)
def test_rows_that_only_resemble_totals_units_or_notes_are_kept(saved, rows):
    assert len(result(saved("\n".join(["ward,dose,y", *rows])))[0]) == len(rows)


def test_a_first_number_is_not_lost_as_a_header(saved):
    assert read_column(saved("x\n1.5\n"), "0").tolist() == [1.5]
    with pytest.raises(InputError, match="Add a line of column names"):
        read_column(saved("2.5\n1.5\n"), "0")


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_size_limits(saved, monkeypatch, limit):
    monkeypatch.setattr(reading, limit, 2)
    with pytest.raises(InputError, match="task file"):
        result(saved(CLEAN))


@pytest.fixture
def schema_with(saved):
    def schema_with(name, values, target="y", **keys):
        frame = pl.DataFrame({"x": [0.5, 1.5] * 20, "y": ["a", "b"] * 20, name: list(map(str, values))})
        return infer_schema(read_table(saved(frame.write_csv()), [target]), target, **keys)

    return schema_with


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patientId", [1, 2] * 20),
        ("case", random.Random(0).sample(range(500, 540), 40)),
        ("visit", [float(number) for number in range(40)]),
        ("phone", random.Random(0).sample(range(10**8, 10**9), 40)),
        ("who", [f"name {number}" for number in range(40)]),
    ],
)
def test_an_identifier_is_learnt_from_only_on_request(schema_with, name, values):
    with pytest.raises(InputError, match=f"ignore={name}"):
        schema_with(name, values)
    assert schema_with(name, values, ignore=[name.upper()]) == Schema(("x",), (), "y", ("a", "b"))
    assert schema_with(name, values, categories=[name]).categories == (name,)


@pytest.mark.parametrize("values", [[1] * 39 + ["12 kg"], [f"{n}%" for n in range(40)], ["2026-01-02", 1] * 20])
def test_spoilt_numbers_do_not_become_categories(schema_with, values):
    with pytest.raises(InputError, match="categories or ignore"):
        schema_with("z", values)


@pytest.mark.parametrize(
    ("values", "given", "classes"),
    [
        ([10, "2.0", 2, "NA"] * 10, (), ("2", "10")),
        (["none", "Mild", "mild", ""] * 10, (), ("Mild", "none")),
        (["yes", "no"] * 20, (), ("no", "yes")),
        (range(40), (), ()),
        ([0.5, 1] * 20, (), ()),
        ([1, 2] * 20, ("none",), ()),
        (["a"] * 40, ("b", "a"), ("b", "a")),
    ],
)
def test_the_targets_classes(schema_with, values, given, classes):
    assert schema_with("y", values, classes=given).classes == classes


def test_damaged_files_give_a_result_or_an_input_error(saved, tmp_path):
    text = "".join(CLINIC.read_text().splitlines(keepends=True)[:25]).encode()
    pl.read_csv(text).write_parquet(tmp_path / "t.parquet")
    samples = [text, text, (tmp_path / "t.parquet").read_bytes()]
    pieces = [b"", b'"', b",", b";", b"\n", b"\r", b"\t", b" ", b".", b"-", b"e9", b"\xff", b"\xef\xbb\xbf", b"NA"]
    pieces += [b"$", b"(", b"\n* note\n", b"\nTotal", b"#REF!", b"\n---\n"]
    for seed in range(300):
        rng = random.Random(seed)
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(data) + 1)
            data[start : start + rng.choice([0, 1, 1, 1, 30])] = rng.choice(pieces)
        try:
            table = read_table(saved(bytes(data)), ["outcome"])
            schema = infer_schema(table, "outcome", ignore=["patient_id"])
            cells, targets, ones = cells_of(table, schema), targets_of(table, schema), np.ones(len(schema.numbers))
        except InputError:
            continue
        assert len(targets) == len(table), seed
        assert np.isfinite(cells.features(ones, ones)).all(), seed
