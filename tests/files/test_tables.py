import gzip
import os
import stat

import numpy as np
import pandas as pd
import pytest

from mercer import MercerWarning
from mercer.io.atomic import atomic_path
from mercer.io.sources import Dialect
from mercer.io.table_output import Style, extended, write_table
from mercer.io.tables import read_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "site,east m,zinc\nA,181072,1022.5\nB,-181025,0.125\nC,7,640\n"
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(content, names, file="table.csv", **dialect):
        path = tmp_path / file
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, names, Dialect(**dialect))

    return read


@pytest.fixture
def column(read):
    """The values of a column with the given cells."""

    def column(*cells, **dialect):
        text = "row\tx\n" + "".join(f"{at}\t{cell}\n" for at, cell in enumerate(cells))
        return read(text, ["x"], **dialect).values(["x"])["x"]

    return column


SAME_TABLE = {
    "clean": (CLEAN, {}),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "old mac": (CLEAN.replace("\n", "\r").rstrip(), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "bars": (CLEAN.replace(",", "|"), {}),
    "decimal commas": (SEMICOLONS.replace(".", ","), {}),
    "quoted decimal commas": (CLEAN.replace("1022.5", '"1022,5"').replace("0.125", '"0,125"'), {}),
    "thousands commas": (CLEAN.replace("1022.5", '"1,022.5"'), {}),
    "thousands points": (SEMICOLONS.replace(".", ",").replace("1022", "1.022"), {}),
    "thousands spaces": (CLEAN.replace("181", "181\xa0").replace("-", "−"), {}),
    "padded": (CLEAN.replace("zinc", '"zinc"').replace(",", ", "), {}),
    "title": ('Zinc,,\n"Meuse, 1990"\n\n' + CLEAN, {}),
    "wide title": ("a,b,c,d,e,f,g\n" + SEMICOLONS, {}),
    "separator line": ("sep=;\n" + SEMICOLONS, {}),
    "empty rows": (CLEAN.replace("\nB", "\n\n  \n,,\nB") + "\n" * 3000, {}),
    "empty last column": (CLEAN.replace("\n", ",\n"), {}),
    "separator ends data rows": (CLEAN.replace("5\n", "5,\n"), {}),
    "names": (CLEAN.replace("east m,zinc", "East_M , ZINC"), {}),
    "wrapped name": (CLEAN.replace("east m", '"east\nm"'), {}),
    "gzip": (gzip.compress(CLEAN.encode()), {"file": "table.CSV.GZ"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "utf-16 without a mark": (CLEAN.encode("utf-16-be"), {"encoding": "utf-16-be"}),
    "currency": (CLEAN.replace("1022.5", '"$1,022.5"').replace("0.125", "$0.125").replace("640", "$ 640"), {}),
    "spaces": (CLEAN.replace("east m", "east_m").replace(",", "   "), {"separator": " "}),
    "header row": ("site,east m,zinc\n" + CLEAN, {"header_row": 2}),
}


@pytest.mark.parametrize(("content", "options"), SAME_TABLE.values(), ids=SAME_TABLE)
def test_files_as_people_save_them(read, content, options):
    table = read(content, ["zinc", "east m"], **options)
    assert table.values(["zinc", "east m"]).to_numpy().tolist() == [
        [1022.5, 181072],
        [0.125, -181025],
        [640, 7],
    ]
    assert table.cells.shape == (3, 3)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n\n", {}, "no rows"),
        ("x,y\n1,2\n1,5,2\n", {}, "line 3 has more cells"),
        ("title\nx,y\n1,2\n1,5,2,5\n", {}, "line 4"),
        ('x,y\n1,"2\n3,4\n', {}, "quotes"),
        ("x,y,x\n1,2,3\n", {}, "columns 1 and 3 are both 'x'"),
        ("xx,y\n1,2\n", {}, "no column 'x'. Did you mean 'xx'"),
        ("x y\n1 2\n", {}, "--separator"),
        ("x,è\n1,2\n".encode("cp1252"), {}, "--encoding"),
        ("x,цинк\n1,2\n".encode("cp1251"), {}, "--encoding"),
        (b"PK\x03\x04\x14\x00", {}, "name a workbook .xlsx"),
        ("x,y\nbdl,bdl\n1,2\nbdl,3\n4,5\n", {}, "line 2, column 'x': 'bdl'"),
        ("x,y,z\nbdl,bdl,7\n1,2,3\n", {}, "line 2, column 'x': 'bdl'"),
        ("site,x\nA,bdl\nB,2\n", {}, "line 2, column 'x': 'bdl'"),
        ("x\n1\n".encode("utf-16-le"), {}, "--encoding"),
        ("x\n1\n", {"encoding": "ansi-ish"}, "not known"),
        (gzip.compress(b"x\n1\n", mtime=0)[:-6], {"file": "cut.csv.gz"}, "gzip"),
        ('"long\ntitle"\nnote,x\n"two\nlines",1\n\n,2\n,3o\n', {}, "line 8, column 'x': '3o'"),
    ],
)
def test_unreadable_files_name_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, ["x"], **options).values(["x"])


