"""Regressions that are updated with each row, and tuned whenever the rows have doubled."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from optirl.heuristics.regressions import NOVELTY, RidgeModels, with_zeros
from optirl.storage.archive import Stored
from optirl_solvers.common import FloatArray, IntArray, checks
from optirl_solvers.common.blas import one_thread

KEPT_ROWS = 2**15
KEPT_CELLS = 2**23  # Wider rows are kept for less long.

Models = TypeVar("Models", bound=RidgeModels)
LONGEST_BLOCK = 4096  # Rows that are predicted together, and then learnt together.
LEADING_ROWS = 768  # In a refit these fill a model with centres, and the rest go in sooner.
RIDGE_STEPS = 3
BLOCK_ROWS = 12  # For each model. Fewer are learnt sooner one by one.


def by_model(models: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Yield each model that occurs, with its places in order."""
    # NumPy sorts short integers by their digits, which is far quicker.
    order = np.argsort(models.astype(np.min_scalar_type(models.max())), kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(models[order])) + 1):
        yield int(models[places[0]]), places


class History(Stored):
    """Rows, each with a record of its target, its model and the error made on it.

    Row t is kept at place t modulo the length, so a full history holds the latest rows.
    """

    STATE = ("rows", "records")

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self.rows = np.zeros((1, dim))
        self.records = np.zeros((1, 3))

    def check_state(self) -> None:
        checks.require_shape("rows", self.rows.shape, (len(self.records), self.dim))

    def __len__(self) -> int:
        return len(self.rows)

    def keep(self, places: int | IntArray, rows: FloatArray, *record: Any) -> None:
        """Fill places that `reserve` has made with rows and their targets, models and errors."""
        self.rows[places] = rows
        self.records.T[:, places] = record

    def can_keep(self, count: int) -> bool:
        """Say whether so many rows are within the limits."""
        return count <= min(KEPT_ROWS, KEPT_CELLS // self.dim)

    def reserve(self, count: int) -> None:
        """Make room for `count` rows in all, unless that is too many."""
        if self.can_keep(count):
            more = count - len(self)
            self.rows = with_zeros(self.rows, more)
            self.records = with_zeros(self.records, more)

    def forget(self) -> None:
        """Keep no row, now or later."""
        self.rows = np.zeros((0, self.dim))
        self.records = np.zeros((0, 3))

    def fit(self, fresh: Models, features: FloatArray) -> Models:
        """Fit `fresh` to the rows' features. The worst predicted go first, and become centres."""
        targets, models, errors = self.records.T
        order = np.argsort(-abs(errors), kind="stable")
        for model, places in by_model(models[order].astype(np.int64)):
            for part in filter(len, np.split(order[places], [LEADING_ROWS])):
                fresh.add(features.take(part, axis=0), targets[part], model)
        return fresh


def require_room(models: int, dim: int) -> None:
    """Refuse linear models too large to be held twice over, as they are during a tuning."""
    what = f"{models:,} models of {dim:,} features"
    checks.require_memory(what, 2 * models * (dim + 32) ** 2, "Use fewer features or arms.")


class Learner(Stored, ABC):
    """One or more regressions, the `experts`, each with a model for every arm.

    While `history` holds every row, a tuning may change the features and fit anew. After that it
    changes only the ridges, so the time of a row and the memory stay bounded.
    """

    STATE: ClassVar[tuple[str, ...]] = ("experts", "shares", "history", "counts", "seen", "due")
    STATE += ("origin", "dimension")
    LEAST_RIDGE = 0.0

    def __init__(self, dim: int, experts: list[RidgeModels]) -> None:
        self.experts = experts
        self.shares = [1 / len(experts)] * len(experts)  # Each expert's weight in a prediction.
        self.history = History(dim)
        self.counts = np.zeros(len(experts[0].sizes))  # The rows of each model, of `seen` in all.
        self.seen = 0
        self.due = 1  # The number of rows at which to tune next.
        self.origin = 0.0  # What is taken off each reward to give the experts' target.
        self.dimension = 1.0  # The effective number of weights at the last tuning.

    def check_state(self) -> None:
        checks.integer("due", self.due, self.seen + 1)
        for expert in self.experts:
            checks.require_shape("The models", expert.sizes.shape, self.counts.shape)

    def _require_dims(self, *dims: int) -> None:
        checks.require_shape("The experts", tuple(each.dim for each in self.experts), dims)

    @abstractmethod
    def predict(self, rows: FloatArray, models: IntArray) -> FloatArray:
        """Return the means, less `origin`, and their deviations, of shape (2, rows, models)."""

    def means(self, rows: FloatArray, models: IntArray) -> FloatArray:
        """Return the means of `predict` alone, and sooner, of shape (models, rows)."""
        parts = zip(self.experts, self.shares, self._features(rows), strict=True)
        return np.asarray(
            sum(share * expert.means(inputs, models) for expert, share, inputs in parts if share)
        )

    @property
    def variance(self) -> float:
        """The estimated variance of a reward about its mean."""
        return self._variance(self.experts[-1 if self.shares[-1] > 0.5 else 0])

    @property
    def span(self) -> float:
        """How far a reward may lie from its mean, beyond what `variance` suggests."""
        return 0.0

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """Return what has been tuned."""

    def latest(self, count: int) -> tuple[FloatArray, FloatArray, IntArray]:
        """Return the last `count` rows, or as many as are kept, with their rewards and models."""
        kept = len(self.history)
        places = np.arange(self.seen - min(count, kept, self.seen), self.seen) % kept
        targets, models, _ = self.history.records[places].T
        return self.history.rows[places], targets + self.origin, models.astype(np.int64)

    def squared_error(
        self, rows: FloatArray, rewards: FloatArray, models: IntArray, *, learnt: bool
    ) -> float:
        """Return the sum of squared errors. Rows that were `learnt` are each left out in turn."""
        errors = np.zeros(len(rows))
        inputs = self._features(rows)
        for model, places in by_model(models):
            for expert, share, features in zip(self.experts, self.shares, inputs, strict=True):
                means, leverages = expert.moments(features[places], np.array([model]))[:, :, 0]
                residuals = rewards[places] - self.origin - means
                if learnt:
                    residuals /= np.maximum(1 - leverages, NOVELTY)
                errors[places] += share * residuals
        return float(errors @ errors)

    def open(self, count: int) -> None:
        """Start `count` more models."""
        require_room(len(self.counts) + count, self.history.dim)
        for expert in self.experts:
            expert.open(count)
        self.counts = with_zeros(self.counts, count)

    def add_row(self, row: FloatArray, reward: float, model: int) -> None:
        """Learn the reward of one row, of shape (1, dim)."""
        target = reward - self.origin
        errors = [
            target - expert.add_row(features[0], target, model)
            for expert, features in zip(self.experts, self._features(row), strict=True)
        ]
        if kept := len(self.history):
            self.history.keep(self.seen % kept, row[0], target, model, errors[-1])
        self.counts[model] += 1
        self._advance(1, errors[0] ** 2, errors[0] * errors[-1], errors[-1] ** 2)

    def add(self, rows: FloatArray, rewards: FloatArray, models: IntArray) -> None:
        """Learn each row's reward in its model. No tuning sees a row that comes after it."""
        start = 0
        while start < len(rows):
            stop = min(len(rows), start + self.due - self.seen, start + LONGEST_BLOCK)
            if stop - start >= BLOCK_ROWS * np.count_nonzero(np.bincount(models[start:stop])):
                self._add_block(rows[start:stop], rewards[start:stop], models[start:stop])
            else:
                for place in range(start, stop):
                    self.add_row(rows[place : place + 1], rewards.item(place), models.item(place))
            start = stop

    @one_thread()
    def _add_block(self, rows: FloatArray, rewards: FloatArray, models: IntArray) -> None:
        targets = rewards - self.origin
        inputs = self._features(rows)
        errors = np.tile(targets, (len(self.experts), 1))
        for model, places in by_model(models):
            for expert, features, error in zip(self.experts, inputs, errors, strict=True):
                error[places] -= expert.add(features.take(places, axis=0), targets[places], model)
            self.counts[model] += len(places)
        first, last = errors[0], errors[-1]
        if kept := len(self.history):
            places = np.arange(self.seen, self.seen + len(rows)) % kept
            self.history.keep(places, rows, targets, models, last)
        self._advance(len(rows), float(first @ first), float(first @ last), float(last @ last))

    def _advance(self, count: int, first: float, crossed: float, last: float) -> None:
        """Count rows, given the sums of products of the first and the last expert's errors."""
        self.seen += count
        if self.seen >= self.due:
            self._tune()

    @one_thread()
    def _tune(self) -> None:
        self.due = 2 * self.seen
        ridges, determined = zip(*map(self._tuned_ridge, self.experts), strict=True)
        self.dimension = float(np.dot(self.shares, determined) + np.count_nonzero(self.counts))
        if self.seen == len(self.history):
            self._refit(ridges, determined[-1])
            self.history.reserve(self.due)
        else:
            for expert, ridge in zip(self.experts, ridges, strict=True):
                expert.set_ridge(ridge)

    def _tuned_ridge(self, expert: RidgeModels) -> tuple[float, float]:
        """Return a better ridge for an expert, and the weights that its data determine."""
        for step in range(RIDGE_STEPS):
            determined = expert.determined()
            if not expert.loss:
                return expert.ridge, determined
            ridge = max(expert.better_ridge(determined, self._variance(expert)), self.LEAST_RIDGE)
            if step == RIDGE_STEPS - 1 or 2 / 3 < ridge / expert.ridge < 3 / 2:
                break
            expert.set_ridge(ridge)
        return ridge, determined

    def _capacity(self, most: int) -> int:
        """Return `most` centres, or fewer if no model can need them before the next refit."""
        refits = self.history.can_keep(self.due)
        return min(most, int(self.counts.max()) + self.due - self.seen) if refits else most

    @abstractmethod
    def _features(self, rows: FloatArray) -> Sequence[FloatArray]:
        """Return each expert's input."""

    @abstractmethod
    def _variance(self, expert: RidgeModels) -> float:
        """Return an expert's estimate of the noise variance."""

    @abstractmethod
    def _refit(self, ridges: Sequence[float], determined: float) -> None:
        """Fit new experts to `history`, given the weights that the last one has `determined`."""
