"""Save null models as null.json and null.zarr, and read them back.

Every later version must read what this one writes: add names, and never change their meaning.
"""

import json
import math
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dlong import __version__
from dlong.core.account import types_to_json, with_types
from dlong.core.adjustment import Adjustment
from dlong.core.cohort import Cohort, SplitDesign
from dlong.core.errors import InputError
from dlong.core.kinds import LEVEL, TIME, Kind
from dlong.core.kinship import Kinship
from dlong.core.null_model import (
    ChromosomeUpdate,
    Estimates,
    Modifier,
    NullModel,
    PersonScores,
    RelatedPairs,
    ScoreStrata,
)
from dlong.files.arrays import GROUP
from dlong.files.chunks import write_files
from dlong.files.storage import Location, keep_private, safe_names
from dlong.outputs.null_arrays import DamageError, GroupReader, GroupWriter
from dlong.outputs.shelf import Shelf

FORMAT, FORMAT_VERSION = "dlong null model", 2
SUMMARY, STORE = "null.json", "null.zarr"
# Traits that are written at once.
WRITERS = 2
COHORT_FACTS = ("trait", "terms", "time_terms", "time_name", "with_family_id", "unit")
MODEL_FACTS = ("family", "transform", "effect_scale", "identity")
# The groups of a store that does not list its kinds. Any other kind's group is numbered.
NAMED_GROUPS = {"level": LEVEL, "slope": TIME}


def write_null(models: Sequence[NullModel], folder: Path) -> None:
    """Write both files to a local folder that has neither. The store is for its owner alone."""
    store = folder / STORE
    store.mkdir(mode=0o700)
    root = Location.of(store)

    def write(model: NullModel, name: str) -> dict[str, Any]:
        attributes = _json(_write_model(GroupWriter(root / name), model))
        write_files(root / name, {".zattrs": attributes})
        return {"trait": model.trait, "group": name, "crc32": zlib.crc32(attributes)}

    with ThreadPoolExecutor(WRITERS) as threads:
        groups = list(threads.map(write, models, safe_names(model.trait for model in models)))
    versions = {"format_version": FORMAT_VERSION, "dlong_version": __version__}
    attributes = _json({"format": FORMAT, **versions, "traits": groups})
    write_files(root, {".zgroup": _json(GROUP), ".zattrs": attributes})
    keep_private(store)
    summary = versions | {"traits": {model.trait: summarise(model) for model in models}}
    (folder / SUMMARY).write_bytes(_json(_finite(summary)) + b"\n")
    # The coefficient of a rare category tells of its few people.
    keep_private(folder / SUMMARY)


def summarise(model: NullModel) -> dict[str, Any]:
    """Return a trait's entry of null.json, which holds nothing about any one person."""
    return {
        "family": model.family,
        "transform": model.transform,
        "effect_scale": model.effect_scale,
        "unit": model.cohort.unit,
        "n_people": model.n_people,
        "n_obs": model.n_obs,
        **asdict(model.estimates),
        "has_slope_scores": TIME in model.scores,
        "adjustment": asdict(model.adjustment),
        "notes": model.notes,
    }


def read_null(location: Location, out: Location | None = None) -> list[NullModel]:
    """Read the models in an output folder, or in its null.zarr. `out` is for the `Shelf`."""
    try:
        root = location / STORE if (location / STORE).exists() else location
        shelf = Shelf(out)
        return [shelf.keep_model(_read_model(root, entry)) for entry in _contents(root)]
    except DamageError as error:
        raise InputError(
            f"{error} is missing or damaged, so the null model is incomplete. Copy all of {STORE} "
            "again, with the files whose names start with a dot, or run `dlong fit` anew."
        ) from None
    except PermissionError:
        raise InputError(
            f"You may not read the null model in {location}. It holds personal data, so only "
            "its owner can. Ask them for access, or run `dlong fit` yourself."
        ) from None


