"""Compiled loops of linear models: learning a row, and finding the highest upper bound.

An arm's upper bound is the least, over the ridge penalties, of mean + radius × width. So any one
penalty gives a cheap *ceiling* on it. Each arm is first bounded with the penalty that was tightest
last time, and only the arms that could still win are tried with the others.

With many features or many models, the ceilings are computed in single precision. They are widened
to cover its rounding (see `round_model`), so this never changes the choice. For that, rows are laid
out in *tiles*, with a row in each column, so that one instruction serves many.
"""

import math

import numpy as np
from numpy.typing import NDArray

from optirl.assumptions.rounds import record
from optirl.confidence.bandit import ldl, simd
from optirl.confidence.bandit.base import CONSISTENT, LARGEST, RECORDED, REFUSED, priority
from optirl.confidence.bandit.fit_state import FitState, FitStates, count_rewards, set_least_radius
from optirl.confidence.bandit.simd import (
    DEPTH,
    SINGLES,
    WIDTH,
    Direct,
    Lanes,
    part_kernel,
    quick_kernel,
    step_kernel,
)
from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.compile import kernel, simd_kernel
from optirl_solvers.common.vectors import aligned_empty

Singles = NDArray[np.float32]

ROUNDOFF = 2.0**-24
RANGE = 1e15  # Numbers within this factor of 1 have products that fit in single precision.
LOOSEST = 1.02  # With a radius widened by more than this, too few rows would be ruled out.
SPARE = 2 * WIDTH  # Entries after a rounded factor, which are read and never used.


@step_kernel
def in_range(values: FloatArray) -> bool:
    """Say whether all entries are finite, and at most `LARGEST` in size."""
    outside = 0
    for entry in range(values.size):
        outside += not abs(values.flat[entry]) <= LARGEST
    return outside == 0


@step_kernel
def observe(
    factors: FloatArray,
    fit_states: FitStates,
    model: int,
    row: FloatArray,
    reward: float,
    count: float,
    work: FloatArray,
) -> None:
    """Learn a row that stands for `count` observations."""
    fit_state = fit_states[model]
    squared = 0.0
    for axis in range(len(row)):
        squared += row[axis] * row[axis]
    fit_state.energy += fit_state.norm_bound * fit_state.norm_bound * squared + reward * reward
    ldl.copy_row(row, work[1])
    for ridge_index in range(fit_state.n_ridges):
        factor = factors[model, ridge_index]
        weight = 1 / max(ldl.fit_row(factor, row, work[0])[1], 1.0) if fit_state.weighted else 1.0
        mean, variance = ldl.rotate(factor, work, reward, weight)
        error = reward - mean
        loss = weight * error * error / (1 + weight * variance)
        fit_state.excess += weight * variance * loss
        fit_state.information[ridge_index] += math.log1p(weight * variance)
        fit_state.losses[ridge_index] += loss
    if count > 0 and count_rewards(fit_state, count):
        ldl.weights_of(factors[model, fit_state.base], work[1])
        squared, variance = ldl.fit_row(factors[model, fit_state.base], work[1], work[0])
        set_least_radius(fit_state, squared, variance)


@Direct
def try_observe(
    factors: FloatArray,
    fit_states: FitStates,
    model: int,
    row: FloatArray,
    reward: float,
    work: FloatArray,
    buffer: FloatArray,
) -> int:
    """Learn one reward unless it is `REFUSED`, and return `RECORDED` if the buffer took it."""
    if not in_range(row):
        return REFUSED
    observe(factors, fit_states, model, row, reward, 1.0, work)
    return RECORDED if record(buffer, row, reward) else CONSISTENT


@quick_kernel
def observe_all(
    factors: FloatArray,
    fit_states: FitStates,
    models: IntArray,
    rows: FloatArray,
    rewards: FloatArray,
    counts: FloatArray,
    work: FloatArray,
) -> None:
    """Do `observe` to each row."""
    for row in range(len(rows)):
        observe(factors, fit_states, models[row], rows[row], rewards[row], counts[row], work)