@pytest.mark.parametrize("units", [",m,mg/kg", "name,°C,%", ",,[mg/kg]", "-,1/s,µg"])
def test_a_row_of_units_is_left_out(read, units):
    with pytest.warns(MercerWarning, match="line 2, which holds units"):
        table = read(CLEAN.replace("zinc\n", f"zinc\n{units}\n"), ["zinc"])
    assert table.values(["zinc"]).zinc.to_dict() == {3: 1022.5, 4: 0.125, 5: 640}


def test_numbers_keep_the_symbols_that_a_spreadsheet_shows(read, column):
    assert column("-$5", "$1,200.50", "NA").dropna().tolist() == [-5, 1200.5]
    assert column("5,5 €", "7 €").tolist() == [5.5, 7]
    assert len(read("x,y\n$5,$6\n$7,$8\n", ["x"]).cells) == 2
    with pytest.warns(MercerWarning, match="12% is 0.12"):
        assert column("50%", "12.5%").tolist() == [0.5, 0.125]
    with pytest.raises(ValueError, match="line 4, column 'x': '7' is not a finite number in %"):
        column("50%", "12%", "7")


def test_numbers_that_are_mostly_one_remark_are_not_categories(read):
    assert read("x\n" + "<5\n" * 30 + "\n".join(map(str, range(10, 20))), ["x"]).column("x").kind == "numbers"
    assert read("x\n" + "unrated\n" * 30 + "1\n2\n3\n", ["x"]).column("x").kind == "text"


def test_none_is_a_category_among_others(read):
    table = read("pain,x,other\nNone,1,None\nHigh,None,None\nNA,3,None\n", ["x"])
    found = table.values(["pain", "x", "other"], ["pain", "x", "other"]).fillna("")
    assert found.to_numpy().T.tolist() == [["None", "High", ""], ["1", "", "3"], ["None"] * 3]


def test_an_exact_name_wins_and_no_column_serves_twice(read):
    assert read("t,T\n1,2\n", ["T"]).values(["T", "t"]).to_numpy().tolist() == [[2, 1]]
    with pytest.raises(ValueError, match="twice"):
        read("t\n1\n", ["T"]).values(["T", "t"])


def test_numbers_are_read_exactly(column):
    numbers = np.random.default_rng(0).lognormal(0, 20, 500).tolist()
    assert column(*map(repr, numbers)).tolist() == numbers


def test_missing_values(column):
    values = column("1.5", "", " NA ", "n/a", "NaN", "#N/A", "NULL", "None", "-", ".", "?")
    assert values.dropna().to_dict() == {2: 1.5}
    assert len(values) == 11


@pytest.mark.parametrize("cell", ["<0.5", "inf", "1e999", "#DIV/0!", "2,5", "1_000", "12 5", "2024-01-31"])
def test_one_bad_cell_is_named(column, cell):
    with pytest.raises(ValueError, match=f"line 2, column 'x': '{cell}'"):
        column(cell, "1.5", "2.5")


def test_decimals_or_thousands_are_not_guessed(read, column):
    with pytest.raises(ValueError, match=r"line 3.*'1,234'.*--decimal"):
        column("5", "1,234")
    assert column("1,234", decimal=",").item() == 1.234
    assert column("1,234", decimal=".").item() == 1234
    assert read("x,y\n1.234,5\n", ["x"]).values(["x"])["x"].item() == 1.234
    assert read("x;y\n1,234;0,5\n", ["x"]).values(["x"])["x"].item() == 1.234
    with pytest.warns(MercerWarning, match="thousands"):
        assert read("x;y\n1.234;0,5\n", ["x"]).values(["x"])["x"].item() == 1234


def test_a_single_column_with_decimal_commas_needs_its_separator(read):
    with pytest.raises(ValueError, match="--separator"):
        read("x\n1,5\n", ["x"])
    assert read("x\n1,5\n", ["x"], separator=";").values(["x"])["x"].item() == 1.5


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
    ],
)
def test_dates(column, form):
    dates = pd.to_datetime(["2024-02-01", "1958-03-31", "2024-02-01"])
    assert column(*dates.strftime(form), "NA").dropna().tolist() == dates.tolist()


