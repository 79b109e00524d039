import bz2
import gzip
import os
import threading

import fsspec
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlong.core.errors import InputError
from dlong.files.tables import Column, read_table, text_lines

COLUMNS = [Column("IID"), Column("y", numeric=True), Column("site", aliases=("place",))]
CLEAN = "IID,y,site\n007,1234.5,Zürich\nNA,2.25,north\n1e5,-3.5,north\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SPACED = CLEAN.replace(",", " ")

# Each with the line of its last row.
SAVED = {
    "clean": (CLEAN, 4),
    "tabs": (CLEAN.replace(",", "\t"), 4),
    "spaces": (SPACED, 4),
    "aligned": ("  " + SPACED.replace(" ", " \t  ").replace("\n", "\n "), 4),
    "tabs in the header alone": (SPACED.replace(" ", "\t", 2), 4),
    "trailing spaces": (SPACED.replace("h\n", "h \n", 1), 4),
    "decimal commas": (GERMAN, 4),
    "thousands points": (GERMAN.replace("1234", "1.234"), 4),
    "thousands spaces": (GERMAN.replace("1234", "1\u00a0234"), 4),
    "thousands commas": (CLEAN.replace("1234.5", '"1,234.5"'), 4),
    "typographic minus": (CLEAN.replace("-", "\u2212"), 4),
    "bom and crlf": (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), 4),
    "cr": (CLEAN.replace("\n", "\r"), 4),
    "cp1252": (GERMAN.encode("cp1252"), 4),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), 4),
    "decomposed": (CLEAN.replace("ü", "u\u0308"), 4),
    "gzip": (gzip.compress(CLEAN.encode()), 4),
    "bgzip": (gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()), 4),
    "bzip2": (bz2.compress(CLEAN.encode()), 4),
    "title that names the columns": ("Export of y by IID and site\n\n" + CLEAN, 6),
    "title and crlf": (("Export,,\n\n,,\n" + CLEAN).replace("\n", "\r\n"), 7),
    "sep line": ("sep=;\n" + GERMAN, 5),
    "empty rows": (CLEAN.replace("\nNA", "\n\n  \n,,\n# note\nNA") + ",,\n\n", 8),
    "header case": (CLEAN.replace("IID,y,site", "#iid, Y ,Place"), 4),
    "padding": (CLEAN.replace(",", " , "), 4),
    "trailing separator": (CLEAN.replace("h\n", "h,\n"), 4),
    "trailing separator in the header": (CLEAN.replace("site", "site,"), 4),
    "row names": (
        '"IID" "y" "site"\n"1" "007" 1234.5 "Zürich"\n"2" NA 2.25 north\n"3" 1e5 -3.5 north',
        4,
    ),
    "line break in a cell": (
        'note,IID,y,site\n"a\n\nb",007,1234.5,Zürich\n,NA,2.25,north\n,1e5,-3.5,north\n',
        6,
    ),
}


def assert_clean(table):
    assert list(table.text("IID")) == ["007", "NA", "1e5"]
    assert list(table.numbers("y")) == [1234.5, 2.25, -3.5]
    assert list(table.text("site")) == ["Zürich", "north", "north"]


def clean_frame():
    return pd.DataFrame(
        {
            "IID": ["007", "NA", "1e5"],
            "y": [1234.5, 2.25, -3.5],
            "site": ["Zürich", "north", "north"],
        }
    )


@pytest.mark.parametrize("way", SAVED)
def test_any_way_of_saving_gives_the_clean_table_and_true_lines(save, way):
    content, last_line = SAVED[way]
    table = read_table(save(content), COLUMNS)
    assert_clean(table)
    assert table.where(2).endswith(f", line {last_line}")


def test_frames_and_parquet(tmp_path):
    frame = clean_frame().astype({"site": "category"})
    frame.to_parquet(tmp_path / "table.dat")
    for source in (frame, frame.set_index("IID"), frame.astype(object), tmp_path / "table.dat"):
        assert_clean(read_table(source, COLUMNS))


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About", "this export"])
    sheet = book.create_sheet("Data")
    for row in (
        [],
        ["Title"],
        ["IID", "y", "site"],
        *clean_frame().to_numpy().tolist(),
        [],
        [7, "2", 1],
    ):
        sheet.append(row)
    sheet.append([None, 5, 1])
    sheet.merge_cells("A8:A9")
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx", COLUMNS)
    assert list(table.text("IID")) == ["007", "NA", "1e5", "7", "7"]
    assert list(table.numbers("y")) == [1234.5, 2.25, -3.5, 2, 5]
    assert table.where(3).endswith("sheet 'Data', row 8")