@simd_kernel
def compress(rows: FloatArray, rewards: FloatArray, members: IntArray) -> FloatArray:
    """Return dim + 1 rows, each with a reward last, that give all weights the `members`' loss.

    This is modified Gram-Schmidt, whose triangle is as accurate as Householder's.
    """
    size = rows.shape[1] + 1
    count = len(members)
    columns = np.empty((size, count))
    triangle = np.zeros((size, size))
    for place, member in enumerate(members):
        for axis in range(size - 1):
            columns[axis, place] = rows[member, axis]
        columns[size - 1, place] = rewards[member]
    for pivot in range(size):
        squared = 0.0
        leading = columns[pivot]
        for place in range(count):
            squared += leading[place] ** 2
        for axis in range(pivot, size if squared > 1e-200 else 0):
            product = 0.0
            column = columns[axis]
            for place in range(count):
                product += leading[place] * column[place]
            triangle[pivot, axis] = product / math.sqrt(squared)
            share = product / squared
            for place in range(count if axis > pivot else 0):
                column[place] -= share * leading[place]
    return triangle


@part_kernel
def _search(
    factors: FloatArray,
    fit_state: FitState,
    row: FloatArray,
    known: float,
    to_beat: float,
    work: FloatArray,
) -> tuple[float, int]:
    """Return a row's least bound and its ridge index, but stop once it is below `to_beat`.

    `known` is the bound at the index that was tightest last time, or infinite if it is not known.
    The search goes from there to the larger penalties, and then to the smaller.
    """
    least = known
    best = start = fit_state.tightest
    low, high = (0, fit_state.n_ridges) if fit_state.all_ridges else (start, start + 1)
    for step in range(1, -2, -2):
        ridge_index = start if step > 0 and known == math.inf else start + step
        while low <= ridge_index < high and least >= to_beat:
            mean, variance = ldl.fit_row(factors[ridge_index], row, work[0])
            bound = mean + fit_state.radii[ridge_index] * math.sqrt(variance)
            if bound < least:
                least = bound
                best = ridge_index
            elif fit_state.convex:  # Once such a bound rises, it goes on rising.
                break
            ridge_index += step
        if fit_state.convex and best != start:
            break
    return least, best


@step_kernel
def _leader(ceilings: FloatArray) -> int:
    leader = 0
    top = -math.inf
    for candidate in range(len(ceilings)):
        if ceilings[candidate] > top:
            leader = candidate
            top = ceilings[candidate]
    return leader


@step_kernel
def pick(
    factors: FloatArray,
    fit_states: FitStates,
    models: IntArray,
    rows: FloatArray,
    tie_seed: int,
    ceilings: FloatArray,
    exact: bool,
    work: FloatArray,
) -> int:
    """Return the winner and update `tightest`. `exact` ceilings are bounds at its old value.

    Ceilings must rule out the leader's rivals, so a shared model takes the ridge that one needed.
    """
    winner = leader = _leader(ceilings)
    to_beat = -math.inf
    tightest = start = fit_states[models[0]].tightest
    for turn in range(-1, len(ceilings)):
        candidate = leader if turn < 0 else turn  # The leader goes first, to rule out the most.
        if ceilings[candidate] < to_beat or turn == leader:
            continue
        model = models[min(candidate, len(models) - 1)]
        row = rows[min(candidate, len(rows) - 1)]
        known = ceilings[candidate] if exact else math.inf
        bound, ridge_index = _search(factors[model], fit_states[model], row, known, to_beat, work)
        if len(models) > 1:
            fit_states[model].tightest = ridge_index
        tied = bound == to_beat and priority(tie_seed, candidate) > priority(tie_seed, winner)
        if bound > to_beat or tied:
            winner = candidate
            to_beat = bound
        if turn >= 0 and ridge_index != start:
            tightest = ridge_index
    if len(models) == 1:
        fit_states[models[0]].tightest = tightest
    return winner


@Direct
def best_row(
    factors: FloatArray,
    fit_states: FitStates,
    models: IntArray,
    rows: FloatArray,
    tie_seed: int,
    work: FloatArray,
    space: FloatArray,
) -> int:
    """Return the best row for one model, or `REFUSED`. `space` holds two numbers for each."""
    if not in_range(rows):
        return REFUSED
    fit_state = fit_states[models[0]]
    ceilings = space[: len(rows)]
    variances = space[len(rows) :]
    ldl.fit_rows(factors[models[0], fit_state.tightest], rows, work, ceilings, variances)
    radius = fit_state.radii[fit_state.tightest]
    for row in range(len(rows)):
        ceilings[row] += radius * math.sqrt(variances[row])
    return pick(factors, fit_states, models, rows, tie_seed, ceilings, True, work)


