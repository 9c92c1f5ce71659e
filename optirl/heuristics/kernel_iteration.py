"""Value iteration with a Gaussian process in each layer: `auto`'s guide for a kernel class.

    for each layer, from the last:
        fit r + γ V(s') about its mean, with the ridge of greatest evidence     _posterior
        Q ← the fit, plus a bonus for its deviation and for novelty             Posterior.values
        V ← the best Q at each centre of a net                                  _replan

It takes the class's kernel and not its norm bound, so nothing is proved.
"""

from typing import NamedTuple

import numpy as np

from optirl.agents.base import Batch, EpisodicAgent
from optirl.agents.locking import atomic, locked, uninterrupted
from optirl.classes.base import GreedyPolicy
from optirl.classes.kernel import KernelClass, Span
from optirl.classes.resolve import masked_class
from optirl.statistics.vector_ridge import KernelEmbedding, VectorRidge
from optirl.storage.archive import Stored
from optirl.tasks.policies import StationaryPolicy, checked_states, checked_step
from optirl.tasks.task import Task
from optirl.tasks.transitions import Transitions, checked_transitions
from optirl_solvers.common import FloatArray, IntArray

RIDGES = np.geomspace(1e-3, 10, 13)  # Of k(z, z): the noise's variance over the function's.
OPTIMISM = 0.8  # After k episodes, a value gains √(this · ln k) deviations of the posterior.
REFRESH = 0.1  # A plan lasts until the episodes have grown by this share.
MAX_CENTRES = 256
RANK = 300  # The span coarsens as it nears this many dimensions.
FINEST = 1e-3  # Of k(z, z): the squared length that an empty span may miss of a pair.
UNCERTIFIED = "The noise and the size of the values are estimated, so nothing is certified."


class CoarseRidge(VectorRidge):
    """Statistics on a small span, whose moments weigh every step alike.

    The `ridge` is the size of k(z, z) on the first steps, so the kernel's units do not matter.
    """

    STATE = ("ridge",)
    function_class: KernelClass
    embedding: KernelEmbedding

    def add(self, data: Transitions) -> None:
        if not self.steps and len(data.layer):
            points = self.function_class.points(np.vstack([data.state, data.next_state]))
            self.ridge = float(self.function_class.variances(np.vstack([*points])).mean()) or 1.0
        super().add(data)
        if self.steps:
            self.add_fixed_start()

    def _tolerance(self) -> float:
        return float(self.ridge * FINEST ** (1 - self.upper.shape[1] / RANK))

    def _moment_weights(self, influence: FloatArray, counts: FloatArray) -> FloatArray:
        return counts


class Posterior(NamedTuple):
    """One layer's Gaussian process, along the eigenvectors of its Gram matrix."""

    axes: FloatArray  # (d, d)
    mean: float  # Of the prior.
    weights: FloatArray  # (d,)
    learnt: FloatArray  # (d,): the share of the prior's variance that the data have removed.
    amplitude: float  # The bonus before any data, where k(z, z) is 1.
    ceiling: float

    def fitted(self, along: FloatArray) -> FloatArray:
        """Return the means at pairs, given their coordinates on the `axes`."""
        return np.asarray(self.mean + along @ self.weights)

    def values(self, along: FloatArray, variances: FloatArray) -> FloatArray:
        """Return optimistic values of pairs, given their coordinates on the `axes` and k(z, z)."""
        fitted = self.fitted(along)
        left = (variances - along**2 @ self.learnt).clip(min=0)
        novelty = left / np.where(variances > 0, variances, 1.0)
        bonus = self.amplitude * np.sqrt(left)
        return np.asarray(fitted + bonus + novelty**2 * (self.ceiling - fitted).clip(min=0))


