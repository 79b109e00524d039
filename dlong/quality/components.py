"""Principal components, holding one block of the panel as numbers at a time."""

from dataclasses import dataclass

import numpy as np

from dlong.quality import toolkit
from dlong.quality.panel import Panel, evenly
from dlong.quality.passes import MISSING

SEED_CALLS = 20_000_000
SPARE_COMPONENTS = 10
PASSES = 6
# Pure noise stays within a few percent of the Marchenko-Pastur edge.
ABOVE_NOISE = 1.1


@dataclass(frozen=True, eq=False)
class Components:
    """Everyone's `scores`, and the share of the variance that each component explains.

    The first `n_real` stand out from the noise of unlinked variants in one population.
    """

    scores: np.ndarray
    share: np.ndarray
    n_real: int

    @property
    def ancestry(self) -> np.ndarray:
        return self.scores[:, : self.n_real]


def principal_components(panel: Panel, fitted: np.ndarray, number: int) -> Components:
    """Find the axes on the `fitted` people, and place everyone on them.

    With X the standardised doses of the fitted people, variants by people, the axes are the
    leading eigenvectors of XX'. sgkit's PCA holds its input in memory, so it runs on a subset.
    Block Lanczos steps from its answer, one pass over the panel each, then take in everyone.
    """
    frequency, n_fitted = panel.frequencies(fitted), np.count_nonzero(fitted)
    number = min(number, n_fitted - 1, len(panel))
    block = _seed(panel, frequency, np.flatnonzero(fitted), number + SPARE_COMPONENTS)
    basis, images = np.empty((len(panel), 0)), []
    for _ in range(PASSES):
        block = np.linalg.qr(np.hstack([basis, block]))[0][:, basis.shape[1] :]
        if not block.size:
            break
        basis = np.hstack([basis, block])
        scores = (_project(panel, frequency, block) * fitted[:, None]).astype(np.float32)
        block = np.vstack([panel.standardised(part, frequency) @ scores for part in panel.blocks()])
        images.append(block)
    values, vectors = np.linalg.eigh(basis.T @ np.hstack(images))
    values, loadings = values[::-1][:number], basis @ vectors[:, ::-1][:, :number]
    scores = _project(panel, frequency, loadings) / np.sqrt(len(panel))
    # The sign is arbitrary: fix it in a way that does not depend on which allele is ALT.
    scores *= np.where((scores[fitted] ** 3).sum(axis=0) < 0, -1, 1)
    edge = (np.sqrt(n_fitted) + np.sqrt(len(panel))) ** 2
    share = np.maximum(values, 0) / (n_fitted * len(panel))
    return Components(scores, share, np.count_nonzero(values > ABOVE_NOISE * edge))


def _project(panel: Panel, frequency: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    scores, weights = np.zeros((loadings.shape[1], panel.n_people)), loadings.astype(np.float32)
    for part in panel.blocks():
        scores += weights[part].T @ panel.standardised(part, frequency)
    return scores.T


def _seed(panel: Panel, frequency: np.ndarray, people: np.ndarray, number: int) -> np.ndarray:
    """Return starting axes: sgkit's, and random ones where the subset is too small for more."""
    people = evenly(people, SEED_CALLS // len(panel))
    calls = np.vstack([panel.calls(part)[:, people] for part in panel.blocks()])
    doses = np.where(calls == MISSING, 2 * frequency[:, None].astype(np.float32), calls)
    varies = np.ptp(doses, axis=1) > 0
    axes = np.random.default_rng(0).normal(size=(len(panel), min(number, len(panel))))
    if (n_found := min(number, len(people) - 1, np.count_nonzero(varies) - 1)) > 0:
        axes[:, :n_found] = 0
        axes[varies, :n_found] = toolkit.leading_loadings(doses[varies], n_found)
    return axes
