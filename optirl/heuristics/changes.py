"""Noticing that the rewards have changed, so that the rows from before can be dropped.

every few rows:
    find the row since which the errors differ most from earlier ones         `likeliest_change`
    if chance cannot explain it, fit a new learner to those rows alone        `ChangeTest.review`
    take it if it predicts them far better, but not old rows like them        `lookalikes`
"""

import math

import numpy as np

from optirl.heuristics.learner import Learner, by_model
from optirl.heuristics.reward_models import SPREAD, BlendedLearner
from optirl.storage.archive import Stored
from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.blas import one_thread
from optirl_solvers.common.compile import inline_kernel, simd_kernel

PERIOD = 32  # Rows between looks.
EVIDENCE = 30.0  # In noise variances: the square of 5.5 standard errors.
PATIENCE = 1.5  # After a false alarm, the next must be so many times as strong.
FINE_ROWS = 256  # Beyond so many rows of a model, only some are tried as the change,
COARSE_STEP = 16  # one in so many,
NEAR_MISS = 0.75  # until a score is this share of `EVIDENCE`.
KEPT_CHANGES = 100
OVERLAP = 0.25  # The share of the latest rows that must have a like among the old.
SHARED_GAIN = 0.25  # If like old rows get this share of the gain on new ones, nothing changed.


@inline_kernel
def _count(sums: FloatArray, column: int, offset: float, error: float) -> None:
    sums[0, column] += error * offset
    sums[1, column] += (error * offset) ** 2
    sums[2, column] += offset**2


@inline_kernel
def _tally(sums: FloatArray, row: FloatArray, origin: FloatArray, error: float) -> None:
    """Add to ``Σ e x``, ``Σ e² x²`` and ``Σ x²``, for each column x less its origin, and x = 1."""
    for column in range(len(row)):
        offset = row[column] - origin[column]
        _count(sums, column, 0.0 if math.isnan(offset) else offset, error)
    _count(sums, len(row), 1.0, error)


@inline_kernel
def _contrast(late: FloatArray, whole: FloatArray, variance: float) -> float:
    """Return the largest squared t statistic between slopes in the late rows and in the others.

    The errors count as no smaller than the noise, so a spell with no rare reward scores little.
    """
    best = 0.0
    for column in range(late.shape[1]):
        share = late[2, column] / whole[2, column]
        early = max(whole[1, column] - late[1, column], variance * whole[2, column] * (1 - share))
        spread = (1 - share) ** 2 * max(late[1, column], variance * late[2, column])
        score = (late[0, column] - share * whole[0, column]) ** 2 / (spread + share**2 * early)
        if score > best and share < 1:
            best = score
    return best