def _json(content: Any) -> bytes:
    """Keep keys in their order: that of the traits and of the terms is meant."""
    return json.dumps(content, indent=2).encode()


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_model(group: GroupWriter, model: NullModel) -> dict[str, Any]:
    _write_cohort(group, model.cohort)
    group.put("cohort/response", model.response, "visits")
    if (kinship := model.kinship) is not None:
        for name in ("first", "second", "relationship"):
            group.put(f"kinship/{name}", getattr(kinship, name), "pairs")
        group.put("kinship/diagonal", kinship.diagonal, "people")
    named = {kind: path for path, kind in NAMED_GROUPS.items()}
    kinds = {named.get(kind, f"kind{number}"): kind for number, kind in enumerate(model.scores)}
    chromosomes = {path: _write_scores(group, path, model.scores[kinds[path]]) for path in kinds}
    return {
        **{name: getattr(model.cohort, name) for name in COHORT_FACTS},
        **{name: getattr(model, name) for name in MODEL_FACTS},
        "modifiers": list(model.cohort.modifiers),
        "notes": model.notes,
        "note_types": types_to_json(model.notes),
        "estimates": asdict(model.estimates),
        "adjustment": asdict(model.adjustment),
        "kinds": {path: asdict(kind) for path, kind in kinds.items()},
        "chromosomes": chromosomes,
        "arrays": group.manifest,
    }


def _write_cohort(group: GroupWriter, cohort: Cohort) -> None:
    group.put("cohort/sample_id", np.array(cohort.sample_id.tolist(), str), "people")
    group.put("cohort/offsets", cohort.offsets, "people_and_end")
    group.put("cohort/time", cohort.time, "visits")
    group.put("cohort/y", cohort.y, "visits")
    if cohort.exam is not None:
        group.put("cohort/exam", cohort.exam, "visits")
    for number, values in enumerate(cohort.modifiers.values()):
        group.put(f"cohort/modifiers/{number}", values, "visits")
    varies, by_person, by_visit = cohort.split_design()
    group.put("cohort/term_varies", varies, "terms")
    group.put("cohort/X_person", by_person, "people", "static")
    group.put("cohort/X_visit", by_visit, "visits", "varying")


def _write_scores(group: GroupWriter, path: str, scores: PersonScores) -> list[dict[str, Any]]:
    group.put(f"{path}/u", scores.u, "people")
    group.put(f"{path}/a", scores.a, "people")
    group.put(f"{path}/B", scores.B, "people", "columns")
    if (related := scores.related) is not None:
        group.put(f"{path}/related/offsets", related.offsets, "people_and_end")
        group.put(f"{path}/related/person", related.person, "entries")
        group.put(f"{path}/related/value", related.value, "entries")
    if scores.sides is not None:
        group.put(f"{path}/sides", scores.sides, "sides", "people")
    if (modifier := scores.modifier) is not None:
        group.put(f"{path}/modifier/mean", modifier.mean, "people")
        marks = np.array([modifier.low, modifier.high, modifier.centre])
        group.put(f"{path}/modifier/marks", marks, "low_high_centre")
        _write_strata(group, f"{path}/modifier", modifier.strata)
    if scores.level_correlation:
        group.put(f"{path}/level_correlation", np.array([scores.level_correlation]), "one")
    for name, u in scores.scales.items():
        group.put(f"{path}/scales/{name}", u, "people")
    _write_strata(group, path, scores.strata)
    for number, update in enumerate(scores.chromosomes.values()):
        group.put(f"{path}/chromosomes/{number}/u", update.u, "people")
        group.put(
            f"{path}/chromosomes/{number}/b",
            update.b,
            *("people", f"{path}_{number}")[: update.b.ndim],
        )
        _write_strata(group, f"{path}/chromosomes/{number}", update.strata)
    return [{"chrom": chrom, "scale": update.scale} for chrom, update in scores.chromosomes.items()]


def _write_strata(group: GroupWriter, path: str, strata: ScoreStrata | None) -> None:
    if strata is not None:
        group.put(f"{path}/residual", strata.residual, "people")
        group.put(f"{path}/stratum", strata.stratum, "people")


