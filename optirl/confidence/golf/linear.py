"""GOLF's confidence set over a linear class on finitely many states."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from optirl.classes.coordinates import CONSTANT_TOLERANCE, linear_model, sharp_ridge
from optirl.classes.linear import LinearClass, Linearity
from optirl.confidence.base import (
    RELATIVE_GAP,
    Plan,
    ProgramSet,
    Tolerance,
    checked_tolerance,
    tolerance_after,
)
from optirl.confidence.evaluation import ridge_value_interval
from optirl.confidence.gaps import ActionIntervals
from optirl.confidence.golf.intervals import ridge_intervals
from optirl.confidence.golf.sharp import (
    LayerRanges,
    Prior,
    Regressions,
    fitted_values,
    heuristic_radii,
    sharp_radii,
)
from optirl.confidence.own_radius import (
    OWN_RADIUS,
    ChainState,
    Radius,
    checked_radius,
    radius_caveats,
    returned,
)
from optirl.radii.ellipsoids import mixture_radius, oful_radius
from optirl.statistics.fits import Fit
from optirl.statistics.ridge import LinearStatistics, Residuals, TabularStatistics, leverages
from optirl.tasks.constants import Constant, Constants, Source
from optirl.tasks.policies import Policy, at_every_layer
from optirl.tasks.task import EPSILON, Task, Units, rounding_caveats
from optirl.tasks.transitions import Transitions
from optirl_solvers.backends.base import Backend
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.programs.base import Encoding, Program
from optirl_solvers.programs.chain import BellmanChain, TabularChain
from optirl_solvers.solution import Solution
from optirl_solvers.solve import solve

NEAR_CAP = 1 - 1e-6  # Conic solvers stop this short of a value that they could reach.
HALVINGS = 30
DEAR_BATCH = 2**18  # Transitions (h, s, a, s'). With more, a batch is dear however short it is.
DEAR_PROOF = 2**20  # H·S·A·d. With more, proofs of upper bounds would take most of a run.
PROOF_GROWTH = 1.5  # Of the episodes, between two such proofs.


def _random_offsets(program: BellmanChain, rng: np.random.Generator) -> FloatArray:
    """Return a uniform draw from each layer's ellipsoid about zero, of shape (H, d)."""
    # The first d coordinates of a point on the sphere in d + 2 dimensions fill the ball uniformly.
    normal = rng.standard_normal((program.horizon, program.dim + 2))
    scales = np.sqrt(program.beta) / np.linalg.norm(normal, axis=1)
    whitened = scales[:, None] * normal[:, :-2]
    if isinstance(program, TabularChain):
        return np.asarray(whitened / np.sqrt(program.weight))
    return np.asarray(np.linalg.solve(program.factor.mT, whitened[:, :, None])[:, :, 0])


def _nearby_member(
    program: BellmanChain, point: FloatArray, tolerance: float, rng: np.random.Generator
) -> FloatArray:
    """Return a random feasible point whose value is within `tolerance` of a feasible `point`'s.

    This is the tolerant choice of Danino (2024), Algorithm 4. Each layer's offset from its own fit
    moves towards a random one, by the longest of the steps 1, 1/2, 1/4, ... that keeps the value.
    The result is random, but not uniform.
    """
    if not tolerance:
        return point
    nothing = np.zeros(program.n_states)
    aheads = [*program.state_values(point)[1:], nothing]
    offsets = point - [program.fit(layer, ahead) for layer, ahead in enumerate(aheads)]
    move = _random_offsets(program, rng) - offsets
    least = program.value(point) - tolerance
    for halvings in range(HALVINGS):
        trial = offsets + move / 2**halvings
        ahead = nothing
        for layer in reversed(range(program.horizon)):
            trial[layer] += program.fit(layer, ahead)
            ahead = program.state_values(trial[layer : layer + 1])[0]
        if program.value(trial) >= least:
            return np.asarray(trial)
    return point


