"""The nodes of the search within one layer, and their bounds.

Given signed state weights x, each state has a few *options*, one per choice. An option adds a
vector to the mean feature z and a number to the value, so the layer is worth at most::

    sum(numbers) + radius * |z|  <=  sum(numbers) + radius * (scale + |z|² / scale) / 2

for any positive scale. The products within ``|z|²`` are exact for states that a node has decided,
and split between the two states' options otherwise. The bound is then a sum of maxima.
"""

from typing import NamedTuple

import numpy as np

from optirl_solvers.common import BoolArray, FloatArray, IntArray
from optirl_solvers.common.compile import inline_kernel, inner_kernel
from optirl_solvers.common.vectors import dot
from optirl_solvers.native.chain.intervals import Intervals, huber
from optirl_solvers.native.chain.layer import CLIPPED, balance, best_share, choose
from optirl_solvers.native.chain.whitened import Whitened, pair_dot

MAX_DENSE_OPTIONS = 1024  # Memory is quadratic in this. Lighter states keep their intervals.
REGRET_SHARE = 0.75
ZERO: int = np.zeros(1, np.int64)[0]  # A literal 0 would compile each callee a second time.


class Tree(NamedTuple):
    """Scratch space for one path from the root. A layer decides one state at each depth."""

    repeats: BoolArray  # (H, S·A): pairs that need no option of their own.
    weights: FloatArray  # (H + 1, S): x, with zeros for states whose value is in `accrued`.
    accrued: FloatArray  # (H + 1,): the value of all that comes before the layer.
    choices: IntArray  # (H, S)
    depths: IntArray  # (H,)
    exits: IntArray  # (H,): how many depths the path had decided when it left each layer.
    option_shares: FloatArray  # (H, S·A): the shares from which the options were made.
    states: IntArray  # (H, depth)
    first: IntArray  # (H, depth + 1): where each depth's options begin.
    labels: IntArray  # (H, option): the choice that each stands for.
    numbers: FloatArray  # (H, option)
    pending: FloatArray  # (H, option): bounds on a node's children; -inf once visited.
    squares: FloatArray  # (H, depth, option): each option's part of |z|², at each node.
    reserved: FloatArray  # (H, option): what `squares` holds for products with later states.
    updates: FloatArray  # (H, option, option): how taking one option changes later `squares`.
    decided: FloatArray  # (H, depth, 3): each node's sum of numbers, its part of |z|², its scale.
    least_scale: FloatArray  # (H,)
    vectors: FloatArray  # (d, option)
    spare: FloatArray  # (3, option)
    sizes: FloatArray  # (S,)
    shares: FloatArray  # (S·A,)
    mean: FloatArray  # (d,)
    center: FloatArray  # (d,)

    @classmethod
    def empty(cls, chain: Whitened, repeats: BoolArray) -> "Tree":
        """Allocate the space that a chain needs."""
        horizon, dim = chain.reward.shape
        n_states = len(chain.start)
        width = chain.n_actions + 1
        depth = n_states if chain.tabular else min(n_states, max(MAX_DENSE_OPTIONS // width, 1))
        n_options = depth * width
        n_products = 0 if chain.tabular else n_options
        return cls(
            repeats=repeats,
            weights=np.zeros((horizon + 1, n_states)),
            accrued=np.zeros(horizon + 1),
            choices=np.zeros((horizon, n_states), np.int64),
            depths=np.zeros(horizon, np.int64),
            exits=np.zeros(horizon, np.int64),
            option_shares=np.zeros(chain.lengths.shape),
            states=np.zeros((horizon, n_states), np.int64),
            first=np.zeros((horizon, depth + 1), np.int64),
            labels=np.zeros((horizon, n_options), np.int64),
            numbers=np.zeros((horizon, n_options)),
            pending=np.zeros((horizon, n_options)),
            squares=np.zeros((horizon, 1 if chain.tabular else depth, n_options)),
            reserved=np.zeros((horizon, n_options)),
            updates=np.zeros((horizon, n_products, n_products)),
            decided=np.zeros((horizon, depth, 3)),
            least_scale=np.zeros(horizon),
            vectors=np.zeros((dim, n_products)),
            spare=np.zeros((3, n_options)),
            sizes=np.zeros(n_states),
            shares=np.zeros(n_states * chain.n_actions),
            mean=np.zeros(dim),
            center=np.zeros(dim),
        )


@inline_kernel
def _find_regrets(tree: Tree, h: int, radius: float) -> None:
    """Put in ``tree.spare`` each option's shortfall from its state's best, and its weight."""
    depth = tree.depths[h]
    first = tree.first[h]
    regrets = tree.spare[0]
    portions = tree.spare[1]
    exchange = 2 * tree.decided[h, 0, 2] / radius if radius > 0 else 0.0
    total = 1e-300
    for k in range(depth):
        total += tree.sizes[tree.states[h, k]]
    for k in range(depth):
        best = -np.inf
        for j in range(first[k], first[k + 1]):
            regrets[j] = exchange * tree.numbers[h, j] + tree.squares[h, 0, j]
            best = max(best, regrets[j])
        for j in range(first[k], first[k + 1]):
            regrets[j] = best - regrets[j]
            portions[j] = REGRET_SHARE * tree.sizes[tree.states[h, k]] / total


@inner_kernel
def split_products(tree: Tree, h: int, radius: float) -> None:
    """Expand |z|² around the centre, and split each product between its two states.

    An option is charged the most that any option of the other state could add, less a part of
    that option's regret, so that poor options weigh little. The regret is paid back to its owner.
    """
    depth = tree.depths[h]
    first = tree.first[h]
    vectors = tree.vectors
    squares = tree.squares[h, 0]
    updates = tree.updates[h]
    n_options = tree.first[h, depth]
    regrets = tree.spare[0]
    portions = tree.spare[1]
    charges = tree.spare[2]
    squares[:n_options] = 0.0
    for i in range(len(vectors)):
        for j in range(n_options):
            squares[j] += vectors[i, j] * (2 * tree.center[i] + vectors[i, j])
    _find_regrets(tree, h, radius)
    for k in range(depth):
        later = first[k + 1]
        portion = portions[first[k]]
        charges[later:n_options] = -np.inf
        for option in range(first[k], later):
            row = updates[option]
            row[later:n_options] = 0.0
            for i in range(len(vectors)):
                entry = vectors[i, option]
                for j in range(np.uint64(later), np.uint64(n_options)):
                    row[j] += entry * vectors[i, j]
            regret = regrets[option]
            reserved = 0.0
            for other in range(k + 1, depth):
                most = -np.inf
                for j in range(np.uint64(first[other]), np.uint64(first[other + 1])):
                    most = max(most, row[j] - portion * regrets[j])
                reserved += most + portions[first[other]] * regret
            tree.reserved[h, option] = reserved
            squares[option] += reserved
            for j in range(np.uint64(later), np.uint64(n_options)):
                charge = row[j] - portions[j] * regret + portion * regrets[j]
                charges[j] = max(charges[j], charge)
        for j in range(np.uint64(later), np.uint64(n_options)):
            squares[j] += charges[j]
        for option in range(first[k], later):
            for j in range(np.uint64(later), np.uint64(n_options)):
                updates[option, j] = 2 * updates[option, j] - charges[j]


@inline_kernel
def bound_node(chain: Whitened, tree: Tree, h: int, depth: int) -> tuple[float, float]:
    """Set `pending` for a node's children. Return the node's bound, and a better scale."""
    row = 0 if chain.tabular else depth
    number, square, scale = tree.decided[h, depth]
    radius = chain.radius[h]
    inverse = 0.5 / scale
    total = number + radius * (scale / 2 + _term(chain, square, scale, inverse))
    best = 0.0
    for k in range(tree.depths[h] - 1, depth - 1, -1):
        best = -np.inf
        best_square = 0.0
        # Unsigned indices spare the test for a negative one.
        for j in range(np.uint64(tree.first[h, k]), np.uint64(tree.first[h, k + 1])):
            part = tree.squares[h, row, j]
            score = tree.numbers[h, j] + radius * _term(chain, part, scale, inverse)
            best, best_square = max(best, score), part if score > best else best_square
        total += best
        square += min(best_square, 4 * scale**2)
    for j in range(tree.first[h, depth], tree.first[h, depth + 1]):
        term = _term(chain, tree.squares[h, row, j], scale, inverse)
        tree.pending[h, j] = total - best + tree.numbers[h, j] + radius * term
    # The geometric mean keeps the scale from swinging between options of very different lengths.
    return total, max(np.sqrt(scale * np.sqrt(max(square, 0.0))), tree.least_scale[h])


@inline_kernel
def _term(chain: Whitened, square: float, scale: float, inverse: float) -> float:
    """Return what a part of |z|² adds to the bound on |z|. Tabular parts are whole coordinates."""
    if chain.tabular and square > scale**2:
        return huber(np.sqrt(square), scale)
    return square * inverse


@inline_kernel
def descend(chain: Whitened, tree: Tree, h: int, depth: int, option: int) -> None:
    """Create the child that takes `option`, one depth below."""
    row = 0 if chain.tabular else depth
    tree.decided[h, depth + 1, 0] = tree.decided[h, depth, 0] + tree.numbers[h, option]
    square = tree.squares[h, row, option] - tree.reserved[h, option]
    tree.decided[h, depth + 1, 1] = tree.decided[h, depth, 1] + square
    tree.decided[h, depth + 1, 2] = tree.decided[h, depth, 2]
    if not chain.tabular:
        later = tree.first[h, depth + 1]
        n_options = tree.first[h, tree.depths[h]]
        for j in range(np.uint64(later), np.uint64(n_options)):
            tree.squares[h, depth + 1, j] = tree.squares[h, depth, j] + tree.updates[h, option, j]


def entry_work(chain: Whitened) -> float:
    """Estimate the work of entering a layer with the weights that one pair leads to."""
    n_options = chain.n_actions * chain.width
    if not chain.tabular:
        n_options = min(n_options, MAX_DENSE_OPTIONS)
    return _entry_work(chain, n_options)


@inner_kernel
def _entry_work(chain: Whitened, n_options: int) -> float:
    dim = chain.features.shape[2]
    products = 0.03 * n_options if chain.tabular else n_options * (0.8 + 0.06 * dim) + 6.0 * dim
    return float(500 + n_options * (30 + products) + (6 + 0.2 * dim) * chain.lengths.shape[1])


@inner_kernel
def enter(chain: Whitened, bounds: Intervals, guide: FloatArray, tree: Tree, h: int) -> float:
    """Set up the root of layer h from its `weights` and `accrued`, and return the work done.

    `guide` holds likely fits, of shape (H, S·A). It steers shares and cannot spoil a bound.
    """
    n_ranked = _rank_states(chain, bounds, tree, h)
    weights = tree.weights[h]
    choices = tree.choices[h]
    tree.shares[:] = 0.0
    choose(chain, h, weights, guide[h], tree.shares, choices, tree.mean, np.bool_(False))
    for s in range(len(weights)):
        if weights[s] < 0:  # Only the option below the ceiling has shares to find.
            choices[s] = max(choices[s], 0)
    length, sweeps = balance(chain, h, weights, guide[h], choices, tree.shares, tree.mean)
    tree.decided[h, 0, 2] = length
    _list_options(chain, bounds, tree, h, n_ranked)
    if not chain.tabular:
        split_products(tree, h, chain.radius[h])
    for _ in range(3):
        _, tree.decided[h, 0, 2] = bound_node(chain, tree, h, ZERO)
    return _entry_work(chain, tree.first[h, tree.depths[h]]) + 10.0 * sweeps * n_ranked


@inner_kernel
def _rank_states(chain: Whitened, bounds: Intervals, tree: Tree, h: int) -> int:
    """Sort the states that matter by their effect on z, accrue the others, and return the count."""
    states = tree.states[h]
    count = 0
    for s in range(len(chain.start)):
        if tree.weights[h, s] == 0:
            continue
        longest = 0.0
        spread = bounds.high[h, s] - bounds.low[h, s]
        for pair in range(s * chain.n_actions, (s + 1) * chain.n_actions):
            longest = max(longest, chain.lengths[h, pair])
        size = abs(tree.weights[h, s]) * min(spread, chain.radius[h] * longest + 1e-3 * spread)
        place = count
        while place > 0 and tree.sizes[states[place - 1]] < size:
            states[place] = states[place - 1]
            place -= 1
        states[place] = s
        tree.sizes[s] = size
        last = states[count]
        if count < tree.decided.shape[1] and tree.sizes[last] > 0:
            count += 1
        else:
            x = tree.weights[h, last]
            tree.weights[h, last] = 0.0
            tree.accrued[h] += max(x * bounds.high[h, last], x * bounds.low[h, last])
    return count


@inner_kernel
def _list_options(chain: Whitened, bounds: Intervals, tree: Tree, h: int, n_ranked: int) -> None:
    """List each state's options. Their vectors are stored relative to that state's average."""
    depth = 0
    end = ZERO
    number = tree.accrued[h]
    square = 0.0
    reach = 0.0
    reference = dot(tree.mean, tree.mean)
    tree.center[:] = 0.0
    for rank in range(n_ranked):
        s = tree.states[h, rank]
        begin = end
        if tree.weights[h, s] > 0:
            end, clips = _actions(chain, bounds, tree, h, s, begin, reference)
        else:
            end, clips = _mixture(chain, bounds, tree, h, s, begin)
        n_averaged = max(end - begin, 1)
        if clips:
            limit = chain.floor if tree.weights[h, s] > 0 else chain.ceiling
            tree.labels[h, end] = CLIPPED
            tree.numbers[h, end] = tree.weights[h, s] * limit
            _clear_option(chain, tree, h, end)
            end += 1
        if not chain.tabular:
            for i in range(len(tree.center)):
                average = 0.0
                for j in range(begin, begin + n_averaged):
                    average += tree.vectors[i, j] / n_averaged
                for j in range(begin, end):
                    tree.vectors[i, j] -= average
                tree.center[i] += average
            for j in range(begin, end):
                reach += tree.squares[h, 0, j]
        if end - begin > 1:
            tree.states[h, depth] = s
            tree.first[h, depth + 1] = end
            depth += 1
        else:
            tree.choices[h, s] = tree.labels[h, begin]
            end = begin
            number += tree.numbers[h, begin]
            square += tree.squares[h, 0, begin]
    if depth == 0:  # Give the layer one node, whose only option changes nothing.
        tree.states[h, 0] = 0
        tree.first[h, 1] = 1
        tree.numbers[h, 0] = 0.0
        depth = 1
        tree.labels[h, 0] = tree.choices[h, 0]
        _clear_option(chain, tree, h, ZERO)
    tree.depths[h] = depth
    # Products and regrets cancel, and dividing by a smaller scale would magnify their rounding.
    tree.least_scale[h] = 1e-4 * max(np.sqrt(reach), tree.decided[h, 0, 2]) + 1e-150
    tree.decided[h, 0, 0] = number
    tree.decided[h, 0, 1] = square if chain.tabular else dot(tree.center, tree.center)
    tree.decided[h, 0, 2] = max(tree.decided[h, 0, 2], tree.least_scale[h])


@inline_kernel
def _clear_option(chain: Whitened, tree: Tree, h: int, option: int) -> None:
    tree.squares[h, 0, option] = 0.0
    if not chain.tabular:
        for i in range(len(tree.vectors)):
            tree.vectors[i, option] = 0.0


@inline_kernel
def _actions(
    chain: Whitened, bounds: Intervals, tree: Tree, h: int, s: int, end: int, reference: float
) -> tuple[int, bool]:
    """List the actions of a state of positive weight. Also say whether the floor is an option."""
    x = tree.weights[h, s]
    radius = chain.radius[h]
    first = s * chain.n_actions
    # A tabular chain is monotone, so some maximiser lowers no pair below its fit.
    reach = 0.0 if chain.tabular else radius
    assured = -np.inf
    for pair in range(first, first + chain.n_actions):
        if not tree.repeats[h, pair]:
            assured = max(assured, bounds.fit_low[h, pair] - reach * chain.lengths[h, pair])
    own = first + max(tree.choices[h, s], 0)
    held = x * tree.shares[own]
    rest = reference - held * (
        2 * pair_dot(chain, h, own, tree.mean) - held * chain.lengths[h, own] ** 2
    )
    for pair in range(first, first + chain.n_actions):
        fit = bounds.fit_high[h, pair]
        length = chain.lengths[h, pair]
        if tree.repeats[h, pair] or max(fit, bounds.fit_low[h, pair]) + radius * length < assured:
            continue
        share = 1.0
        number = fit
        if fit + radius * length > chain.ceiling:
            along = 0.0
            for i in range(0 if chain.tabular else len(tree.mean)):
                others = tree.mean[i] - held * chain.features[h, own, i]
                along += chain.features[h, pair, i] * others
            share = best_share(x * (chain.ceiling - fit), radius, x * length, x * along, rest)
            number = share * fit + (1 - share) * chain.ceiling
        tree.labels[h, end] = pair - first
        tree.numbers[h, end] = x * number
        tree.option_shares[h, pair] = share
        tree.squares[h, 0, end] = (x * share * length) ** 2
        for i in range(0 if chain.tabular else len(tree.mean)):
            tree.vectors[i, end] = x * share * chain.features[h, pair, i]
        end += 1
    return end, assured < chain.floor


@inline_kernel
def _mixture(
    chain: Whitened, bounds: Intervals, tree: Tree, h: int, s: int, option: int
) -> tuple[int, bool]:
    """List the one mixture of a state of negative weight. Say whether the ceiling is an option."""
    x = tree.weights[h, s]
    _clear_option(chain, tree, h, option)
    number = 0.0
    unshared = 1.0
    for pair in range(s * chain.n_actions, (s + 1) * chain.n_actions):
        share = tree.option_shares[h, pair] = tree.shares[pair]
        if share > 0:
            number += share * bounds.fit_low[h, pair]
            unshared -= share
            tree.squares[h, 0, option] += share * (x * chain.lengths[h, pair]) ** 2
            for i in range(len(tree.mean)):
                tree.vectors[i, option] += x * share * chain.features[h, pair, i]
    tree.labels[h, option] = tree.choices[h, s]
    tree.numbers[h, option] = x * (number + unshared * bounds.low[h, s])
    return option + 1, bounds.high[h, s] >= chain.ceiling
