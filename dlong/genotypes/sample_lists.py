"""Users' lists of people: those to keep or remove, and their sexes.

Somebody who withdrew consent must never stay in. So a line is read whatever its separator, and
one that may mean a sample, but does not plainly, is refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.account import Account, Count
from dlong.core.errors import InputError
from dlong.core.people import ROUNDED_ID, Roster, slip_between, without_family
from dlong.files.separators import separator_of, split_cells
from dlong.files.tables import list_lines, source_name
from dlong.files.tables.cells import PADDING
from dlong.files.tables.header import folded
from dlong.genotypes.fileset import SECTION, SEX_CODES
from dlong.options.base import Source

UNKNOWN_SEX = {"", "0", "-9", "na", "nan", "u", "unknown", "."}
FAMILY_HEADERS = ("fid", "id_1", "family_id", "family id")
ID_HEADERS = (
    "iid",
    "id_2",
    "eid",
    "f.eid",
    "participant.eid",
    "participant id",
    "person_id",
    "research_id",
    "sample_id",
    "sample id",
    "sample",
    "s",
    "id",
)
_RELATIVES = (*FAMILY_HEADERS, "pat", "mat", "father", "mother")
_FAM_COLUMNS = 6

# Besides separators, what surrounds an ID that was pasted from code or a spreadsheet.
_PUNCTUATION = re.compile(rf"""[\s{PADDING},;|:="'()\[\]{{}}\u2018-\u201d\x1a]+""")
_REMEDY = "Give one IID a line, or name the columns in a header: IID, and perhaps FID."


@dataclass(frozen=True)
class _Line:
    """A line's cells, and the header above it if there is one."""

    number: int
    text: str
    cells: list[str]
    header: list[str]

    def under(self, names: tuple[str, ...]) -> list[str]:
        cells = dict(zip(self.header, self.cells, strict=False))
        return [cells[name] for name in names if name in cells]

    def words(self, roster: Roster) -> list[str]:
        """Split further each cell that is not an ID as it stands."""
        parts = ([cell] if roster.named(cell) else _PUNCTUATION.split(cell) for cell in self.cells)
        return [word for part in parts for word in part if word]


def _lines(source: Source, roster: Roster) -> Iterator[_Line]:
    """Yield the lines that are not headers or comments. Joined lists have several headers."""
    header: list[str] = []
    separator = ""
    for number, text in list_lines(source):
        if roster.named(text):
            yield _Line(number, text, [text], [])
            continue
        is_in_table = len(header) > 1 and separator in text
        cells = [c.strip(PADDING) for c in split_cells(text, separator if is_in_table else None)]
        line = _Line(number, text, cells, header if is_in_table else [])
        if _is_header(line, roster):
            header, separator = list(map(folded, cells)), separator_of(text)
        elif any(cells) and not text.startswith("#"):
            yield line


def _is_header(line: _Line, roster: Roster) -> bool:
    first = "".join(line.cells[:1])
    if any(map(str.isdigit, first)) and folded(first) not in (*ID_HEADERS, *FAMILY_HEADERS):
        return False
    has_id = any(folded(cell) in ID_HEADERS for cell in line.cells)
    return has_id and not any(map(roster.named, line.words(roster)))


