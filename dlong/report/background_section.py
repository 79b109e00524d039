"""What a model was adjusted for: components of ancestry, relatives, polygenic predictions."""

from matplotlib.figure import Figure

from dlong.core.adjustment import ANCESTRY, GIVEN, MATRIX, POLYGENIC, RELATIVES, STEPS
from dlong.core.null_model import NullModel
from dlong.report import html
from dlong.report.density import component_plots
from dlong.report.formats import counted
from dlong.report.small_cells import CountRule

_TITLES = {ANCESTRY: "Ancestry", RELATIVES: "Relatives", POLYGENIC: "Polygenic background"}


def background_block(null: NullModel, rule: CountRule) -> html.Html:
    adjustment = null.adjustment
    rows = [(_TITLES[step], _outcome(null, step)) for step in STEPS]
    parts = [html.table(("", "What was done"), rows, left=2)]
    if adjustment.components:
        caption = "People by their components of ancestry. Sparse cells are pooled, in grey."
        parts.append(html.figure(_components(null, rule.min_cell), caption))
    tables = []
    if adjustment.pairs:
        pairs = [(degree, rule.coarse.count(number)) for degree, number in adjustment.pairs.items()]
        tables.append(html.table(("Relatives", "Pairs"), pairs))
    if adjustment.explained:
        kinds = [kind for kind in null.scores if kind.name in adjustment.explained]
        shares = [(kind.title, f"{adjustment.explained[kind.name]:.1%}") for kind in kinds]
        tables.append(html.table(("Scores", "Variance explained"), shares))
    return html.join([*parts, html.side_by_side(*tables)])


def _outcome(null: NullModel, step: str) -> str:
    adjustment = null.adjustment
    source = adjustment.sources.get(step)
    if source is None:
        remedy = adjustment.unadjusted.get(step)
        return f"Not adjusted for. {remedy}" if remedy else "Not adjusted for, as asked."
    if source == GIVEN:
        return "Taken from your own files."
    if source == MATRIX:
        return "The full relationship matrix, since pairs do not describe this cohort."
    if step == ANCESTRY and not adjustment.components:
        return f"No structure shows in the {source}, so no component was added."
    if step == ANCESTRY:
        return f"{counted(len(adjustment.components), 'component')} of {source}, as covariates."
    if step == RELATIVES:
        return f"Pairs found from {source}, whose scores may be alike."
    if not any(adjustment.explained.values()):
        return "Nothing was subtracted: the variants do not predict this trait in these people."
    return (
        "A prediction from the other chromosomes is subtracted. The variance that it explains is "
        "measured in people who were held out."
    )


def _components(null: NullModel, min_cell: int) -> Figure:
    cohort, shares = null.cohort, null.adjustment.components
    scores = cohort.X[cohort.offsets[:-1]][:, [cohort.terms.index(term) for term in shares]]
    return component_plots(scores, list(shares.values()), min_cell)