class RidgeChainSet(ProgramSet):
    """The weights whose excess ridge loss, against their own next layer, is at most β_h.

    Programs are in rewards shifted to be non-negative, and values are clipped to [0, V_max].
    """

    COVERAGE: ClassVar[float] = 1 / 3
    STATE: ClassVar[tuple[str, ...]] = ("rng",)
    tolerance: Tolerance
    rng: np.random.Generator
    settle_ties: bool
    units: Units
    norm_bound: float
    penalty: float  # λ: the `ridge` that was given, or else its default.
    radius: Radius
    pooled = False  # Whether every layer's steps serve every regression.

    @abstractmethod
    def greedy_policy(self, program: BellmanChain, point: FloatArray) -> Policy:
        """Return a policy that is greedy for the clipped values of a point."""

    @property
    def ranges(self) -> LayerRanges:
        """The ranges of each layer's values and targets, before any data."""
        low, high = (reward - self.units.shift for reward in self.task.reward_range)
        return LayerRanges.of(self.task, (low, high), self.units.value_bound, self.pooled)

    def proved_radii(self, information: FloatArray) -> FloatArray:
        """Return the √β_h that keep Q* in the set, at the given Γ_h.

        That involves only the fixed target r + V*, which lies in [0, V_max] on every step that
        can occur. So the textbook's noise is that of a range V_max, and no cover is needed. The
        sharp form takes each layer's own range.
        """
        noise = self.task.target_noise(self.units.value_bound)
        delta = self.coverage_share / self.task.horizon
        if self.radius == "textbook":
            return oful_radius(information, noise, self.norm_bound, self.penalty, delta)
        prior = self.penalty * self.norm_bound**2
        return mixture_radius(information, self.task.target_noise(self.ranges.spans), prior, delta)

    @property
    def gap(self) -> float:
        return RELATIVE_GAP * self.units.target_bound

    def _ties(self, solution: Solution) -> bool:
        return self.settle_ties and solution.value >= NEAR_CAP * self.units.value_bound

    def solve(self, program: Program) -> Solution:
        """Solve on the backend, and settle a tie at V_max in the same way for all of them.

        At the cap many members are optimal, and which one is played decides the regret. So the
        one taken is that to which the native ascent climbs from no starting point.
        """
        solution = super().solve(program)
        settled = self.backend.name == "native" and self.warm_start is None
        if self._ties(solution) and not settled:
            climbed = solve(program, "native", gap=self.gap, effort=self.effort)
            if climbed.value >= solution.value - self.gap:
                return replace(climbed, upper_bound=max(solution.upper_bound, climbed.value))
        return solution

    @property
    def value_offset(self) -> float:
        """What turns a program's value into a return.

        The program stops after H steps, so with no horizon what follows is added at its most.
        """
        return self.units.offset + self.task.tail_weight * self.units.value_bound

    def weight_offset(self) -> FloatArray | None:
        """Return the weights that undo the shift of the rewards, if the features have any."""
        return None

    def in_own_units(self, encoding: Encoding) -> Encoding:
        return encoding.moved(self.value_offset, shift=self.weight_offset())

    def decode(self, program: BellmanChain, solution: Solution) -> Plan:
        """Return the plan of a solution, or of a random member within `tolerance` of it."""
        if self._ties(solution):
            self.last_point = None  # The next plan is likely to tie too.
        tolerance = tolerance_after(self.tolerance, self.episodes)
        point = _nearby_member(program, solution.point, tolerance, self.rng)
        offset = self.value_offset
        return Plan(
            policy=self.greedy_policy(program, point),
            value=(program.value(point) if tolerance else solution.value) + offset,
            upper_bound=solution.upper_bound + offset,
            hypothesis=point,
        )


def _holds_every_backup(linear: LinearClass, task: Task) -> bool:
    """Say whether the features span those of a declared linear MDP, or else all tables."""
    declared = task.features if task.linear_mdp else None
    if declared is not None and np.array_equal(linear.features, declared):
        return True
    pairs = linear.features[..., 0].size
    dim = linear.features.shape[2]
    if declared is None:
        return bool(dim - len(linear.whitening.idle) == pairs)
    basis = linear.features.reshape(pairs, dim) @ linear.whitening.unwhiten
    table = declared.reshape(pairs, -1)
    missed = np.abs(table - basis @ (basis.T @ table)).max(axis=0)
    return bool((missed <= CONSTANT_TOLERANCE * np.abs(table).max(axis=0)).all())


