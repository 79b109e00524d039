"""Tables as biobanks, databases and spreadsheets export them."""

import bz2
import lzma

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dlong.core.errors import InputError
from tests.phenotypes.helpers import assert_same, read, visits, with_cell

DAYS = pd.Series(pd.date_range("2015-01-01 09:30", periods=60, freq="MS") + pd.Timedelta(days=14))


@pytest.mark.parametrize(
    "spelling", ["%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m", "%Y-%m", "%m/%Y", "%A, %B %d, %Y"]
)
def test_dates_with_a_clock_a_weekday_or_no_day(save, spelling):
    expected, _ = read(visits(time=DAYS if "%H" in spelling else DAYS.dt.normalize()))
    cohort, _ = read(save(visits(time=DAYS.dt.strftime(spelling))))
    assert_allclose(cohort.time, expected.time, rtol=1e-12)


def test_large_numbers_are_not_taken_for_dates():
    for first, step in ((200_000, 7), (1_500_000_000, 86_400), (900_000_000_000, 86_400_000)):
        time = first + step * np.arange(60)
        assert list(read(visits(time=time))[0].time) == list(time)


@pytest.mark.parametrize("birth", ["1950-06", "195006"])
def test_a_month_of_birth(save, birth):
    expected, _ = read(visits(time=DAYS, dob="1950-06-15"), birth_date="dob")
    assert_same(read(save(visits(time=DAYS, dob=birth)), birth_date="dob")[0], expected)


@pytest.mark.parametrize("code", ["-1", "-3", "-818", "-888", "-999.9", "9999999", "10000000"])
@pytest.mark.parametrize("column", ["y", "x"])
def test_biobanks_codes_are_not_values(save, column, code):
    file = save(with_cell(visits(x=np.arange(60) % 4), 3, column, code))
    with pytest.raises(InputError, match=f"line 5.*--missing={code} "):
        read(file, covar="x")
    assert read(file, covar="x", missing=code)[0].n_obs == 59
    assert read(file, covar="x", real=code)[0].n_obs == 60


def test_small_negative_numbers_that_are_values():
    frame = visits(x=np.arange(60) % 3 - 1, time=[-1, *range(59)], y=[-2, -1, *range(58)])
    assert read(frame, covar="x")[0].n_obs == 60


def test_a_mark_that_is_left_empty_for_no(save):
    expected, _ = read(visits(drug=[1, 0, 0] * 20), treated="drug:/0.7")
    for word in ("1", "Yes"):
        cohort, _ = read(save(visits(drug=[word, "", ""] * 20)), treated="drug:/0.7")
        assert_same(cohort, expected)


def test_shards_and_database_output(save):
    frame = visits()
    expected, _ = read(frame, covar="x,site")
    shards = [part.to_csv(index=False) for part in (frame[:31], frame[31:])]
    piped = frame.to_csv(index=False, sep="|")
    for content in (
        "".join(shards),
        "".join(f"\ufeff{shard}" for shard in shards),
        piped.replace("\n", "\n----+----+---\n", 1) + "(60 rows)\n",
        piped + "\n(60 rows affected)\n",
        bz2.compress(piped.encode(), 1),
    ):
        assert_same(read(save(content), covar="x,site")[0], expected)
    with pytest.raises(InputError, match="compressed by xz"):
        read(save(lzma.compress(piped.encode())))


def test_ids_that_a_spreadsheet_rounded_are_refused(save):
    with pytest.raises(InputError, match="line 5: a spreadsheet has rounded"):
        read(save(with_cell(visits(), 3, "IID", "1.23457E+11")))


def test_a_second_column_of_ids_is_no_covariate():
    frame = visits()
    people = frame[["IID"]].drop_duplicates().assign(tube=lambda f: "T" + f["IID"])
    with pytest.raises(InputError, match="'tube' has 20 labels for 20 people") as error:
        read(frame, covar_file=people)
    assert "P0" not in str(error.value)


@pytest.mark.parametrize(
    ("header", "trait", "time"),
    [
        ("eid,sex,day1,day2,ldl_1,ldl_2,ldlr_1", "ldl", "day"),
        ("eid,31-0.0,53-0.0,53-1.0,30780-0.0,30780-1.0,307801-0.0", "30780", "53"),
        ("eid,p31,p53_i0,p53_i1,p30780_i0,p30780_i1,p30690_i0", "p30780", "p53"),
    ],
)
def test_a_wide_table_with_other_columns(save, header, trait, time):
    file = save(f"{header}\na,0,10,20,3.1,3.2,7\nb,1,11,22,4.1,4.2,8\n")
    cohort, _ = read(file, wide=True, trait=trait, time_file=file, time=time)
    assert list(cohort.y) == [3.1, 3.2, 4.1, 4.2]
    assert list(cohort.time) == [10, 20, 11, 22]
    with pytest.raises(InputError, match="do not look like visits of one series"):
        read(file, wide=True)


@pytest.mark.parametrize(
    "header",
    ["baseline,month6,month12", "0,0.5,1", "t0,t0.5,t1", "a,b,c", "y,y.1,y.2", "base,y1,y2"],
)
def test_headers_of_one_series(save, header):
    assert read(save(f"id,{header}\na,1,2,3\nb,4,5,6\n"), wide=True)[0].n_obs == 6


@pytest.mark.parametrize("first", ["3.1,3.3", "5,4", "NA,4"])
def test_a_wide_table_needs_its_header(save, first):
    with pytest.raises(InputError, match="needs a header"):
        read(save(f"a,{first}\nb,1,2\nc,3,5\n"), wide=True)


def test_a_long_table_is_not_read_as_wide():
    with pytest.raises(InputError, match="do not look like visits of one series"):
        read(visits()[["IID", "time", "y"]], wide=True)


@pytest.mark.parametrize("role", ["trait", "time"])
def test_a_family_id_is_not_quoted_as_a_bad_number(role):
    with pytest.raises(InputError, match="cannot be"):
        read(visits(FID="Smith"), **{role: "FID"})
