"""Whether the layers that a stationary task pools have the same rewards and transitions.

Each statistic is below a martingale of the true model, and depends on the data only through sums.
So it holds at all times, for counts as for trajectories, and however the actions were chosen.

Outcomes are counted in a hash table. A key holds, from its high bits down: the kind of outcome
(reward or next state), the pair, the outcome and the layer.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from optirl.assumptions.budget import LEVELS
from optirl.storage.archive import Stored
from optirl.tasks.task import Task
from optirl.tasks.transitions import Columns, Transitions
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.compile import callee_kernel, inner_kernel, kernel

LAYER_BITS = 6
OUTCOME_BITS = 16
LAYERS = 1 << LAYER_BITS
OUTCOMES = 1 << OUTCOME_BITS
PAIR_SHIFT = LAYER_BITS + OUTCOME_BITS
REWARD_KEY = 1 << 62
TOP_BIN = 255  # Rewards are rounded to one of 256 levels.
FREE = -1

CONCENTRATIONS = np.array([0.1, 1.5, 20.0])  # Of the Dirichlet processes.
SHARES = np.array([0.9, 0.3, 0.05, 0.005, 0.0002])  # Of the pairs that may differ between layers.
GRID = 16  # The means that a block may have in `shared_evidence`.
ROUNDING = 1e-13  # Of a count: the error of its log factorial.
SQUARES_ROUNDING = 1e-12  # Of a sum of squares.
COARSENINGS = (0, 4, 6)  # Rewards are compared at 256, 16 and 4 levels.
HASHED_PAIRS = 2**40
REGRESSION_GROUPS = 6  # Each costs a Gram matrix.

_SMALL = 256
_STARTS = np.append(CONCENTRATIONS, 1.0)
_RISING = np.array([[math.lgamma(a + n) - math.lgamma(a) for n in range(_SMALL)] for a in _STARTS])
_X_LOG_X = np.arange(_SMALL) * np.log(np.maximum(np.arange(_SMALL), 1))


@callee_kernel
def _insert(keys: IntArray, counts: FloatArray, key: int, count: float) -> int:
    """Add to a key's count, and return 1 if it is new."""
    slot = (((key ^ key >> 29) * 0x2545F4914F6CDD1D) >> 32) & (len(keys) - 1)
    while keys[slot] != key and keys[slot] != FREE:
        slot = (slot + 1) & (len(keys) - 1)
    fresh = keys[slot] == FREE
    keys[slot] = key
    counts[slot] += count
    return int(fresh)


@inner_kernel
def insert_all(keys: IntArray, counts: FloatArray, added: IntArray, amounts: FloatArray) -> None:
    """Fill a table that has room."""
    for entry in range(len(added)):
        _insert(keys, counts, added[entry], amounts[entry])


@inner_kernel
def count_steps(
    keys: IntArray,
    counts: FloatArray,
    used: IntArray,
    groups: IntArray,
    n_actions: int,
    low: float,
    bins: float,
    first_row: int,
    layers: IntArray,
    states: IntArray,
    actions: IntArray,
    rewards: FloatArray,
    next_states: IntArray,
    weights: FloatArray,
) -> int:
    """Count rows until the table is half full, and return how far that got.

    `used` holds the number of keys in use, `low` is the least reward, and a unit of reward has
    `bins` bins. No argument is a tuple, as those take longer to pass than an episode to count.
    """
    for row in range(first_row, len(layers)):
        if 2 * used[0] > len(keys):
            return row
        cell = (states[row] * n_actions + actions[row]) << PAIR_SHIFT | groups[layers[row]]
        successor = next_states[row] & (OUTCOMES - 1)
        # Not a half, on which round rewards would fall, and be parted by their last digits.
        paid = min(max(int((rewards[row] - low) * bins + 0.4871), 0), TOP_BIN)
        fresh = _insert(keys, counts, cell | successor << LAYER_BITS, weights[row])
        fresh += _insert(keys, counts, cell | paid << LAYER_BITS | REWARD_KEY, weights[row])
        used[0] += fresh
    return len(layers)