@Direct
def contest(
    factors: FloatArray,
    fit_states: FitStates,
    rows: FloatArray,
    played: int,
    moments: FloatArray,
    work: FloatArray,
) -> tuple[float, float, float]:
    """Return one row's lower and upper bound, and the others' highest, or the lower if higher.

    `moments` are those at `tightest`. They are overwritten, and `tightest` is updated.
    """
    own = factors[0]
    fit_state = fit_states[0]
    ceilings = moments[0]
    for row in range(len(rows)):
        ceilings[row] += fit_state.radii[fit_state.tightest] * math.sqrt(moments[1, row])
    negated = work[1, : rows.shape[1]]
    for axis in range(len(negated)):
        negated[axis] = -rows[played, axis]
    rival = lower = -_search(own, fit_state, negated, math.inf, -math.inf, work)[0]
    upper, tightest = _search(own, fit_state, rows[played], ceilings[played], -math.inf, work)
    ceilings[played] = -math.inf
    leader = _leader(ceilings)
    for turn in range(-1, len(rows)):
        row = leader if turn < 0 else turn
        if ceilings[row] > rival and turn != leader:
            bound, ridge_index = _search(own, fit_state, rows[row], ceilings[row], rival, work)
            if bound > rival:  # The next ceilings must rule out rivals, so theirs is the ridge.
                rival = bound
                tightest = ridge_index
    fit_state.tightest = tightest
    return lower, upper, rival


@Direct
def best_model(
    factors: FloatArray,
    fit_states: FitStates,
    models: IntArray,
    context: FloatArray,
    tie_seed: int,
    work: FloatArray,
    space: FloatArray,
) -> int:
    """Return the place in `models` of the best for one row, or `REFUSED`."""
    if not in_range(context):
        return REFUSED
    for first in range(0, len(models), ldl.BLOCK):
        block = models[first : first + ldl.BLOCK]
        for place in range(len(block)):
            ldl.copy_row(context, work[place])
        for column in range(0, work.shape[1], WIDTH):  # Taking turns hides each solve's latency.
            for place in range(len(block)):
                fit_state = fit_states[block[place]]
                if fit_state.count > 0:  # Otherwise U is the identity.
                    ldl.solve_panel(
                        factors[block[place], fit_state.tightest], work[place], column, 0
                    )
        for place in range(len(block)):
            fit_state = fit_states[block[place]]
            mean, variance = ldl.moments(factors[block[place], fit_state.tightest], work[place])
            space[first + place] = mean + fit_state.radii[fit_state.tightest] * math.sqrt(variance)
    rows = context.reshape((1, len(context)))
    return pick(factors, fit_states, models, rows, tie_seed, space[: len(models)], True, work)


@quick_kernel
def round_model(factor: FloatArray, fit_state: FitState, work: FloatArray, out: Singles) -> float:
    """Round a factor, with ``sqrt(1/D)`` for scales, and return the radius for its ceilings.

    The rounded solve z of ``U' z = x`` is the exact one of a row x + r with ``|r| <= γ |U'| |z|``,
    where γ is about `ROUNDOFF` times the size. So ``‖r‖ <= γ ‖|U'| sqrt(D)‖ w``, for z's width w.
    Since ``V >= α``, r moves an upper bound by at most ``‖r‖ (‖θ‖ + radius / sqrt(α))``. The sums
    for the mean and the width err by at most ``γ w (‖θ‖_V + radius)``. The radius gains all this.
    """
    size = work.shape[1]
    ridge = fit_state.ridges[fit_state.tightest]
    radius = fit_state.radii[fit_state.tightest]
    for entry in range(len(factor)):
        out[entry] = factor[entry]
    weights = work[0]
    pivots = work[1]
    largest = 0.0
    norm = 0.0
    fitted = 0.0
    ldl.weights_of(factor, weights)
    squares = simd.repeat(0.0)
    for column in range(0, size, WIDTH):
        panel = ldl.panel_start(column)
        part = simd.repeat(0.0)
        for place in range(WIDTH):
            pivots[column + place] = pivot = 1 / factor[panel + ldl.SCALES + place]
            target = factor[panel + ldl.TARGETS + place] * math.sqrt(pivot)
            out[panel + ldl.SCALES + place] = 1 / math.sqrt(pivot)
            out[panel + ldl.TARGETS + place] = target
            largest = max(largest, pivot)
            fitted = fitted + target * target
            norm += weights[column + place] * weights[column + place]
        for row in range(column + WIDTH - 1):
            line = simd.load(factor, panel + ldl.ENTRIES + WIDTH * row)
            part = simd.plus_product(part, simd.times(line, line), simd.spread(pivots, row))
        squares = simd.plus_product(squares, part, simd.repeat(1.0))
    stretch = math.sqrt(largest) + math.sqrt(simd.total(squares))
    root = math.sqrt(ridge)
    slack = stretch * (math.sqrt(norm) + radius / root) + math.sqrt(fitted) + radius
    usable = min(root, radius) > 1 / RANGE and max(stretch, slack) < RANGE
    return float(radius + 1.01 * (size + 8) * ROUNDOFF * slack) if usable else math.inf