@simd_kernel
def likeliest_change(
    rows: FloatArray, records: FloatArray, seen: int, span: int, models: int, variance: float
) -> tuple[float, int]:
    """Return the highest score of a change in the last `span` rows of a `History`, and its age.

    A smooth model underrates the arms that it plays, so errors are held against the earlier ones
    and not against 0: their mean, and each model's mean and slopes. Only a mean below 0 scores by
    itself, which is how slow drift shows.
    """
    origin = rows[(seen - 1) % len(rows)]
    whole = np.zeros((models + 1, 3, rows.shape[1] + 1))  # The last is for all models together.
    late = np.zeros_like(whole)
    for age in range(1, span + 1):
        place = (seen - age) % len(rows)
        _tally(whole[int(records[place, 1])], rows[place], origin, records[place, 2])
        _tally(whole[-1], origin[:0], origin, records[place, 2])
    best = 0.0
    best_age = 0
    for age in range(1, 2 * span // 3):
        place = (seen - age) % len(rows)
        model = int(records[place, 1])
        _tally(late[model], rows[place], origin, records[place, 2])
        _tally(late[-1], origin[:0], origin, records[place, 2])
        count = int(late[model, 2, -1])
        if count > FINE_ROWS and count % COARSE_STEP and best < NEAR_MISS * EVIDENCE:
            continue  # One more row moves so long a sum too little to make it an alarm.
        score = max(
            _contrast(late[model], whole[model], variance),
            _contrast(late[-1, :, :1], whole[-1, :, :1], variance),
            min(late[-1, 0, 0], 0.0) ** 2 / max(late[-1, 1, 0], variance * age),
        )
        if score > best:
            best = score
            best_age = age
    return best, best_age


def lookalikes(points: FloatArray, models: IntArray, start: int) -> tuple[IntArray, int]:
    """Return the rows before `start` that lie among the later ones, and how many those match.

    Such a row is as near to a later row of its model as those usually are to each other.
    """
    from sklearn.neighbors import NearestNeighbors

    found = np.zeros(start, dtype=bool)
    matched = 0
    for _, places in by_model(models):
        early, late = np.split(places, [places.searchsorted(start)])
        if len(early) and len(late) > 1:
            index = NearestNeighbors(n_neighbors=1).fit(points[late])
            usual_gap = np.median(index.kneighbors()[0]) + 1e-6  # Repeats differ by rounding.
            found[early] = index.kneighbors(points[early])[0].ravel() <= usual_gap
            matched += min(int(found[early].sum()), len(late))
    return np.flatnonzero(found), matched


def _better_rival(learner: BlendedLearner, age: int) -> BlendedLearner | None:
    """Return a learner of the last `age` rows alone, if the earlier rows contradict them."""
    rows, rewards, models = learner.latest(learner.seen)
    start = len(rows) - age
    recent = rows[start:], rewards[start:], models[start:]
    rival = BlendedLearner(rows.shape[1], len(learner.counts))
    rival.add(*recent)
    loss = rival.squared_error(*recent, learnt=True)
    gain = learner.squared_error(*recent, learnt=True) - loss
    if gain <= EVIDENCE * max(learner.variance, loss / age):
        return None
    # The rival also gains if only the contexts have moved, as with the seasons. Then either no old
    # rows are like the new, or it gains on those too. A column that was constant is no such move.
    columns = learner.columns
    points = columns.encode(rows)[1][:, columns.scales[SPREAD] > 0]
    alike, matched = lookalikes(points, models, start)
    if matched < OVERLAP * age:
        return None
    old = rows[alike], rewards[alike], models[alike]
    old_gain = learner.squared_error(*old, learnt=True) - rival.squared_error(*old, learnt=False)
    return rival if old_gain / len(alike) < SHARED_GAIN * gain / age else None


class ChangeTest(Stored):
    """Holds a learner against one that has seen only the latest rows (Bach and Maloof, 2008).

    Attributes
    ----------
    changes : list of int
        For each of the latest changes, the number of rewards that came before it.
    threshold : float
        The score at which a new learner is tried.
    """

    STATE = ("changes", "threshold")

    def __init__(self) -> None:
        self.changes: list[int] = []
        self.threshold = EVIDENCE

    def review(self, learner: Learner, added: int) -> Learner:
        """Return the learner to go on with, after this one has been given `added` more rows."""
        seen = learner.seen
        if seen % PERIOD >= added or not isinstance(learner, BlendedLearner):
            return learner
        # The highest power of 2 whose multiple was just passed. So long looks are rare.
        stride = 1 << ((seen ^ (seen - added)).bit_length() - 1)
        if 2 * stride > seen:
            self.threshold = EVIDENCE
        history = learner.history
        span = min(4 * stride, 3 * seen // 4, len(history))
        if not span:
            return learner
        models = len(learner.counts)
        score, age = likeliest_change(
            history.rows, history.records, seen, span, models, learner.variance
        )
        if score < self.threshold:
            return learner
        with one_thread():
            rival = _better_rival(learner, age)
        if rival is None:
            self.threshold = PATIENCE * score
            return learner
        before = seen - age + (self.changes[-1] if self.changes else 0)
        self.changes = [*self.changes, before][-KEPT_CHANGES:]
        self.threshold = EVIDENCE
        return rival