def _contents(root: Location) -> list[dict[str, Any]]:
    content = None if root.fs.isfile(root.url) else (root / ".zattrs").read_bytes()
    if content is None and root.url.endswith(STORE) and root.exists():
        raise DamageError(root / ".zattrs")
    try:
        attributes = {} if content is None else dict(json.loads(content))
        if attributes.get("format") != FORMAT:
            raise InputError(
                f"{root} holds no null model. Give --null the output folder of `dlong fit` or "
                f"`dlong run`, which has {STORE} in it."
            )
        if (version := attributes["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{root} has format version {version}, from a newer dlong. This one "
                f"({__version__}) reads up to {FORMAT_VERSION}. Upgrade dlong, or fit again."
            )
        return [{key: entry[key] for key in ("group", "crc32")} for entry in attributes["traits"]]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise DamageError(root / ".zattrs") from None


def _read_model(root: Location, entry: dict[str, Any]) -> NullModel:
    name = entry["group"]
    content = (root / name / ".zattrs").read_bytes()
    if content is None or zlib.crc32(content) != entry["crc32"]:
        raise DamageError(root / name / ".zattrs")
    facts = json.loads(content)
    group = GroupReader(root / name, facts["arrays"])
    kinds = NAMED_GROUPS | {path: Kind(**each) for path, each in facts.get("kinds", {}).items()}
    scores = {
        kinds[path]: _read_scores(group, path, chroms)
        for path, chroms in facts["chromosomes"].items()
    }
    kinship = None
    if "kinship/diagonal" in group.manifest:
        parts = ("first", "second", "relationship", "diagonal")
        kinship = Kinship(*(group[f"kinship/{part}"] for part in parts))
    return NullModel(
        cohort=_read_cohort(group, facts),
        response=group["cohort/response"],
        estimates=Estimates(**_with_tuples(facts["estimates"])),
        kinship=kinship,
        adjustment=Adjustment(**facts.get("adjustment", {})),
        notes=tuple(with_types(facts["notes"], facts.get("note_types", {}))),
        scores=scores,
        **_with_tuples({name: facts[name] for name in MODEL_FACTS}),
    )


def _with_tuples(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in facts.items()}


def _read_cohort(group: GroupReader, facts: dict[str, Any]) -> Cohort:
    offsets = group["cohort/offsets"]
    design = SplitDesign(*(group[f"cohort/{n}"] for n in ("term_varies", "X_person", "X_visit")))
    return Cohort(
        sample_id=group["cohort/sample_id"].astype(object),
        offsets=offsets,
        time=group["cohort/time"],
        y=group["cohort/y"],
        X=design.joined(np.diff(offsets)),
        modifiers={
            name: group[f"cohort/modifiers/{number}"]
            for number, name in enumerate(facts.get("modifiers", ()))
        },
        exam=group["cohort/exam"] if "cohort/exam" in group.manifest else None,
        **_with_tuples({name: facts[name] for name in COHORT_FACTS if name in facts}),
    )


def _read_scores(group: GroupReader, path: str, chromosomes: list[dict[str, Any]]) -> PersonScores:
    related = None
    if f"{path}/related/offsets" in group.manifest:
        parts = ("offsets", "person", "value")
        related = RelatedPairs(*(group[f"{path}/related/{part}"] for part in parts))
    updates = {}
    for number, entry in enumerate(chromosomes):
        at = f"{path}/chromosomes/{number}"
        updates[entry["chrom"]] = ChromosomeUpdate(
            group[f"{at}/u"], group[f"{at}/b"], entry["scale"], _read_strata(group, at)
        )
    u, a, B = (group[f"{path}/{part}"] for part in ("u", "a", "B"))
    sides = group[f"{path}/sides"] if f"{path}/sides" in group.manifest else None
    stored = [name for name in group.manifest if name.startswith(f"{path}/scales/")]
    scales = {name.rpartition("/")[2]: group[name] for name in stored}
    strata, name = _read_strata(group, path), f"{path}/level_correlation"
    correlation = float(group[name][0]) if name in group.manifest else 0.0
    modifier = None
    if f"{path}/modifier/mean" in group.manifest:
        at = f"{path}/modifier"
        low, high, centre = group[f"{at}/marks"].tolist()
        modifier = Modifier(group[f"{at}/mean"], low, high, centre, _read_strata(group, at))
    return PersonScores(u, a, B, related, strata, updates, sides, scales, correlation, modifier)


def _read_strata(group: GroupReader, path: str) -> ScoreStrata | None:
    if f"{path}/stratum" not in group.manifest:
        return None
    return ScoreStrata(group[f"{path}/residual"], group[f"{path}/stratum"])