@step_kernel
def fill_tile(rows: FloatArray, tile: Singles) -> None:
    """Write the first rows to the columns of a tile, whose padding must be zero."""
    count = min(len(rows), SINGLES)
    dim = rows.shape[1]
    if min(count, dim) < WIDTH or rows.strides != (dim * rows.itemsize, rows.itemsize):
        for row in range(count):
            for axis in range(dim):
                tile[axis, row] = rows[row, axis]
        return
    for first_row in range(0, count, WIDTH):
        row = min(first_row, count - WIDTH)  # The last squares overlap those before them.
        for first_axis in range(0, dim, WIDTH):
            axis = min(first_axis, dim - WIDTH)
            simd.round_transposed(rows, row * dim + axis, dim, tile, axis * SINGLES + row)


@step_kernel
def solve_tile(rounded: Singles, tile: Singles, solved: Singles) -> tuple[Lanes, Lanes]:
    """Do `fit_row` to a tile's rows, with a factor in the form that `round_model` writes."""
    mean = variance = simd.repeat(np.float32(0))
    for column in range(0, len(tile), DEPTH):
        panel = ldl.panel_start(column - column % WIDTH) + column % WIDTH
        entries = panel + ldl.ENTRIES
        rests = simd.load_block(tile, SINGLES * column, SINGLES)
        for row in range(column):
            z = simd.load(solved, SINGLES * row)
            rests = simd.minus_outer(rests, rounded, entries + WIDTH * row, 1, z)
        for place in range(DEPTH):
            z = rests[place]
            simd.store(solved, SINGLES * (column + place), z)
            rests = simd.minus_outer(rests, rounded, entries + WIDTH * (column + place), 1, z)
            z = simd.times(z, simd.spread(rounded, panel + ldl.SCALES + place))
            mean = simd.plus_product(mean, z, simd.spread(rounded, panel + ldl.TARGETS + place))
            variance = simd.plus_product(variance, z, z)
    return mean, variance


@quick_kernel
def tile_ceilings(
    rounded: Singles, radius: float, tile: Singles, solved: Singles, out: FloatArray
) -> None:
    """Write the ceilings of a tile's rows. They may be infinite, or NaN."""
    mean, variance = solve_tile(rounded, tile, solved)
    simd.store(solved, 0, mean)
    simd.store(solved, SINGLES, variance)
    for row in range(min(len(out), SINGLES)):
        out[row] = solved[0, row] + radius * (math.sqrt(solved[1, row]) + 1 / RANGE)


@quick_kernel
def best_wide_row(
    factors: FloatArray,
    fit_states: FitStates,
    models: IntArray,
    rows: FloatArray,
    tie_seed: int,
    work: FloatArray,
    space: FloatArray,
    rounded: Singles,
    tiles: Singles,
) -> int:
    """Do `best_row` with two tiles of scratch space, or return `REFUSED` if that would not pay."""
    fit_state = fit_states[models[0]]
    ceilings = space[: len(rows)]
    radius = round_model(factors[models[0], fit_state.tightest], fit_state, work, rounded)
    if not radius < LOOSEST * fit_state.radii[fit_state.tightest]:
        return REFUSED
    for first in range(0, len(rows), SINGLES):
        fill_tile(rows[first:], tiles[0])
        tile_ceilings(rounded, radius, tiles[0], tiles[1], ceilings[first:])
    if not in_range(ceilings):
        return REFUSED
    return pick(factors, fit_states, models, rows, tie_seed, ceilings, False, work)


