"""An anytime test of whether any member of a family explains the data."""

import math

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

from optirl.storage.state import Stateful
from optirl_solvers.common import BoolArray, FloatArray, checks

STRENGTHS = np.array([[3.0], [100.0], [3000.0]])  # Of a rival's trust in the family, in trials.
DOUBTED = np.array([1e-3, 3e-2, 0.5])  # The shares of the terms in which a rival doubts it.


class RivalTallies(Stateful):
    """The data of a loss, term by term, and how well rivals to the family predicted them.

    A rival predicts some terms by the family's last fit, and the others by their own data, shrunk
    towards that fit. It uses only the past, so the truth's loss never exceeds that of a mixture of
    rivals by ``ln(1/α)``, but with probability α.

    Parameters
    ----------
    chances : booleans of shape (terms,)
        The terms that count an outcome. The others sum a reward, scaled to have noise 1.

    Attributes
    ----------
    trials, totals : ndarrays of shape (terms,)
    scores : ndarray of shape (1 + strengths, terms)
        The summed losses of the fit's predictions, and then of each shrunken one.
    """

    STATE = ("chances", "trials", "totals", "scores")

    def __init__(self, chances: BoolArray) -> None:
        self.chances = chances
        self.trials = np.zeros(len(chances))
        self.totals = np.zeros(len(chances))
        self.scores = np.zeros((1 + len(STRENGTHS), len(chances)))

    def extend(self, chances: BoolArray) -> None:
        """Append terms that have no data yet."""
        self.chances = np.append(self.chances, chances)
        self.trials = np.pad(self.trials, (0, len(chances)))
        self.totals = np.pad(self.totals, (0, len(chances)))
        self.scores = np.pad(self.scores, ((0, 0), (0, len(chances))))

    def check_state(self) -> None:
        """Require one entry for each term, however many there now are."""
        terms = self.chances.shape
        checks.finite_array("trials", self.trials, terms)
        checks.finite_array("totals", self.totals, terms)
        checks.finite_array("scores", self.scores, (1 + len(STRENGTHS), *terms))

    def add(self, trials: FloatArray, totals: FloatArray, predicted: FloatArray) -> None:
        """Count a batch, given each term's mean as `predicted` before the batch was seen."""
        at = np.flatnonzero(trials)
        chances = self.chances[at]
        new_trials = trials[at]
        new_totals = totals[at]
        means = np.nan_to_num(predicted[at])
        means[chances] = means[chances].clip(1e-6, 1.0)
        self.scores[0, at] += _losses(chances, new_trials, new_totals, means)
        weight = STRENGTHS + self.trials[at]
        mass = STRENGTHS * means + self.totals[at]
        # The marginal losses under a gamma prior for a chance, and a normal one for a mean.
        growth = np.log1p(new_trials / weight)
        after = mass + new_totals
        with np.errstate(invalid="ignore"):
            by_gamma = gammaln(mass) - gammaln(after) + after * growth + new_totals * np.log(weight)
        by_normal = (growth + mass**2 / weight - after**2 / (weight + new_trials)) / 2
        self.scores[1:, at] += np.where(chances, by_gamma, by_normal)
        self.trials += trials
        self.totals += totals

    def spare_loss(self, means: FloatArray, level: float) -> float:
        """Return how much more loss than that of `means` the truth could have, at this level."""
        share = DOUBTED[:, None, None]
        mixed = np.logaddexp(np.log1p(-share) - self.scores[0], np.log(share) - self.scores[1:])
        rivals = mixed.sum(axis=2)
        mixture = math.log(rivals.size) - logsumexp(rivals)
        at = np.flatnonzero(self.trials)
        own = _losses(self.chances[at], self.trials[at], self.totals[at], means[at])
        if not np.isfinite(own).all():  # The means rule out what was seen.
            return -math.inf
        rounding = 1e-12 * np.abs(own).sum()
        return float(mixture - math.log(level) - own.sum() + rounding)


def _losses(
    chances: BoolArray, trials: FloatArray, totals: FloatArray, means: FloatArray
) -> FloatArray:
    surprise = trials * means - xlogy(totals, np.maximum(means, 0.0))
    return np.where(chances, surprise, (trials * means / 2 - totals) * means)
