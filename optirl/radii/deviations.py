"""Deviations of sums of returns, and the shares of δ that they spend."""

import math
from typing import NamedTuple, Self, TypeVar

import numpy as np

from optirl_solvers.common import FloatArray

Draws = TypeVar("Draws", float, FloatArray)

OFF_TUNE = (2**0.25 + 2**-0.25) / 2  # The cost of a tilt that is tuned for √2 times K, or K / √2.
_RANKS = np.arange(1, 41)
_BETS = 0.9 * 2.0 ** (1 - _RANKS)
_LOG_WEIGHTS = -np.log(_RANKS * (_RANKS + 1.0))
# ψ(λ) = -ln(1 - λ) - λ is at most this, which does not cancel for small λ.
_PSI = np.minimum(_BETS**2 / 2 + _BETS**3 / (3 * (1 - _BETS)), -np.log1p(-_BETS) - _BETS + 1e-15)
# For each bet, the factors of Q / R², of variance / R², of ln(1/δ) and of 1 in its bound over R.
_TERMS = np.column_stack([_PSI, (_BETS + 2 * _PSI) ** 2 / 2, np.ones(len(_BETS)), -_LOG_WEIGHTS])
_TERMS /= _BETS[:, None]


def bernstein_deviation(squares: float, span: float, delta: float, variance: float = 0.0) -> float:
    """Bound ``Σ (G_k - E[G_k | past])`` at all times at once, with probability ``1 - delta``.

    For a bet λ in (0, 1) the sum is at most ``(ψ(λ) Q / R + R ln(1/δ)) / λ`` (Fan, Grama and Liu,
    2015). The bets ``0.9 · 2^(1-j)`` share δ as ``1 / (j (j + 1))``, and the best is taken.

    `squares` is Q, at least ``Σ (G_k - m_k)²`` for guesses m_k that were fixed before each G_k.
    `span` is R, the length of an interval that holds every G_k and m_k. Where each G_k is seen
    with sub-Gaussian noise, `variance` is the sum of the noises' squared constants, and adds
    ``(λ + 2ψ)² / 2λR`` times itself.
    """
    if span == 0:
        return 0.0
    bounds = _TERMS.dot((squares / span / span, variance / span / span, -math.log(delta), 1.0))
    return span * float(bounds.min())


def mean_deviation(draws: Draws, noise: float, delta: float) -> Draws:
    """Bound the error of a mean of σ-sub-Gaussian draws, for all their numbers at once.

    This is ``σ √((1 + n) (ln(1 + n) + 2 ln(1/δ))) / n`` (Abbasi-Yadkori et al., 2011).
    """
    spread = (1 + draws) * (np.log1p(draws) - 2 * math.log(delta))
    deviation: Draws = noise * np.sqrt(spread) / draws
    return deviation


def noisy_mean_deviation(
    draws: FloatArray, variances: FloatArray, span: float, noise: float, delta: float
) -> FloatArray:
    """Bound on one side the errors of means of noisy rewards, each with probability ``1 - delta``.

    It is the lesser of `mean_deviation` and of `bernstein_deviation` about the true mean, which
    adapts to the rewards' own `variances`. Their means lie in a range of length `span`.
    """
    if span == 0:
        return np.zeros(draws.shape)
    most = mean_deviation(draws, math.hypot(noise, span / 2), delta / 2) / span
    # Every bet is paid for, so each mean may take the one that suits its data.
    best = np.sqrt(-2 * math.log(delta) / (draws * (variances + noise**2))) * span
    bet = np.rint(np.log2(_BETS[0] / best)).clip(1, len(_BETS) - 1).astype(np.int64)
    psi = _PSI[bet]
    cost = (psi * variances + (noise * (_BETS[bet] + 2 * psi)) ** 2 / 2) / span**2
    cost += (-math.log(delta / 2) - _LOG_WEIGHTS[bet]) / draws
    slope = _BETS[bet] - psi * most
    adaptive = np.divide(cost, slope, out=most.copy(), where=slope > 0)
    return np.asarray(span * np.minimum(most, adaptive))


def expected_gaps(gaps: float, span: float, delta: float) -> float:
    """Bound the episodes' expected gaps ``V* - Q*``, given a bound on the sum of their real ones.

    For a bet λ > 0 it is at most ``(1 + λ) (gaps + R ln(1/δ) / λ)`` at all times at once, with
    probability ``1 - delta``. `span` is R, which bounds the expected gaps from any step on. The
    bets are those of `bernstein_deviation`, and share δ in the same way.
    """
    return float(((1 + _BETS) * (gaps + span * (-math.log(delta) - _LOG_WEIGHTS) / _BETS)).min())


def guide_allowance(
    episodes: float, *, room: float, horizon: float, information: float, patience: float
) -> float:
    """Return ``μ · room · √(H N Γ)``, the apparent regret allowed in N guided episodes.

    It has the order of the summed widths along those episodes, whatever chose them.

    `patience` is μ, and `room` is the highest return less the guide's mean return. `information` is
    Γ, that gained in those episodes, of which at least ``ln(1 + N)`` is counted.
    """
    return patience * room * math.sqrt(horizon * episodes * max(information, math.log1p(episodes)))


class DeltaShares(NamedTuple):
    """The events on which a run's reports rest, each with its part of δ. The parts sum to δ.

    Attributes
    ----------
    coverage : float
        The truth stays in the confidence set, so that every plan's upper bound holds.
    errors : float
        The losses of the set's other members concentrate, which a regret formula needs.
    deviation : float
        The episodes played stay near their expectations (Azuma), which a regret formula needs.
    surplus : float
        The returns stay near their expectations, which the bound from the run's data needs.
    evaluation : float
        The set's intervals for the values of all policies hold.
    returns : float
        The intervals from the played policies' own returns hold.
    gaps : float
        The gaps of the steps played stay near their expectations, which the bound by gaps needs.
    """

    coverage: float
    errors: float
    deviation: float
    surplus: float
    evaluation: float
    returns: float
    gaps: float

    @classmethod
    def split(cls, delta: float, coverage: float) -> Self:
        """Give the fraction `coverage` of `delta` to that event, and fifths of the rest away."""
        fifth = (1 - coverage) * delta / 5
        return cls(
            coverage=coverage * delta,
            errors=fifth,
            deviation=fifth / 2,
            surplus=fifth,
            evaluation=fifth,
            returns=fifth,
            gaps=fifth / 2,
        )


def doubling_horizon(played: int, delta: float) -> tuple[int, float]:
    """Return a length of at least `played`, and its share of `delta`.

    Azuma's inequality holds up to a length fixed in advance. The length ``2^j`` is given the share
    ``1 / ((j + 1)(j + 2))``. These sum to 1, so the inequality holds wherever the run stops.
    """
    power = max(int(played) - 1, 0).bit_length()
    return 2**power, delta / ((power + 1) * (power + 2))


def anytime_delta(episodes: int, delta: float) -> float:
    """Return δ_K, with which Azuma's ``R √(K ln(1/δ_K) / 2)`` holds for all K at once.

    That fails with probability at most `delta`. For K in ``(2^(j-1), 2^j]``, Ville's inequality is
    applied with the share of `doubling_horizon`, and the tilt that is best at ``2^(j - 1/2)``.
    """
    _, share = doubling_horizon(episodes, delta)
    return float(share ** (OFF_TUNE**2))