@kernel
def _upper_bounds(
    factors: FloatArray, fit_state: FitState, rows: FloatArray, work: FloatArray
) -> FloatArray:
    """Return the rows' bounds in one model, searching as `pick` does, and update `tightest`."""
    count = len(rows)
    start = fit_state.tightest
    least = math.inf
    bounds = np.full(count, math.inf)
    means = np.empty(count)
    variances = np.empty(count)
    low, high = (0, fit_state.n_ridges) if fit_state.all_ridges else (start, start + 1)
    for step in range(1, -2, -2):
        ridge_index = start if step > 0 else start - 1
        fallen = count
        while low <= ridge_index < high and (fallen > 0 or not fit_state.convex):
            ldl.fit_rows(factors[ridge_index], rows, work, means, variances)
            radius = fit_state.radii[ridge_index]
            summed = 0.0
            fallen = 0
            for row in range(count):
                means[row] += radius * math.sqrt(variances[row])
                fallen += means[row] < bounds[row]
                bounds[row] = min(bounds[row], means[row])
            for row in range(min(count, SINGLES)):
                summed += means[row]
            if summed < least and count > 0:
                least = summed
                fit_state.tightest = ridge_index
            ridge_index += step
    return bounds


@kernel
def best_models(
    factors: FloatArray,
    fit_states: FitStates,
    models: IntArray,
    rows: FloatArray,
    tie_seed: int,
    work: FloatArray,
) -> IntArray:
    """Return the place in `models` of the highest upper bound, for each row.

    Arms that could win are bounded exactly a model at a time, so that its factors are read once.
    """
    count = len(rows)
    size = work.shape[1]
    n_tiles = -(-len(rows) // SINGLES)
    singles = aligned_empty((n_tiles + 1) * size * SINGLES // 2).view(np.float32)
    singles.fill(0)
    tiles = singles.reshape((-1, size, SINGLES))
    rounded = np.zeros(factors.shape[2] + SPARE, np.float32)
    for tile in range(n_tiles):
        fill_tile(rows[tile * SINGLES :], tiles[tile])
    ceilings = np.empty((len(models), count))
    tops = np.full(count, -math.inf)
    leaders = np.zeros(count, np.int64)
    for place, model in enumerate(models):
        fit_state = fit_states[model]
        line = ceilings[place]
        radius = round_model(factors[model, fit_state.tightest], fit_state, work, rounded)
        for tile in range(n_tiles):
            tile_ceilings(rounded, radius, tiles[tile], tiles[-1], line[tile * SINGLES :])
        for row in range(count):
            ahead = line[row] > tops[row]
            leaders[row] = place if ahead else leaders[row]
            tops[row] = line[row] if ahead else tops[row]

    winners = leaders.copy()
    to_beat = np.full(count, -math.inf)
    due = np.empty(count + 1, np.uint64)
    chosen = aligned_empty((count + 8) * size).reshape((-1, size))
    for leading in (True, False):  # The leaders go first, to rule out the most.
        for place, model in enumerate(models):
            line = ceilings[place]
            listed = np.uint64(0)
            for row in range(count):  # A branch here could not be predicted.
                due[listed] = row
                listed += np.uint64(
                    ((leaders[row] == place) == leading) & ~(line[row] < to_beat[row])
                )
            for number in range(listed):
                ldl.copy_row(rows[due[number]], chosen[number])
            bounds = _upper_bounds(factors[model], fit_states[model], chosen[:listed], work)
            for number, bound in enumerate(bounds):
                at = due[number]
                seed = tie_seed + int(due[number])
                tied = bound == to_beat[at] and priority(seed, place) > priority(seed, winners[at])
                if bound > to_beat[at] or tied:
                    winners[at] = place
                    to_beat[at] = bound
    return winners