class _SampleList:
    def __init__(self, source: Source, roster: Roster) -> None:
        self.name, self._roster = source_name(source), roster
        lines = list(_lines(source, roster))
        # Above the first header, a line that names nobody is a title.
        first = next((at for at, line in enumerate(lines[:10]) if line.header), 0)
        above = [line for line in lines[:first] if any(map(roster.named, line.words(roster)))]
        self.lines = above + lines[first:]
        self._families = set(np.array(roster.families, object)[roster.has_family])
        pairs = [w[:2] for line in self.lines if not line.header and (w := line.words(roster))[1:]]
        self._has_pairs = any(roster.paired(*pair) for pair in pairs)
        self._repeats_families = (
            len({p[0] for p in pairs}) < len({p[1] for p in pairs}) == len(pairs)
        )
        self._strangers: list[tuple[int, str]] = []

    def _doubt(self, number: int, problem: str, remedy: str = _REMEDY) -> InputError:
        return InputError(f"{self.name}, line {number}: {problem}. {remedy}")

    def rows(self, line: _Line) -> list[int]:
        """Return the samples that a line names."""
        ids = [cell for cell in line.under(ID_HEADERS) if cell]
        for cell in ids:
            if rows := self._by_header(line, cell):
                return rows
        if not ids or len(line.cells) != len(line.header):
            return self._by_words(line)
        for name, cell in zip(line.header, line.cells, strict=True):
            words = _PUNCTUATION.split(cell) if cell in ids else [cell]
            is_ordinary = name in _RELATIVES or (cell.isdecimal() and len(cell) < 5)
            if not is_ordinary and cell and words != ids and any(map(self._roster.named, words)):
                raise self._doubt(line.number, "a sample's ID is here, but not alone under IID")
        self._strangers += [(line.number, cell) for cell in ids]
        return []

    def _by_header(self, line: _Line, cell: str) -> list[int]:
        iid = cell if self._roster.named(cell) else cell.strip("=\"'")
        fid = "".join(line.under(FAMILY_HEADERS)[:1])
        return self._by_pair(line, fid, iid) if fid else self._roster.named(iid)

    def _by_pair(self, line: _Line, fid: str, iid: str) -> list[int]:
        roster = self._roster
        namesakes = roster.named(iid)
        rows = roster.paired(fid, iid) or [r for r in namesakes if not roster.has_family[r]]
        if namesakes and not rows and roster.has_unique_iids:
            raise self._misread(line)
        return rows

    def _misread(self, line: _Line) -> InputError:
        return self._doubt(
            line.number,
            "read as an FID and an IID, the line matches no sample, but one of its words is a "
            "sample's IID",
            "Give one IID a line, or the FIDs that the genotypes have.",
        )

    def _by_words(self, line: _Line) -> list[int]:
        """Read a line without a header: an FID and an IID, or IDs among other words."""
        roster, words = self._roster, line.words(self._roster)
        named = {place: rows for place, word in enumerate(words) if (rows := roster.named(word))}
        n_people = len({rows[0] for rows in named.values()})
        pair = roster.paired(*words[:2]) if len(words) > 1 else []
        is_row_of_ids = len(self.lines) == 1 and len(words) > 2 and n_people > 1
        if is_row_of_ids and (not pair or n_people == len(words)):
            self._strangers += [(line.number, w) for at, w in enumerate(words) if at not in named]
            if separator_of(line.text) in ",;" or n_people == len(words):
                return [row for rows in named.values() for row in rows]
        if pair:
            return pair
        is_relative = bool(words) and words[0] in self._families and self._has_pairs
        if is_relative or self._repeats_families or list(named) == [1]:
            self._strangers += [(line.number, word) for word in words[1:2] if 1 not in named]
            if len(words) > 1:
                return self._by_pair(line, *words[:2])
        if n_people > 1:
            raise self._doubt(line.number, "the line holds the IIDs of several samples")
        if named and len(words) > 1 and (self._has_pairs or words[0] in self._families):
            raise self._misread(line)
        if not named:
            self._strangers += [(line.number, word) for word in (line.cells[0], *words)]
        return next(iter(named.values()), [])

    def refuse_slips(self, is_listed: np.ndarray) -> None:
        """Refuse a word that named nobody, if it is an unlisted sample's ID misspelled."""
        strangers = [pair for pair in self._strangers if not self._roster.named(pair[1])]
        if not strangers:
            return
        numbers, words = [pair[0] for pair in strangers], pa.array(pair[1] for pair in strangers)
        if (at := pc.index(pc.match_substring_regex(words, ROUNDED_ID), True).as_py()) >= 0:
            problem = "a spreadsheet has rounded this ID to scientific notation"
            raise self._doubt(numbers[at], problem, "Export the list again, with the IDs as text.")
        remedy = "Spell it as the genotypes do, or delete the line if it is somebody else."
        others = self._roster.iid.filter(~is_listed)
        if slip := slip_between(words, others):
            problem = f"this ID differs from a sample's only by {slip[1]}"
            raise self._doubt(numbers[slip[0]], problem, remedy)
        sides = [(words, short) for short in without_family(others)]
        sides += [(short, others) for short in without_family(words)]
        for ours, theirs in sides:
            if slip := slip_between(ours, theirs.filter(pc.not_equal(theirs, ""))):
                problem = "this ID differs from a sample's only by an FID, as in FID_IID"
                raise self._doubt(numbers[slip[0]], problem, remedy)

    def resembles_samples(self) -> bool:
        """Tell whether any word has the pattern of letters and digits of some sample's ID."""

        def patterns(ids: pa.Array) -> set[str]:
            lettered = pc.replace_substring_regex(ids, r"\pL+", "a")
            return set(pc.unique(pc.replace_substring_regex(lettered, r"\d+", "0")).to_pylist())

        words = pa.array([word for _, word in self._strangers], pa.string())
        return not len(words) or bool(patterns(words) & patterns(self._roster.iid))