def test_url_and_pipe(tmp_path):
    fsspec.filesystem("memory").pipe_file("/tables/a.csv", CLEAN.encode())
    assert_clean(read_table("memory://tables/a.csv", COLUMNS))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert_clean(read_table(pipe, COLUMNS))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_later_lines_need_not_be_like_the_first(save, encoding):
    rows = "".join(f"person{i},{i}.5,north\n" for i in range(60_000))
    table = read_table(save(f"IID,y,site\n{rows}x, n/a ,Zürich\n".encode(encoding)), COLUMNS)
    np.testing.assert_array_equal(table.numbers("y"), [*np.arange(60_000) + 0.5, np.nan])
    assert table.text("site")[-1] == "Zürich"
    assert table.where(60_000).endswith("line 60002")


def test_spaces_keep_empty_cells_in_place(save):
    table = read_table(save("IID y site\na  north\nb 2 east\nc 3 \n"), COLUMNS)
    np.testing.assert_array_equal(table.numbers("y"), [np.nan, 2, 3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("IID,y\n1,2\n", "no column 'site' or 'place'. Its columns are IID, y"),
        ("IID,y,y,site\n1,2,3,a\n", "2 columns named 'y'"),
        (CLEAN + "x,1", "line 5: 2 fields where the table has 3"),
        (CLEAN.replace(".", ","), "line 2: 4 fields where the table has 3"),
        (CLEAN.replace("north", '"north', 1), "line 3: a quote is not closed"),
        (CLEAN.replace("2.25", "high"), "line 3, column 'y': 'high' is not a finite number"),
        (CLEAN.replace("2.25", "-Inf"), "line 3, column 'y'.* not a finite number"),
        (CLEAN.replace("2.25", "<5"), "line 3, column 'y': '<5'"),
        ("IID\ty\tsite\na\t987\tb\nb\t1,234\tb\n", "line 3.*decimal mark or a thousands"),
        ("IID;y;site\na;987;b\nb;1.234;b\n", "line 3.*decimal mark or a thousands"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"PAR1 and no more", "damaged or incomplete Parquet"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        (bytes(range(256)) * 9, "no column|not text"),
    ],
)
def test_bad_files_are_explained(save, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content), COLUMNS).numbers("y")


def test_absent_files_and_folders(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "absent", COLUMNS)
    with pytest.raises(InputError, match="holds no files"):
        read_table(tmp_path, COLUMNS)


def test_a_first_row_of_data_is_not_shown(save):
    with pytest.raises(InputError, match="needs a header") as error:
        read_table(save("secret1,1,a\nsecret2,2,b\n"), COLUMNS)
    assert "secret" not in str(error.value)


def test_columns_by_position_without_a_header(save):
    columns = [Column("chrom", position=0), Column("start", position=1, numeric=True)]
    table = read_table(save("chr1\t10\t20\nchr2\t30\t40\n"), columns, has_header=False)
    assert list(table.whole_numbers("start")) == [10, 30]


def test_text_lines_are_numbered_as_in_the_file(save):
    content = gzip.compress("\ufeffa b\r\n\r\n  c \r\n".encode())
    assert list(text_lines(save(content))) == [(1, "a b"), (3, "c")]
    assert list(text_lines(save(""))) == []
    assert list(text_lines([7, "", "x"])) == [(1, "7"), (3, "x")]


@given(
    st.lists(
        st.tuples(
            st.text('ab0 ,;"é', min_size=1), st.floats(allow_nan=False, allow_infinity=False)
        ),
        min_size=1,
    ),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), ("\t", ","), (" ", ".")]),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, rows, style):
    frame = pd.DataFrame([*rows, ("z", 0.5)], columns=["IID", "y"])
    path = tmp_path_factory.getbasetemp() / "round_trip"
    frame.to_csv(path, sep=style[0], decimal=style[1], index=False)
    table = read_table(path, COLUMNS[:2])
    assert list(table.text("IID")) == [text.strip() for text in frame["IID"]]
    assert list(table.numbers("y")) == list(frame["y"])
