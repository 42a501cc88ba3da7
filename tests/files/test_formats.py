"""Workbooks, Parquet, tables in pieces, and the limits on size."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars
import pytest
from python_calamine import CalamineWorkbook
from xlsxwriter import Workbook

from mercer import MercerWarning
from mercer.engine import memory
from mercer.io import sources
from mercer.io.sources import Dialect
from mercer.io.table_output import Style, write_table
from mercer.io.tables import read_table, stream_table

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [["site", "Day", "zinc"], ["007", datetime(2024, 2, 1), 1.234], [], ["B", datetime(2024, 3, 1, 12), 7]]
EXPECTED = [["007", pd.Timestamp("2024-02-01"), 1.234], ["B", pd.Timestamp("2024-03-01 12:00"), 7.0]]


def workbook(path, **sheets):
    with Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 1, row)
    return path


def values(path, names=("site", "day", "zinc"), **dialect):
    return read_table(path, names, Dialect(**dialect)).values(names, ["site"]).to_numpy().tolist()


@pytest.fixture
def pieces(tmp_path, monkeypatch):
    """A column `x`, read in pieces of about 100 rows."""
    monkeypatch.setattr(sources, "PIECE_BYTES", 1)

    def read(cells, last=""):
        (tmp_path / "long.csv").write_text("name;x\n" + "".join(f"a;{cell}\n" for cell in cells) + last)
        found = [table.values(["x"]).x for table in stream_table(tmp_path / "long.csv", ["x"], Dialect())]
        assert len(found) > 2
        return pd.concat(found)

    return read


def test_a_workbook_s_table_is_found_under_titles_and_among_sheets(tmp_path):
    path = workbook(tmp_path / "soil.xlsx", notes=[["About", "this", "long", "survey"]], data=[["Zinc"], [], *ROWS])
    assert values(path) == EXPECTED


def test_sheets_that_are_alike_must_be_told_apart(tmp_path):
    path = workbook(tmp_path / "soil.xlsx", old=ROWS[:2], new=ROWS)
    with pytest.raises(ValueError, match=r"'old', 'new'\. Give --sheet"):
        values(path)
    with pytest.raises(ValueError, match="no sheet 'newer'"):
        values(path, sheet="newer")
    assert values(path, sheet="new") == EXPECTED


def test_text_among_a_workbook_s_numbers_never_changes_how_they_are_read(tmp_path):
    path = workbook(tmp_path / "soil.xlsx", data=[["zinc"], [1.234], [2.345], ["1,5"]])
    with pytest.raises(ValueError, match="line 4, column 'zinc': '1,5'"):
        values(path, ["zinc"])


def test_parquet_from_another_library_keeps_its_values_and_types(tmp_path):
    frame = polars.DataFrame([row for row in ROWS[1:] if row], ROWS[0], orient="row")
    frame = frame.with_columns(count=polars.Series([2**60, None]))
    frame.write_parquet(tmp_path / "soil.parquet")
    assert values(tmp_path / "soil.parquet") == EXPECTED
    table = read_table(tmp_path / "soil.parquet", [], Dialect())
    write_table([table.cells], tmp_path / "copy.parquet", Style.of(table))
    assert polars.read_parquet(tmp_path / "copy.parquet").equals(frame)


@pytest.mark.parametrize("name", ["soil.xlsx", "soil.parquet"])
def test_a_file_of_another_kind_is_refused(tmp_path, name):
    (tmp_path / name).write_text("site,day,zinc\n")
    with pytest.raises(ValueError, match=f"{name} is not a"):
        values(tmp_path / name)


def test_text_stays_text_and_numbers_become_numbers(tmp_path):
    (tmp_path / "in.csv").write_text("code;x;=B1\n007;1,5;=1+1\n12;NA;{=A1}\n")
    table = read_table(tmp_path / "in.csv", ["x"], Dialect())
    for name in ("out.xlsx", "out.parquet", "out.jsonl"):
        write_table([table.cells], tmp_path / name, Style.of(table))
    book = CalamineWorkbook.from_path(tmp_path / "out.xlsx")
    cells = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert cells == [["code", "x", "=B1"], ["007", 1.5, "=1+1"], [12, "NA", "{=A1}"]]
    assert polars.read_parquet(tmp_path / "out.parquet").rows() == [("007", 1.5, "=1+1"), ("12", None, "{=A1}")]
    assert (tmp_path / "out.jsonl").read_text().startswith('{"code": "007", "x": 1.5, "=B1": "=1+1"}\n')


@pytest.mark.parametrize(
    ("name", "later", "message"), [("out.xlsx", "a" * 40_000, "Row 3 does not fit"), ("out.parquet", "a", "its type")]
)
def test_what_a_format_cannot_hold_leaves_no_file(tmp_path, name, later, message):
    frames = [pd.DataFrame({"x": [cell]}, dtype=object) for cell in ("1", later)]
    with pytest.raises(ValueError, match=message):
        write_table(frames, tmp_path / name, Style(","))
    assert not list(tmp_path.iterdir())


def test_pieces_join_up_with_their_line_numbers(pieces):
    with pytest.warns(MercerWarning, match="line 506"):
        found = pieces(range(504), last="Total;9")
    assert found.to_dict() == {line + 2: line for line in range(504)}


def test_what_an_early_piece_settles_holds_for_later_ones(pieces):
    assert (pieces(["31/01/2024"] + ["01/02/2024"] * 500)[1:] == pd.Timestamp("2024-02-01")).all()
    assert np.all(pieces(["0,5"] + ["1,234"] * 500)[1:] == 1.234)
    with pytest.raises(ValueError, match=r"line 302.*'01/31/2024'"):
        pieces(["31/01/2024"] * 300 + ["01/31/2024"] * 300)


def test_the_header_is_found_without_names_to_look_for(tmp_path):
    (tmp_path / "notes.csv").write_text("Survey\nlabel,text\na,one; two; three\nb,four\n")
    assert list(read_table(tmp_path / "notes.csv", [], Dialect()).cells) == ["label", "text"]


def test_limits(tmp_path, monkeypatch):
    path = tmp_path / "large.csv"
    for length, message in [(200_000, "line 3.*limit"), (10_000_000, "line of 10,000,000 characters")]:
        path.write_text("x\n1\n" + "a" * length)
        with pytest.raises(ValueError, match=message):
            read_table(path, ["x"], Dialect())
    monkeypatch.setattr(memory, "total_memory", lambda: 1e7)
    with pytest.raises(MemoryError, match="fewer of its rows"):
        read_table(path, ["x"], Dialect())