@callee_kernel
def _log_rising(start: int, count: float) -> float:
    """Return ``ln a (a + 1) ... (a + count - 1)``, where a is ``_STARTS[start]``."""
    if count < _SMALL:
        return float(_RISING[start, int(count)])
    return math.lgamma(_STARTS[start] + count) - math.lgamma(_STARTS[start])


@callee_kernel
def _x_log_x(count: float) -> float:
    return float(_X_LOG_X[int(count)]) if count < _SMALL else count * math.log(count)


@callee_kernel
def _combined(logs: FloatArray) -> float:
    """Return the most, over `SHARES` ε, of ``Σ ln(1 - ε + ε E)`` for the pairs' log evidence."""
    excess = 0.0
    for log in logs:
        if log > -8:
            excess += math.exp(min(log, 50.0))
        excess -= 1
    best = 0.0
    if excess > 10:  # It bounds the sum, so that good data seldom need the logarithms.
        for share in SHARES:
            total = 0.0
            for log in logs:
                total += math.log1p(share * math.expm1(min(log, 50.0))) + max(log - 50.0, 0.0)
            best = max(best, total)
    return best


@callee_kernel
def _block_count(partition: IntArray) -> int:
    count = 0
    for block in partition:
        count = max(count, block + 1)
    return count


@callee_kernel
def _ends_pair(keys: IntArray, entry: int) -> bool:
    """Say whether this is the last of its pair's sorted keys."""
    return entry + 1 == len(keys) or keys[entry + 1] >> PAIR_SHIFT != keys[entry] >> PAIR_SHIFT


@callee_kernel
def _find_varied_pairs(keys: IntArray, shift: int, spans: IntArray) -> int:
    """List in `spans` where the keys of each pair with several outcomes lie. Return how many."""
    pairs = 0
    first = 0
    for last in range(len(keys)):
        if _ends_pair(keys, last):
            if keys[first] >> shift != keys[last] >> shift:
                spans[pairs, 0] = first
                spans[pairs, 1] = last + 1
                pairs += 1
            first = last + 1
    return pairs


@kernel
def law_evidence(keys: IntArray, counts: FloatArray, blocks: IntArray, coarsen: int) -> float:
    """Return the most log evidence that pairs' laws differ between the blocks of some partition.

    Each block draws its own law from a Dirichlet process about the pair's true law p. The ratio of
    that likelihood to p's is a martingale, and is at least

        Π over blocks of (α^outcomes Π (n - 1)! / α (α + 1) ... (α + visits - 1)) / Π p^(n - 1)

    for the outcomes' counts n in each block. The worst p is in closed form, and nothing is paid
    for outcomes that were never seen. A pair with one outcome has a ratio of at least 1.

    Keys are sorted, counts are whole, and `coarsen` low bits of an outcome are ignored.
    """
    shift = LAYER_BITS + coarsen
    spans = np.zeros((len(keys), 2), np.int64)
    pairs = _find_varied_pairs(keys, shift, spans)
    logs = np.zeros((len(CONCENTRATIONS), pairs))
    best = 0.0
    cell = np.zeros(LAYERS)
    visits = np.zeros(LAYERS)
    for partition in blocks:
        n_blocks = _block_count(partition)
        for pair in range(pairs):
            first = spans[pair, 0]
            end = spans[pair, 1]
            common = 0.0
            cells = 0
            repeats = 0.0
            opened = first
            for entry in range(first, end):
                cell[partition[keys[entry] & (LAYERS - 1)]] += counts[entry]
                if entry + 1 < end and keys[entry + 1] >> shift == keys[entry] >> shift:
                    continue
                repeated = 0.0
                for earlier in range(opened, entry + 1):
                    block = partition[keys[earlier] & (LAYERS - 1)]
                    if cell[block]:
                        common += _log_rising(len(CONCENTRATIONS), cell[block] - 1)
                        repeated += cell[block] - 1
                        visits[block] += cell[block]
                        cells += 1
                        cell[block] = 0.0
                common -= _x_log_x(repeated)
                repeats += repeated
                opened = entry + 1
            common += _x_log_x(repeats) - ROUNDING * repeats
            for prior in range(len(CONCENTRATIONS)):
                logs[prior, pair] = common + cells * _RISING[prior, 1]
                for block in range(n_blocks):
                    logs[prior, pair] -= _log_rising(prior, visits[block])
            for block in range(n_blocks):
                visits[block] = 0.0
        for prior in range(len(CONCENTRATIONS)):
            best = max(best, _combined(logs[prior]))
    return best