def _pairs(span: Span, states: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the coordinates and k(z, z) of every action at some states, state by state."""
    points = span.kernel_class.points(states)
    points = points.reshape(-1, points.shape[2])
    return span.coordinates(points).T, span.kernel_class.variances(points)


class PosteriorPolicy(Stored):
    """In each layer, the action that the layer's `Posterior` values most."""

    def __init__(self, span: Span, layers: list[tuple[object, ...]]) -> None:
        self.span = span
        self.layers = layers

    def __call__(self, layer: int, states: FloatArray) -> IntArray:
        """Return the action for each of a batch of states."""
        posterior = Posterior._make(self.layers[checked_step(layer, len(self.layers))])
        features, variances = _pairs(self.span, checked_states(states))
        values = posterior.values(features @ posterior.axes, variances)
        return np.asarray(values.reshape(len(states), -1).argmax(axis=1))


class PosteriorMeans(Stored):
    """Estimates of Q* with no bonus: in each layer, a constant and weights on a span."""

    def __init__(self, span: Span, constants: FloatArray, weights: FloatArray) -> None:
        self.span = span
        self.constants = constants
        self.weights = weights

    def values(self, layer: int, states: FloatArray) -> FloatArray:
        """Return the estimates in the task's own units, of shape (n, A)."""
        return np.asarray(self.constants[layer] + self.span(states) @ self.weights[layer])


class KernelValueIteration(EpisodicAgent):
    """Learn on vector states with a class's kernel, and a noise and amplitude fitted to the data.

    Parameters
    ----------
    task : Task
    function_class : KernelClass
    """

    STATE = ("statistics", "policy", "episodes", "next_plan")
    replan = "rare"

    def __init__(self, task: Task, function_class: KernelClass) -> None:
        self.task = task
        self.function_class = function_class
        functions = masked_class(task, function_class)
        middle = sum(task.reward_range) / 2
        self.statistics = CoarseRidge(task, functions, 1.0, middle, MAX_CENTRES, task.stationary)
        self.policy: StationaryPolicy | PosteriorPolicy | None = None
        self.episodes = 0
        self.next_plan = 1

    @property
    def caveats(self) -> tuple[str, ...]:
        return (UNCERTIFIED, *super().caveats)

    @locked
    def next_batch(self) -> Batch:
        """Replan if that is due, and return the policy with the episodes until the next plan."""
        if self.episodes >= self.next_plan:
            uninterrupted(self._replan)
        policy = self.policy or GreedyPolicy(None, [], self.task.n_actions)
        return Batch(policy, self.next_plan - self.episodes)

    @atomic
    def observe(self, data: Transitions) -> None:
        """Add steps, whichever policy took them."""
        checked_transitions(data, self.task)
        statistics = self.statistics.copy()
        statistics.add(data)
        self.statistics = statistics
        self.episodes += data.episodes

    def estimates(self) -> PosteriorMeans:
        """Return the values of value iteration with no bonus. There must be some data."""
        span, layers, _ = self._iterate(optimistic=False)
        shifts = self.statistics.shift * self.task.steps_left[:-1]
        constants = shifts + [posterior.mean for posterior in layers]
        weights = np.array([posterior.axes @ posterior.weights for posterior in layers])
        return PosteriorMeans(span, constants, weights)

    def optimism(self) -> float:
        """Return how much the bonuses add to the value of the start. There must be some data."""
        return self._iterate(optimistic=True)[2] - self._iterate(optimistic=False)[2]

    def _replan(self) -> None:
        span, layers, _ = self._iterate(optimistic=True)
        policy = PosteriorPolicy(span, [tuple(posterior) for posterior in layers])
        self.policy = StationaryPolicy(policy) if self.task.infinite else policy
        self.next_plan = self.episodes + max(round(REFRESH * self.episodes), 1)

    def _iterate(self, optimistic: bool) -> tuple[Span, list[Posterior], float]:
        """Return the span, each layer's fit, and the start's value in shifted rewards."""
        statistics = self.statistics
        span = statistics.embedding.span
        assert span is not None
        features, variances = _pairs(span, statistics.net.centres)
        spectra = [np.linalg.eigh(upper.T @ upper) for upper in statistics.upper]
        along = [features @ axes for _, axes in spectra]
        ahead = np.zeros(len(statistics.net))
        layers = []
        for layer in reversed(range(self.task.horizon)):
            group = layer % len(spectra)
            posterior = self._posterior(layer, group, *spectra[group], ahead)
            layers.append(posterior)
            values = posterior.fitted(along[group])
            if optimistic:
                values = posterior.values(along[group], variances)
            best = values.reshape(len(ahead), -1).max(axis=1)
            best = best.clip(-posterior.ceiling, posterior.ceiling)
            ahead = self.task.discount * best
        starts = statistics.starts
        return span, layers[::-1], float(starts @ best / starts.sum())

    def _posterior(
        self, layer: int, group: int, eigenvalues: FloatArray, axes: FloatArray, ahead: FloatArray
    ) -> Posterior:
        statistics = self.statistics
        counts, paid, paid_squares, _ = statistics.moments[group]
        steps = counts.sum()
        values = np.append(ahead, 0.0)
        mean = 0.0 if counts[-1] else (paid.sum() + counts @ values) / max(steps, 1)
        values -= mean
        squares = paid_squares.sum() + (2 * paid + counts * values) @ values
        sums = (statistics.reward_sum[group] + statistics.next_sum[group] @ values[:-1]) @ axes
        eigenvalues = (eigenvalues - statistics.ridge).clip(min=0)
        reward_span = float(np.ptp(self.task.reward_range))
        ridges = RIDGES * statistics.ridge
        losses = (squares - (1 / (eigenvalues + ridges[:, None])) @ sums**2).clip(min=0)
        noises = (losses + (self.task.target_noise(reward_span) ** 2 or 1.0)) / (steps + 1)
        costs = (steps + 1) * np.log(noises) + np.log1p(eigenvalues / ridges[:, None]).sum(axis=1)
        best = costs.argmin()
        shrunk = eigenvalues + ridges[best]
        amplitude = float(
            np.sqrt(OPTIMISM * np.log(2 + self.episodes) * noises[best] / ridges[best])
        )
        ceiling = float(self.task.steps_left[layer]) * reward_span / 2
        return Posterior(axes, float(mean), sums / shrunk, eigenvalues / shrunk, amplitude, ceiling)