class ChainSet(RidgeChainSet):
    """The ridge-form set over a table of features.

    The settings are those of `GOLF`, and no `function_class` means one-hot features. The radii
    "sharp" and "heuristic" pool the layers of a stationary task, and a function gives √β_h for the
    textbook's regressions. `linear_model` has the default `ridge`.

    Unless the MDP is known to be linear, a clipped Q* need not be. So a narrow `return_range` is
    then given up wherever states that cannot occur have a part: in pooled layers, and in a derived
    norm bound.

    Attributes
    ----------
    widest : ndarray of shape (H,)
        The largest √β_h of any plan so far.
    error : float
        ζ, the class's `radius`. The set then holds the member nearest to Q*.
    evaluates : bool
        Whether the MDP is known to be linear, as `value_interval` needs.
    proved : (episodes, upper bound on V*)
        Those of the latest plan below the cap that had a proof of its own.
    """

    STATE = ("statistics", "residuals", "widest", "evaluates", "version2_heuristic", "proved")
    version2_heuristic = False  # Whether it came from a file of that version.
    TAKES_NOISE = True
    TAKES_DISCOUNT = True

    def __init__(
        self,
        task: Task,
        function_class: LinearClass | None,
        *,
        delta: float = 0.05,
        radius: Radius = "sharp",
        weights: Callable[[ChainState], ArrayLike] | None = None,
        radius_scale: float = 1.0,
        backend: str | Backend = "native",
        ridge: float | None = None,
        effort: float = 1e-3,
        determinant_growth: float = 2.0,
        tolerance: Tolerance = 0.0,
        seed: int = 0,
        settle_ties: bool = True,
        linear_mdp: bool | None = None,
    ) -> None:
        super().__init__(task, delta, radius_scale, backend, effort, determinant_growth)
        self.tolerance = checked_tolerance(tolerance)
        self.settle_ties = settle_ties
        self.seed = seed
        self.rng = checks.generator(seed)
        self.function_class = function_class
        self.error = 0.0 if function_class is None else function_class.radius
        self.ridge = ridge
        self.radius = checked_radius(radius, "heuristic")
        self.weights = weights
        if weights is not None and not (callable(weights) and callable(radius)):
            raise InputError(
                "weights must be a function, and needs a function as radius too: the built-in "
                "radii are for steps of equal weight."
            )
        self.linear_mdp = linear_mdp
        adaptive = radius in ("sharp", "heuristic")
        self.pooled = adaptive and task.stationary
        n_states, self.start = task.finite("Linear GOLF")
        if function_class is not None:
            shape = n_states, task.n_actions, "d"
            checks.require_shape("features", function_class.features.shape, shape)
        self._implied = function_class is None or _holds_every_backup(function_class, task)
        self.evaluates = self._implied if linear_mdp is None else bool(linear_mdp)
        self._ranged = task  # The task whose ranges bound the values.
        if function_class is not None and not self.evaluates:
            everywhere = self.pooled or function_class.norm_bound is None
            self._ranged = task.widened() if everywhere else task
        self.needs_reachable_steps = self._ranged.narrow and not self.pooled
        if function_class is None:
            pairs = n_states * task.n_actions
            self.units = Units.of(task)
            self.feature_norm = 1.0
            self.norm_bound = self.units.target_bound * math.sqrt(pairs)
            self.penalty = self.units.ridge(ridge, self.norm_bound)
            if adaptive and ridge is None:
                self.penalty = sharp_ridge(task, self.units, self.norm_bound, pairs)
            self.reach = 0.0  # Each pair is fitted apart, so rounding is not magnified.
            self._feature_sizes = np.zeros(0)
        else:
            model = linear_model(self._ranged, function_class, ridge, adaptive)
            self.units = model.units
            self.norm_bound = model.norm_bound
            self.penalty = model.ridge
            self.feature_norm = float(np.linalg.norm(model.features, axis=2).max())
            self.reach = model.reach
            self._metric = model.metric
            self._feature_sizes = np.abs(function_class.features).max(axis=(0, 1))
        self.statistics = self._no_data()
        self.widest = np.zeros(task.horizon)
        self.residuals = Residuals(self._no_data(), n_states, task.n_actions) if adaptive else None
        self.planned_information = self.information.copy()
        self.proved = 0, task.return_range[1]

    def note_linearity(self, linear_mdp: bool) -> None:
        """Take `run`'s word on whether the MDP is linear. A declared "no" still stands."""
        self.evaluates = linear_mdp and (self.evaluates or self.linear_mdp is None)

    @property
    def linearity(self) -> Linearity | None:
        if self.function_class is None:
            return None
        ranges = self.units.shift, self.units.value_bound
        return Linearity(self.function_class.features, *ranges, self.error, self.evaluates)

    @property
    def misfit(self) -> float:
        """ζ√n: the most that errors of ζ in a regression's n targets move its fit."""
        return self.error * math.sqrt(self.episodes * (self.task.horizon if self.pooled else 1))

    def _no_data(self) -> LinearStatistics | TabularStatistics:
        if self.function_class is None:
            return TabularStatistics(self.task, self.penalty, self.pooled)
        shape = self.function_class.features, self.task.horizon
        return LinearStatistics(*shape, self.penalty, self.units.shift, self._metric, self.pooled)

    def assumed_constants(self) -> Constants:
        constants = super().assumed_constants()
        given = self.function_class is not None and self.function_class.norm_bound is not None
        source = Source.DECLARED if given else Source.DERIVED
        constants["norm_bound"] = Constant(self.norm_bound, source)
        if self.function_class is not None and self.evaluates:
            source = Source.DERIVED if self._implied else Source.CONFIRMED
            constants["linear_mdp"] = Constant(True, Source.DECLARED if self.linear_mdp else source)
        return constants

    @property
    def caveats(self) -> tuple[str, ...]:
        own = radius_caveats(self.radius) + rounding_caveats(self.reach, self.episodes)
        return super().caveats + own

    @property
    def information(self) -> FloatArray:
        """Γ_h, the growth of each layer's log determinant. Pooled layers have one entry."""
        return self.statistics.information

    @property
    def _defers_proofs(self) -> bool:
        size = self.task.horizon * self.task.mask.size * self.statistics.dim
        return self._sparing and size > DEAR_PROOF

    @property
    def _proves(self) -> bool:
        """Whether the next plan gets its own upper bound. An older one holds V* too."""
        return not self._defers_proofs or self.episodes >= PROOF_GROWTH * self.proved[0]

    def deferred_upper_bound(self) -> float:
        if not (self._defers_proofs and 0 < self.proved[0] < self.episodes):
            return math.inf
        program = self.program()
        solution = solve(
            program, self.backend, gap=super().gap, effort=self.effort, warm_start=self.warm_start
        )
        return solution.upper_bound + self.value_offset + self.error

    @property
    def gap(self) -> float:
        """A local ascent is enough where no upper bound is wanted, or it would prove nothing."""
        wanted = self.radius != "heuristic" and self._proves
        return super().gap if wanted else self.units.target_bound

    @property
    def _sparing(self) -> bool:
        """Whether it saves on the batches and proofs of a large problem."""
        dense = self.function_class is not None
        return dense and self.radius == "sharp" and not self.version2_heuristic

    def fresh_episodes(self, plan: Plan) -> int:
        """A step raises a log determinant by at most its squared width, and widths only shrink."""
        transitions = self.task.horizon * self.task.mask.size * len(self.start)
        if transitions <= DEAR_BATCH or not self._sparing:
            return 0
        chosen = np.asarray(plan.policy if plan.chosen is None else plan.chosen)
        widths = np.take_along_axis(self.statistics.widths(), chosen[:, :, None], axis=2)
        widths[0, self.start == 0] = 0.0
        by_layer = widths.max(axis=(1, 2)) ** 2
        each = by_layer.sum() if self.pooled else by_layer.max()
        grown = (self.information - self.planned_information).max()
        room = math.log(self.determinant_growth) - grown
        return int(np.clip(room / max(each, 1e-300), 0, self.episodes))

    def radii(self) -> FloatArray:
        """Return √β_h for each layer.

        A member within ζ of Q* is off by that much on both sides of Bellman's equation.
        """
        if callable(self.radius):
            radii = returned("radius", self.radius(self._state()), (self.task.horizon,))
        elif self.residuals is None:
            radii = self.proved_radii(self.information) + 2 * self.misfit
        elif self.radius == "heuristic":
            radii = heuristic_radii(
                self._fits(), self.residuals, self.ranges, self.episodes, self.version2_heuristic
            )
        else:
            fits = self._regressions(self.residuals)
            radii = math.sqrt(self.inflation) * sharp_radii(
                fits, self.residuals, self.ranges, self._prior(), self.shares.coverage, self.error
            )
            radii += 2 * self.misfit
        return self.radius_scale * radii

    def _fits(self) -> list[Fit]:
        return [*self.statistics.fits()] * (self.task.horizon if self.pooled else 1)

    def _regressions(self, residuals: Residuals) -> Regressions:
        steps = self.episodes * (self.task.horizon if self.pooled else 1)
        # A sharp radius can be far below Y, which `rounding_caveats` takes as its size.
        size = self.units.target_bound + self.task.noise
        errors = EPSILON * steps * size * self._feature_sizes
        return Regressions.of(self.statistics, residuals, steps, errors, self.misfit)

    def _prior(self) -> Prior:
        """A W that was derived from the range of values shrinks with that range."""
        most = self.penalty * self.norm_bound**2
        if self.function_class is not None and self.function_class.norm_bound is not None:
            return Prior(most, 0.0)
        return Prior(0.0, most / (self.units.target_bound + self.error) ** 2)

    def _state(self) -> ChainState:
        fits = self._fits()
        horizon = self.task.horizon
        return ChainState(
            information=self.information.copy(),
            noise=np.full(horizon, self.task.target_noise(self.units.value_bound)),
            norm_bound=self.norm_bound,
            ridge=self.penalty,
            delta=self.shares.coverage / horizon,
            episodes=self.episodes,
            next_values=fitted_values(fits, len(self.start), self.ranges)[1:],
            fits=fits,
        )

    def learn(self, data: Transitions) -> None:
        if self.weights is not None:
            shape = self.task.horizon, len(self.start), self.task.n_actions
            table = returned("weights", self.weights(self._state()), shape)
            counts = data.count * table[data.layer, data.state, data.action]
            data = replace(data, count=counts + 1e-300)  # A count of 0 would mark a free slot.
        if self.residuals is not None:
            weights = data.count
            if self.radius == "sharp" or not self.version2_heuristic:
                weights = leverages(self.statistics.squared_widths(data), weights)
            self.residuals.add(data, weights)
        self.statistics.add(data)

    def program(self) -> BellmanChain:
        value_range = 0.0, self.units.value_bound
        return self.statistics.chain(self.radii() ** 2, self.start, value_range, self.task.discount)

    def weight_offset(self) -> FloatArray | None:
        linear = self.function_class
        constant = np.ones(self.statistics.dim)
        if linear is not None:
            constant = linear.whitening.inverse.sum(axis=1)
            misfit = np.abs(linear.features @ constant - 1).max()
            if self.units.shift and misfit > CONSTANT_TOLERANCE:
                return None
        return np.outer(self.units.shift * self.task.steps_left[:-1], constant)

    def decode(self, program: BellmanChain, solution: Solution) -> Plan:
        """Return the plan of a solution, and note its radii for the regret formula."""
        self.widest = np.maximum(self.widest, np.sqrt(program.beta))
        plan = super().decode(program, solution)
        upper_bound = plan.upper_bound + self.error
        if not self._proves:
            upper_bound = max(min(upper_bound, self.proved[1]), plan.value)
        elif solution.value < NEAR_CAP * self.units.value_bound:
            self.proved = self.episodes, upper_bound
        return replace(plan, upper_bound=upper_bound)

    def greedy_policy(self, program: BellmanChain, point: FloatArray) -> Policy:
        """Return the best actions. Of several that reach V_max, take the one least known."""
        values = program.action_values(point)
        cap = self.units.value_bound
        if self.settle_ties and values.max() >= cap:
            values = np.where(values >= cap, cap + cap * self.statistics.widths(), values)
        actions: IntArray = values.argmax(axis=2)
        return self._stationary(actions) if self.task.infinite else actions

    def _stationary(self, actions: IntArray) -> IntArray:
        """Give each state the action that a plan takes there most, by its discounted visits.

        Each layer is optimistic only where the plan goes in that layer, so none will do for all.
        """
        mass = self.start
        visits = np.zeros((self.task.n_actions, len(mass)))
        for chosen, fit in zip(actions, self._fits(), strict=True):
            flow = mass * (chosen == np.arange(self.task.n_actions)[:, None])
            visits += flow
            mass = fit.arrivals(flow.ravel(), len(mass)).clip(min=0)
            mass *= self.task.discount * flow.sum() / max(mass.sum(), flow.sum(), 1e-300)
        rule = np.where(visits.any(axis=0), visits.argmax(axis=0), actions[0])
        return at_every_layer(rule, len(actions))

    def action_values(self, plan: Plan) -> FloatArray:
        """Return a plan's clipped values, which are those that the program chains together."""
        clipped = self.program().action_values(plan.hypothesis).clip(0, self.units.value_bound)
        return self.units.unshifted(clipped, self.task)

    def optimal_intervals(self) -> ActionIntervals | None:
        if set(self.caveats) - {OWN_RADIUS} or not self.bounds_gaps:
            return None
        radii = self.radii() - self.misfit  # These targets have V* itself, so one misfit will do.
        return ridge_intervals(self._fits(), radii, self.ranges, self.task, self.error)

    def value_interval(self, policy: Policy) -> tuple[float, float]:
        if not self.evaluates or self.weights is not None:
            return self.task.return_range
        ceilings = None
        highest = self.ranges.rewards[1]
        if self.radius != "textbook":  # V^π is not clipped, so pooled steps can take it past V_max.
            most = self.task.steps_left[1:] * highest
            unclipped = self.pooled and self.task.narrow
            ceilings = most if unclipped else np.minimum(most, self.units.value_bound)
        return ridge_value_interval(
            self.statistics,
            self._ranged,
            policy,
            self.norm_bound,
            self.shares.evaluation,
            ceilings,
            self.error,
            self.misfit,
        )