@kernel
def shared_evidence(
    keys: IntArray, counts: FloatArray, values: FloatArray, blocks: IntArray
) -> float:
    """Return the most log evidence that `values`, in [0, 1], follow the layer and not the pair.

    The rival to each pair's own best mean is one mean for each block, shared by all pairs. It is
    learnt from all of them, so it has power where each is visited only a few times.
    """
    layer_visits = np.zeros(LAYERS)
    layer_sums = np.zeros(LAYERS)
    nulls = np.zeros(len(keys))
    pairs = 0
    visits = 0.0
    total = 0.0
    for entry in range(len(keys)):
        layer_visits[keys[entry] & (LAYERS - 1)] += counts[entry]
        layer_sums[keys[entry] & (LAYERS - 1)] += counts[entry] * values[entry]
        visits += counts[entry]
        total += counts[entry] * values[entry]
        if _ends_pair(keys, entry):
            for part in (total, visits - total):
                if part > 0:
                    nulls[pairs] += part * math.log(part / visits)
            nulls[pairs] += ROUNDING * visits
            pairs += 1
            visits = 0.0
            total = 0.0
    logs = np.zeros(pairs)
    best = 0.0
    log_mean = np.zeros(LAYERS)
    log_rest = np.zeros(LAYERS)
    for partition in blocks:
        n_blocks = _block_count(partition)
        for block in range(n_blocks):
            visits = total = 0.0
            for layer in range(len(partition)):
                visits += layer_visits[layer] * (partition[layer] == block)
                total += layer_sums[layer] * (partition[layer] == block)
            # The grid is even in the arcsine, so that it has means close to 0 and 1.
            place = math.asin(math.sqrt(min(total / max(visits, 1.0), 1.0))) * 2 / math.pi
            mean = math.sin((min(int(place * GRID), GRID - 1) + 0.5) / GRID * math.pi / 2) ** 2
            log_mean[block] = math.log(mean)
            log_rest[block] = math.log1p(-mean)
        pair = 0
        rival = 0.0
        for entry in range(len(keys)):
            block = partition[keys[entry] & (LAYERS - 1)]
            value = values[entry]
            rival += counts[entry] * (value * log_mean[block] + (1 - value) * log_rest[block])
            if _ends_pair(keys, entry):
                logs[pair] = rival - nulls[pair]
                pair += 1
                rival = 0.0
        best = max(best, _combined(logs) - n_blocks * math.log(GRID))
    return best


def pooling_caveat(what: str) -> tuple[str, ...]:
    """Return the caveat of pooled layers whose rewards or next states differ."""
    return (
        f"The layers are pooled, but the {what} of the same state and action differ between them. "
        "The likely cause is a state that leaves out the time, or something else on which the "
        "future depends. Declare stationary=False, or add what is missing to the state.",
    )


def _hashed(states: FloatArray, size: int) -> IntArray:
    """Return a number below `size` for each vector, in integers so that equal ones agree."""
    mixed = np.zeros(len(states), np.uint64)
    for column in (states + 0.0).view(np.uint64).T:
        mixed = (mixed ^ column ^ column >> 32) * 0x9E3779B97F4A7C15
        mixed ^= mixed >> 29
    return (mixed % size).astype(np.int64)


