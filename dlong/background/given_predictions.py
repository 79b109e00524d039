"""Read REGENIE's leave-one-chromosome-out predictions."""

from itertools import chain
from pathlib import Path, PurePath

import numpy as np
import pyarrow.compute as pc

from dlong.core.account import Account, Count, Message
from dlong.core.chromosomes import AFTER_AUTOSOMES, ELSEWHERE, HUMAN, Genome
from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.core.people import Roster
from dlong.files.text import File, is_path, source_name, text_lines
from dlong.files.words import Words, to_floats, word_blocks
from dlong.genotypes.catalog import Genotypes
from dlong.options.base import Source
from dlong.phenotypes.joins import find_people

HEADER = "FID_IID"


def read_predictions(
    source: Source, cohort: Cohort, account: Account, genotypes: Genotypes | None = None
) -> dict[str, np.ndarray]:
    """Return each chromosome's prediction for each person, from a ``_pred.list`` or ``.loco``.

    A person without one gets the mean of the others. A prediction is a covariate, so this
    forgoes the adjustment for that person, and leaves everyone in the analysis.

    Y, MT and scaffolds have no line, since step 1 never saw them. They get the mean of the lines,
    which is a multiple of the whole genome's prediction.
    """
    source = File(source) if is_path(source) else source
    first = next(text_lines(source), None)
    if first is not None and not first[1].lstrip('"').startswith(HEADER):
        source = _listed_file(source, cohort.trait, account)
    name, blocks = source_name(source), word_blocks(source, blanks='",')
    if (block := next(blocks, None)) is None or (header := block.row(0))[0] != HEADER:
        raise InputError(f"{name} is not a .loco file of REGENIE, which begins with {HEADER}.")
    person = find_people(Roster.of(header[1:]), cohort, name, account)

    predictions: dict[str, np.ndarray] = {}
    genome, varies = HUMAN if genotypes is None else genotypes.genome, False
    for words in chain([block.without_first()], blocks):
        for row in range(len(words)):
            chrom, values = _read_row(words, row, len(person), genome)
            if chrom in predictions:
                raise words.error(row, f"chromosome {chrom} is listed twice. Keep one line")
            varies |= np.fmin.reduce(values) != np.fmax.reduce(values)
            predictions[chrom] = np.full(cohort.n_people, np.nan)
            predictions[chrom][person[person >= 0]] = values[person >= 0]
    if not predictions:
        raise InputError(f"{name} ends after its header. Write it again with REGENIE's step 1.")
    if not varies:
        raise InputError(f"{name} predicts the same for everybody. Run REGENIE's step 1 again.")
    if genotypes is not None and not {*predictions, *AFTER_AUTOSOMES}.intersection(
        genotypes.variants["chrom"].unique()
    ):
        raise InputError(
            f"{name} has no prediction for any genotyped chromosome: its first is for "
            f"{next(iter(predictions))[:20]!r}. Name the chromosomes as the genotypes do."
        )
    predictions = _filled(predictions, cohort, name, account)
    return predictions | {ELSEWHERE: np.mean(list(predictions.values()), axis=0)}


def _listed_file(source: Source, trait: str, account: Account) -> str:
    name, files = source_name(source), dict[str, str]()
    for number, line in text_lines(source):
        listed, *path = line.split(None, 1)
        if not path or listed in files:
            raise InputError(
                f"{name}, line {number}: expected a trait, once, and its .loco file. Give --pred "
                "the _pred.list or a .loco file of REGENIE's step 1."
            )
        files[listed] = path[0]
    alike = [listed for listed in files if listed.casefold() == trait.casefold()]
    choices = [trait] if trait in files else alike or list(files)
    if len(choices) > 1:
        raise InputError(
            f"{name} lists {len(files):,} files, and none for the trait {trait!r}. Rename its "
            "entry, or give --pred the trait's .loco file."
        )
    if not alike:
        account.warn(
            "The only predictions in {name} are named for another trait than {trait}.",
            name=name,
            trait=trait,
        )
    return _found(files[choices[0]], name)


def _found(written: str, list_name: str) -> str:
    """REGENIE writes absolute paths, which break when its output is moved."""
    if "://" in list_name:
        return f"{list_name.rpartition('/')[0]}/{PurePath(written).name}"
    folder = Path(list_name).expanduser().parent
    for path in (folder / written, Path(written), folder / PurePath(written).name):
        if path.is_file():
            return str(path)
    raise InputError(
        f"The .loco file that {list_name} names is neither at that path nor beside the list. "
        "Correct the list, or give --pred the .loco file."
    )


def _read_row(words: Words, row: int, n_people: int, genome: Genome) -> tuple[str, np.ndarray]:
    start, stop = words.offsets[row : row + 2]
    chrom, cells = genome.normalise(words.words[start].as_py()), words.words[start + 1 : stop]
    if len(cells) != n_people:
        problem = f"{len(cells):,} predictions for {n_people:,} people"
        raise words.error(row, f"{problem}. The file is cut short or damaged; copy it again")
    if chrom == "0":
        raise words.error(
            row,
            "these predictions use the whole genome (--print-prs), and would absorb the tested "
            "gene's effect. Give --pred the .loco files",
        )
    values = to_floats(cells)
    is_wrong = ~np.isfinite(values) & pc.not_equal(cells, "NA").to_numpy(zero_copy_only=False)
    if is_wrong.any():
        raise words.error(row, f"word {is_wrong.argmax() + 2} should be a number or NA")
    return chrom, values


def _filled(
    predictions: dict[str, np.ndarray], cohort: Cohort, name: str, account: Account
) -> dict[str, np.ndarray]:
    n_lacking = np.isnan(list(predictions.values())).any(axis=0).sum()
    lacking = Message(
        "{name} has no prediction for {n} of the {total} people.",
        name=name,
        n=Count.people(n_lacking, of=cohort.n_people),
        total=Count.people(cohort.n_people),
    )
    if 2 * n_lacking > cohort.n_people:
        raise InputError(f"{lacking} Run REGENIE's step 1 on this cohort, or narrow it by --keep.")
    account.count(f"trait {cohort.trait}", "people without a polygenic prediction", n_lacking)
    if n_lacking:
        account.warn(
            "{lacking} They stay in the analysis, with the mean prediction.", lacking=lacking
        )
    return {
        chrom: np.where(np.isnan(values), np.nanmean(values), values)
        for chrom, values in predictions.items()
    }