def test_times_and_zones(column):
    expected = [pd.Timestamp("2024-01-31 13:30"), pd.Timestamp("2024-02-01")]
    assert column("1/31/2024 1:30 PM", "2/1/2024").tolist() == expected
    assert column("2024-01-31T14:30+01:00", "2024-01-31T19:00-05:00").tolist() == expected


def test_day_and_month_are_not_guessed(column):
    with pytest.raises(ValueError, match=r"line 3.*'01/02/2024'.*--dates"):
        column("01/01/2024", "01/02/2024")
    assert column("01/02/2024", date_order="day-first").item() == pd.Timestamp("2024-02-01")
    assert column("01/02/2024", date_order="month-first").item() == pd.Timestamp("2024-01-02")
    with pytest.warns(MercerWarning, match="two-digit year"):
        assert column("1/31/24").item() == pd.Timestamp("2024-01-31")


@pytest.mark.parametrize("cell", ["01/31/2024", "30/02/2024", "2024-02-30", "today", "45000"])
def test_one_bad_date_is_named(column, cell):
    with pytest.raises(ValueError, match=f"line 3, column 'x': '{cell}'"):
        column("31/01/2024", cell, "01/02/2024")


def test_a_row_of_totals_is_left_out(read):
    with pytest.warns(MercerWarning, match="line 4"):
        assert len(read("site,x\nA,1\nB,2\nTotal,3\n", ["x"]).cells) == 2
    assert len(read("brand,x\nTotal,1\nB,2\nTotal,3\n", ["x"]).cells) == 3
    with pytest.warns(MercerWarning, match="line [45]"):
        assert len(read("site,x\nA,1\nB,2\nSum,3\nAverage,1.5\n", ["x"]).cells) == 2
    assert len(read("x,grade\n1,Good\n2,Average\n", ["x"]).cells) == 2


@pytest.fixture
def rewrite(read, tmp_path):
    """The bytes of a table written back with a column `half`, of half its `x`."""

    def rewrite(content, to="out.csv", keep_formulas=False, **options):
        table = read(content, ["x"], **options)
        half = (table.values(["x"]).dropna() / 2).set_axis(["half"], axis=1)
        write_table([extended(table, half)], tmp_path / to, Style.of(table, keep_formulas=keep_formulas))
        return (tmp_path / to).read_bytes()

    return rewrite


def test_cells_are_written_back_verbatim(rewrite):
    text = ',note,note, X\n007,NA,"a,""b""\nc",1.50\n1e3, [b]é ,+44 (20) 7946,n/a\n-3,@me,-,-3\n'
    assert rewrite(text).decode() == (
        ',note,note, X,half\n007,NA,"a,""b""\nc",1.50,0.75\n1e3, [b]é ,+44 (20) 7946,n/a,\n-3,@me,-,-3,-1.5\n'
    )


def test_output_keeps_the_style_of_the_input(rewrite):
    assert rewrite("\ufeffx;y\n1;0,5\n").decode() == "\ufeffx;y;half\n1;0,5;0,5\n"
    assert rewrite("x,é\n1,2\n".encode("cp1252"), encoding="cp1252") == b"x,\xe9,half\n1,2,0.5\n"
    assert rewrite("x\ty\n1\t2\n") == b"x,y,half\n1,2,0.5\n"
    assert gzip.decompress(rewrite("x,y\n1,2\n", to="out.tsv.gz")) == b"x\ty\thalf\n1\t2\t0.5\n"


def test_a_new_column_never_replaces_one(rewrite):
    with pytest.warns(MercerWarning, match="half_2"):
        assert rewrite("x,half\n1,a\n") == b"x,half,half_2\n1,a,0.5\n"


def test_formulas_become_text(rewrite):
    text = "x,=A1\n1,=1+1\n2,@SUM(A1)\n"
    with pytest.warns(MercerWarning, match="--keep-formulas"):
        assert rewrite(text) == b"x,'=A1,half\n1,'=1+1,0.5\n2,'@SUM(A1),1.0\n"
    assert rewrite(text, keep_formulas=True) == b"x,=A1,half\n1,=1+1,0.5\n2,@SUM(A1),1.0\n"


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and pipes")
def test_atomic_writes_respect_the_umask_links_and_pipes(tmp_path):
    plain, real, link, pipe = (tmp_path / name for name in ("plain", "real", "link", "pipe"))
    plain.touch()
    link.symlink_to(real)
    with atomic_path(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink() and real.read_text() == "new"
    assert real.stat().st_mode == plain.stat().st_mode
    os.mkfifo(pipe)
    with atomic_path(pipe):
        pass
    assert stat.S_ISFIFO(pipe.stat().st_mode)