def layer_groups(horizon: int, most: int) -> IntArray:
    """Return each layer's group, of at most `most`. The first and the last layer stand alone."""
    if horizon <= most:
        return np.arange(horizon)
    inner = 1 + np.arange(horizon - 2) * (most - 2) // (horizon - 2)
    return np.concatenate([[0], inner, [most - 1]])


@lru_cache
def partitions(groups: int) -> IntArray:
    """Return the ways in which groups are set against each other, as each group's block."""
    group = np.arange(groups)
    cuts = {1, groups // 4, groups // 2, groups - groups // 4, groups - 1} - {0, groups}
    return np.unique([group, group % 2, *(group >= cut for cut in cuts)], axis=0)


class LayerCounts(Stored):
    """What each pair has led to in each layer. Its size follows the distinct steps seen.

    Vector states count as the same only where they are equal. Counts do not keep the law of noisy
    rewards, so those share one bin, and `MeanChecks` tests them.
    """

    STATE = ("entries",)

    def __init__(self, task: Task) -> None:
        low, high = task.reward_range
        self._n_actions = task.n_actions
        self._groups = layer_groups(task.horizon, LAYERS)
        bins = TOP_BIN / (high - low) if high > low and not task.noise else 0.0
        self._layout = self._groups, task.n_actions, float(low), bins
        self.entries = np.zeros(0, np.int64), np.zeros(0)

    @property
    def entries(self) -> tuple[IntArray, FloatArray]:
        """The keys in order, and their counts."""
        used = np.flatnonzero(self._keys != FREE)
        used = used[self._keys[used].argsort()]
        return self._keys[used], self._counts[used]

    @entries.setter
    def entries(self, entries: tuple[IntArray, FloatArray]) -> None:
        keys = np.array(entries[0], np.int64)
        counts = checks.finite_array("The counts by layer", entries[1], (len(keys),)).copy()
        layers = keys % LAYERS
        if ((keys < 0) | (counts < 0) | (layers > self._groups[-1])).any():
            raise InputError("The counts by layer do not fit the task.")
        self._fill(keys, counts)

    @property
    def empty(self) -> bool:
        """Whether no step has been counted."""
        return not self._used[0]

    def _fill(self, keys: IntArray, counts: FloatArray) -> None:
        slots = 1 << max(3 * len(keys), 1023).bit_length()
        self._keys = np.full(slots, FREE)
        self._counts = np.zeros(slots)
        self._used = np.array([len(keys)])
        if len(keys):
            insert_all(self._keys, self._counts, keys, counts)

    def add(self, data: Transitions) -> None:
        """Count transitions that have passed `Transitions.check`."""
        done = 0
        columns = data.columns
        if data.state.ndim == 2:
            state = _hashed(data.state, HASHED_PAIRS // self._n_actions)
            next_state = _hashed(data.next_state, OUTCOMES)
            columns = data.layer, state, data.action, data.reward, next_state, data.count
        while True:
            arguments = self._keys, self._counts, self._used, *self._layout, done, *columns
            done = count_steps(*arguments)
            if done == len(data.layer):
                return
            used = np.flatnonzero(self._keys != FREE)  # Indices select faster than a mask does.
            self._fill(self._keys[used], self._counts[used])

    def check_state(self) -> None:
        """Do nothing, since `entries` checks what it is given."""

    def caveats(self, level: float = LEVELS.layers) -> tuple[str, ...]:
        """Test the steps so far. It ever fails a stationary model with probability `level`."""
        keys, counts = self.entries
        whole = counts >= 1
        keys = keys[whole]
        counts = np.floor(counts[whole])
        if not len(keys) or not self._groups[-1]:
            return ()
        blocks = partitions(int(self._groups[-1]) + 1)
        laws = (1 + len(COARSENINGS)) * len(CONCENTRATIONS)
        threshold = math.log((laws + 2) * len(blocks) * len(SHARES) / level)
        outcomes = (keys >> LAYER_BITS) & (OUTCOMES - 1)
        split = keys.searchsorted(REWARD_KEY)

        paid = keys[split:], counts[split:]
        # Coarsenings that merge the same rewards give the same evidence, so one of them will do.
        seen = np.flatnonzero(np.bincount(outcomes[split:])).tolist()
        distinct = {len({each >> bits for each in seen}): bits for bits in COARSENINGS}
        if shared_evidence(*paid, outcomes[split:] / TOP_BIN, blocks) > threshold or any(
            law_evidence(*paid, blocks, bits) > threshold for bits in distinct.values()
        ):
            return pooling_caveat("rewards")

        moves = keys[:split], counts[:split]
        # The commonest successor is often the end of an episode. Choosing it is paid for.
        commonest = np.bincount(outcomes[:split], counts[:split], 1).argmax()
        reached = (outcomes[:split] == commonest).astype(np.float64)
        evidence = max(
            law_evidence(*moves, blocks, 0),
            shared_evidence(*moves, reached, blocks) - math.log(OUTCOMES),
        )
        return pooling_caveat("next states") if evidence > threshold else ()


def disagreement(
    grams: FloatArray, moments: FloatArray, ridge: float, bias: float = 0.0
) -> FloatArray:
    """Return the log evidence, for each target, that no weights θ serve all the blocks.

    With ``S = Σ x (y - x·θ)`` in each block, the product over blocks of

        exp(‖S‖² in (V + λ)⁻¹ / 2) / sqrt(det(1 + V / λ))

    is a supermartingale at the true θ (Abbasi-Yadkori et al., 2011), however rows are chosen. Its
    least value over θ thus passes ``1 / level`` with probability at most `level`. It stays small
    exactly while the blocks' own confidence ellipsoids have a common point.

    Parameters
    ----------
    grams : ndarray of shape (blocks, dim, dim)
        ``V = Σ x x'``.
    moments : ndarray of shape (blocks, dim, targets)
        ``Σ x y``, with y in units of its sub-Gaussian constant.
    ridge : float
        λ, chosen without the data.
    bias : float
        A bound on the norm of the vector by which the means of y depart from linearity.
    """
    spectra, axes = np.linalg.eigh(grams)
    spectra = np.maximum(spectra, 0.0)
    # Directions that only rounding has filled would otherwise be divided by the bare ridge.
    scales = 1 / np.sqrt(spectra + ridge + SQUARES_ROUNDING * spectra.max())[:, :, None]
    rotations = axes.swapaxes(1, 2)
    design = np.concatenate(scales * spectra[:, :, None] * rotations)
    targets = np.concatenate(scales * (rotations @ moments))
    basis, _ = np.linalg.qr(design)
    misfit = ((targets - basis @ (basis.T @ targets)) ** 2).sum(axis=0)
    misfit = (np.sqrt(misfit) - bias).clip(min=0) ** 2 - SQUARES_ROUNDING * (targets**2).sum(axis=0)
    return np.asarray((misfit - np.log1p(spectra / ridge).sum()) / 2)


class GroupRegressions:
    """Regressions on features in each group of layers, for states that seldom repeat.

    Parameters
    ----------
    horizon, dim : int
    targets : int
        The reward, and then any functions of the next state whose means are linear too.
    ridge : float
        About the squared norm of a row of features.
    """

    def __init__(self, horizon: int, dim: int, targets: int, ridge: float) -> None:
        self.ridge = ridge
        self._groups = layer_groups(horizon, REGRESSION_GROUPS)
        self.grams = np.zeros((self._groups[-1] + 1, dim, dim))
        self.moments = np.zeros((self._groups[-1] + 1, dim, targets))

    def add(
        self, layers: IntArray, features: FloatArray, targets: FloatArray, counts: FloatArray
    ) -> None:
        """Add rows. Each column of `targets` has no more noise than an interval of length 1."""
        groups = self._groups[layers]
        for group in range(len(self.grams)):
            rows = np.flatnonzero(groups == group)
            weighted = features[rows].T * counts[rows]
            self.grams[group] += weighted @ features[rows]
            self.moments[group] += weighted @ targets[rows]

    def caveats(self, level: float, bias: float = 0.0) -> tuple[str, ...]:
        """Test the rows so far. It ever fails a stationary model with probability `level`.

        The targets' means may depart from linearity by a vector of norm `bias`.
        """
        blocks = partitions(len(self.grams))
        threshold = math.log(len(blocks) * self.moments.shape[2] / level)
        for partition in blocks:
            members = np.eye(partition.max() + 1)[partition].T
            grams = np.tensordot(members, self.grams, 1)
            moments = 2 * np.tensordot(members, self.moments, 1)  # Hoeffding's constant is ½.
            failed = disagreement(grams, moments, self.ridge, 2 * bias) > threshold
            if failed.any():
                what = pooling_caveat("rewards" if failed[0] else "next states")[0]
                return (f"{what} A class that does not hold the truth can also cause this.",)
        return ()


@inner_kernel
def sum_by_pair(columns: Columns, groups: IntArray, ahead: FloatArray, sums: FloatArray) -> None:
    """Add up counts, rewards and the next states' features, by group, state and action."""
    layers, states, actions, rewards, next_states, counts = columns
    for row in range(len(layers)):
        total = sums[groups[layers[row]], states[row], actions[row]]
        following = ahead[next_states[row]]
        total[0] += counts[row]
        total[1] += counts[row] * rewards[row]
        for axis in range(len(following)):
            total[2 + axis] += counts[row] * following[axis]


def layer_caveats(
    data: Transitions, task: Task, features: FloatArray | None = None, kinds: IntArray | None = None
) -> tuple[str, ...]:
    """Test that the layers of checked transitions on finitely many states may be pooled.

    Parameters
    ----------
    data : Transitions
    task : Task
    features : ndarray of shape (n_states, n_actions, dim), optional
        Those of a linear MDP. They add a test that needs no pair to be visited twice.
    kinds : ndarray of shape (n_states,), optional
        Next states of one kind are counted together, which is quicker. Features still part them.
    """
    counts = LayerCounts(task)
    counts.add(data if kinds is None else replace(data, next_state=kinds[data.next_state]))
    if features is None:
        return counts.caveats()
    ahead = features.mean(axis=1)
    spans = np.append(
        2 * task.target_noise(float(np.ptp(task.reward_range))), np.ptp(ahead, axis=0)
    )
    ridge = float((features**2).sum(axis=2).mean()) or 1.0
    regressions = GroupRegressions(task.horizon, features.shape[2], len(spans), ridge)
    # The rows of one pair in one group share their features, so they are summed first.
    groups = layer_groups(task.horizon, REGRESSION_GROUPS)
    table = features.reshape(-1, features.shape[2])
    sums = np.zeros((groups[-1] + 1, *features.shape[:2], 1 + len(spans)))
    sum_by_pair(data.columns, groups, np.ascontiguousarray(ahead), sums)
    sums = sums.reshape(-1, sums.shape[-1])
    visits = sums[:, 0]
    seen = np.flatnonzero(visits)
    group, pair = np.divmod(seen, len(table))
    means = sums[seen, 1:] / visits[seen, None] / np.where(spans > 0, spans, np.inf)
    regressions.add(groups.searchsorted(group), table[pair], means, visits[seen])
    return counts.caveats(LEVELS.layers / 2) or regressions.caveats(LEVELS.layers / 2)