def listed_samples(
    source: Source, flag: str, samples: pd.DataFrame, account: Account
) -> np.ndarray:
    """Mark the samples that a list names."""
    listing = _SampleList(source, Roster.of(samples["iid"], samples["fid"]))
    is_listed, n_unmatched = np.zeros(len(samples), bool), 0
    for line in listing.lines:
        is_listed[rows := listing.rows(line)] = True
        n_unmatched += not rows
    listing.refuse_slips(is_listed)
    account.count(SECTION, f"lines of {flag} that match no sample", n_unmatched)
    if not listing.lines:
        account.warn("The list of {flag} is empty: it names nobody.", flag=flag)
    elif not is_listed.any():
        if flag == "--remove" and not listing.resembles_samples():
            raise InputError(
                f"{listing.name} matches no genotyped sample, and its IDs are of another form "
                "than theirs. List people by the genotypes' IDs, or leave out --remove if none "
                "of them is genotyped."
            )
        account.warn(
            "None of the {n} lines of {flag} matches a genotyped sample.",
            n=Count.people(n_unmatched),
            flag=flag,
        )
    return is_listed


def read_sexes(source: Source, samples: pd.DataFrame, account: Account) -> np.ndarray:
    """Return the samples' sexes, with the table's in place of those that they had."""
    listing = _SampleList(source, Roster.of(samples["iid"], samples["fid"]))
    given, seen, name = np.zeros(len(samples), np.int8), set(), listing.name
    for line in listing.lines:
        if line.header and "sex" not in line.header:
            raise InputError(f"{name} has no column named sex. Name it so.")
        line = line if line.header else _with_header(line)
        seen.add(word := "".join(line.under(("sex",))).lower().removesuffix(".0"))
        rows, code = listing.rows(line), SEX_CODES.get(word, 0)
        if not code and word not in UNKNOWN_SEX:
            raise InputError(f"{name}, line {line.number}: sex must be 1 or M, 2 or F, or NA.")
        if code and (given[rows] == 3 - code).any():
            raise InputError(f"{name}, line {line.number}: an earlier line gives the other sex.")
        given[rows] |= code
    if {"0", "1"} <= seen and "2" not in seen:
        raise InputError(f"{name} codes sex as 0 and 1, which is ambiguous. Write M and F.")
    if not given.any():
        raise InputError(f"{name} gives the sex of no genotyped sample. Check its IDs.")
    account.count(SECTION, "samples with a sex from --sex-file", np.count_nonzero(given))
    return np.where(given > 0, given, samples["sex"].to_numpy())


def _with_header(line: _Line) -> _Line:
    """Name the cells of a table of sexes that has no header, and may be a .fam."""
    cells = [cell for cell in line.cells if cell]
    if len(cells) == _FAM_COLUMNS:
        cells = [*cells[:2], cells[4]]
    elif len(cells) > 3:
        cells = [*cells[:2], cells[-1]]
    header = {1: ["iid"], 2: ["iid", "sex"], 3: ["fid", "iid", "sex"]}[len(cells)]
    return _Line(line.number, line.text, cells, header)
