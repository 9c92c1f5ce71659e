"""Affine arithmetic on a graph of scalar operations (de Figueiredo and Stolfi, 2004).

A *form* is a row ``(center, error, low, high, *slopes)``. At each point u of the cube [-1, 1]^d,
its node lies within `error` of ``center + slopes @ u``, and also between `low` and `high`.
A node of a graph is a row ``(operation, first, second, third)`` of earlier nodes, with a number.
"""

import math

import numpy as np

from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.compile import callee_compiler, kernel

CONSTANT, PARAMETER, ADD, MULTIPLY, MAXIMUM, WHERE, POSITIVE = range(7)
POWER, EXP, EXPM1, LOG, LOG1P, EXPIT, SOFTPLUS, TANH, ARCTAN = range(7, 16)
SIN, COS, ABS, ERF, ERFC, GAMMALN = range(16, 22)

CENTER, ERROR, LOW, HIGH, SLOPES = range(5)
ROUNDING = 2.0**-45  # 256 roundings. No step makes more, with up to 50 parameters.
GAMMALN_LEAST = 1.4616321449683623  # Where the gamma function turns.
LONGEST_WAVE = 1e6  # Past this argument, the turning points of a sine are not located.
BISECTIONS = 12  # Of an operand's range, in one pass back through a graph.

_exact = callee_compiler()  # Reordered arithmetic would void the margins for rounding.


@_exact
def _digamma(x: float) -> float:
    if not x > 0:
        return math.nan
    total = 0.0
    while x < 20:
        total -= 1 / x
        x += 1
    s = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240)))


@_exact
def _curve(operation: int, x: float, exponent: float) -> tuple[float, float]:
    """Return a function of one variable, and its derivative."""
    if operation == POWER:
        if exponent == 2:
            return x * x, 2 * x
        if exponent == -1:
            return 1 / x, -1 / (x * x)
        return x**exponent, exponent * x ** (exponent - 1)
    if operation == EXP:
        value = math.exp(x)
        return value, value
    if operation == EXPM1:
        return math.expm1(x), math.exp(x)
    if operation == LOG:
        return np.log(x), 1 / x
    if operation == LOG1P:
        return np.log1p(x), 1 / (1 + x)
    if operation in (EXPIT, SOFTPLUS):
        small = math.exp(-abs(x))
        chance = (1.0 if x > 0 else small) / (1 + small)
        if operation == EXPIT:
            return chance, small / (1 + small) ** 2
        return max(x, 0.0) + math.log1p(small), chance
    if operation == TANH:
        return math.tanh(x), 1 / math.cosh(x) ** 2
    if operation == ARCTAN:
        return math.atan(x), 1 / (1 + x * x)
    if operation == SIN:
        return np.sin(x), np.cos(x)
    if operation == COS:
        return np.cos(x), -np.sin(x)
    if operation == ABS:
        return abs(x), np.sign(x)
    if operation == GAMMALN:
        return math.lgamma(x), _digamma(x)
    density = 2 / math.sqrt(math.pi) * math.exp(-x * x)
    return (math.erf(x), density) if operation == ERF else (math.erfc(x), -density)


@_exact
def _piece_end(operation: int, x: float) -> float:
    """Return how far past `x` a curve stays monotone, and either convex or concave."""
    if operation in (SIN, COS):
        quarter = math.floor(x / (math.pi / 2)) + 1.0
        end = quarter * (math.pi / 2)
        return end if end > x else (quarter + 1) * (math.pi / 2)
    if operation in (EXP, EXPM1, LOG, LOG1P, SOFTPLUS):
        return math.inf
    turn = GAMMALN_LEAST if operation == GAMMALN else 0.0
    return turn if x < turn else math.inf


@_exact
def _domain_edge(operation: int, exponent: float) -> float:
    """Return the least number at which a curve is not NaN."""
    if operation == LOG or (operation == POWER and exponent % 1 != 0):
        return 0.0
    return -1.0 if operation == LOG1P else -math.inf


@_exact
def _positive(x: float, or_zero: float) -> bool:
    return x >= 0 if or_zero else x > 0


@_exact
def _set_interval(form: FloatArray, low: float, high: float) -> None:
    """Make a form that knows only its range."""
    for column in range(SLOPES, len(form)):
        form[column] = 0.0
    form[LOW] = low if low == low else -math.inf
    form[HIGH] = high if high == high else math.inf
    form[CENTER] = 0.0
    form[ERROR] = math.inf
    if math.isfinite(high - low):
        form[CENTER] = low / 2 + high / 2
        form[ERROR] = max(high - form[CENTER], form[CENTER] - low) * (1 + ROUNDING)


@_exact
def _reach(form: FloatArray) -> float:
    total = 0.0
    for column in range(SLOPES, len(form)):
        total += abs(form[column])
    return total


@_exact
def _size(form: FloatArray) -> float:
    return float(abs(form[CENTER]) + _reach(form) + form[ERROR])


@_exact
def _finish(form: FloatArray, low: float, high: float, size: float) -> None:
    """Round outwards, for terms of this total `size`, and let each enclosure sharpen the other."""
    low *= 1 - ROUNDING if low > 0 else 1 + ROUNDING
    high *= 1 + ROUNDING if high > 0 else 1 - ROUNDING
    form[ERROR] += ROUNDING * (size + form[ERROR])
    radius = _reach(form) + form[ERROR]
    if not math.isfinite(form[CENTER] + radius) or 2 * form[ERROR] >= high - low:
        _set_interval(form, low, high)
        return
    radius += ROUNDING * (radius + abs(form[CENTER]))
    form[LOW] = low if low > form[CENTER] - radius else form[CENTER] - radius
    form[HIGH] = high if high < form[CENTER] + radius else form[CENTER] + radius


@_exact
def _combine(form: FloatArray, a: float, x: FloatArray, b: float, y: FloatArray) -> float:
    """Set the affine part to that of ``a x + b y``, and return the size of its terms."""
    form[CENTER] = a * x[CENTER] + b * y[CENTER]
    form[ERROR] = abs(a) * x[ERROR] + abs(b) * y[ERROR]
    for column in range(SLOPES, len(form)):
        form[column] = a * x[column] + b * y[column]
    return abs(a) * _size(x) + abs(b) * _size(y)


@_exact
def _copy(form: FloatArray, x: FloatArray) -> None:
    for column in range(len(form)):
        form[column] = x[column]


@_exact
def _times(a: float, b: float) -> float:
    """Multiply, with 0 times infinity as 0."""
    return 0.0 if a == 0 or b == 0 else a * b


@_exact
def _multiply(form: FloatArray, x: FloatArray, y: FloatArray) -> None:
    size = _combine(form, y[CENTER], x, x[CENTER], y)
    spread = (_reach(x) + x[ERROR]) * (_reach(y) + y[ERROR])
    # The squares of the coordinates lie in [0, 1], so half of their terms' range is a shift.
    shift = saved = 0.0
    for column in range(SLOPES, len(form)):
        shift += x[column] * y[column] / 2
        saved += abs(x[column] * y[column]) / 2
    form[CENTER] = x[CENTER] * y[CENTER] + shift
    form[ERROR] += spread - saved
    # Where the ranges are narrower than the affine parts, it pays to expand about their middles.
    x_middle = x[LOW] / 2 + x[HIGH] / 2
    y_middle = y[LOW] / 2 + y[HIGH] / 2
    corner = (x[HIGH] - x[LOW]) * (y[HIGH] - y[LOW]) / 4
    if abs(y_middle) * x[ERROR] + abs(x_middle) * y[ERROR] + corner < form[ERROR]:
        size = _combine(form, y_middle, x, x_middle, y)
        form[CENTER] -= x_middle * y_middle
        form[ERROR] += corner
    a = _times(x[LOW], y[LOW])
    b = _times(x[LOW], y[HIGH])
    c = _times(x[HIGH], y[LOW])
    d = _times(x[HIGH], y[HIGH])
    _finish(form, min(min(a, b), min(c, d)), max(max(a, b), max(c, d)), size + spread)


@_exact
def _maximum(form: FloatArray, x: FloatArray, y: FloatArray) -> None:
    size = _combine(form, 1.0, x, -1.0, y)
    _finish(form, x[LOW] - y[HIGH], x[HIGH] - y[LOW], size)
    least, most = form[LOW], form[HIGH]  # Of x - y.
    if least >= 0 or most <= 0:
        _copy(form, x if least >= 0 else y)
        return
    share = most / (most - least)
    size = _combine(form, share, x, 1 - share, y)
    rise = max((1 - share) * most, -share * least)
    form[CENTER] += rise / 2
    form[ERROR] += rise / 2
    _finish(form, max(x[LOW], y[LOW]), max(x[HIGH], y[HIGH]), size + rise)


@_exact
def _apply(form: FloatArray, operation: int, x: FloatArray, exponent: float) -> None:
    """Enclose a curve by its secant, and the range of its distance from that.

    On a piece that is convex or concave, the distance lies between its values at the ends and its
    tangent at the middle.
    """
    low, high = max(x[LOW], _domain_edge(operation, exponent)), x[HIGH]
    clamped = low > x[LOW]
    if low == 0:
        low = 0.0  # The reciprocal of -0.0 has the wrong sign.
    pole = (operation == POWER and exponent < 0 and low < 0 <= high) or (
        operation == GAMMALN and low < 0
    )
    if pole or not low <= high:
        even = operation == POWER and exponent % 2 == 0
        _set_interval(form, 0.0 if even else -math.inf, math.inf)
        return
    if operation in (SIN, COS) and not (high - low < 7 and abs(low) < LONGEST_WAVE):
        _set_interval(form, -1.0, 1.0)
        return
    first, last = _curve(operation, low, exponent)[0], _curve(operation, high, exponent)[0]
    slope = (last - first) / (high - low) if high > low else 0.0
    least = most = first
    below = above = first - slope * low
    start = low
    while start < high:
        end = min(_piece_end(operation, start), high)
        value = last if end == high else _curve(operation, end, exponent)[0]
        least, most = min(least, value), max(most, value)
        middle = start / 2 + end / 2
        height, derivative = _curve(operation, middle, exponent)
        tilt = abs(derivative - slope) * max(end - middle, middle - start)
        below = min(below, min(value - slope * end, height - slope * middle - tilt))
        above = max(above, max(value - slope * end, height - slope * middle + tilt))
        start = end
    # These three are accurate only in absolute terms, near their zeros and turning points.
    floor = 1.0 + max(abs(low), abs(high)) if operation in (SIN, COS, GAMMALN) else 0.0
    size = _combine(form, slope, x, 0.0, x) + floor + max(abs(least), abs(most))
    form[CENTER] += below / 2 + above / 2
    form[ERROR] += above / 2 - below / 2
    if floor:
        least -= ROUNDING * floor
        most += ROUNDING * floor
    if clamped:  # The curve is continued by its value at the edge, which the secant misses.
        form[ERROR] = math.inf
    _finish(form, least, most, size + abs(below) + abs(above))


@_exact
def _calculate(
    form: FloatArray, operation: int, number: float, x: FloatArray, y: FloatArray
) -> None:
    """Enclose a sum, a product or a curve. Each of these is NaN if an operand is."""
    if operation == ADD:  # The number is the sign of the second term.
        size = _combine(form, 1.0, x, number, y)
        if number > 0:
            _finish(form, x[LOW] + y[LOW], x[HIGH] + y[HIGH], size)
        else:
            _finish(form, x[LOW] - y[HIGH], x[HIGH] - y[LOW], size)
    elif operation == MULTIPLY:
        _multiply(form, x, y)
    else:
        _apply(form, operation, x, number)


@_exact
def _infinite(form: FloatArray) -> bool:
    return math.isinf(form[LOW]) or math.isinf(form[HIGH])


@_exact
def _makes_nan(operation: int, number: float, x: FloatArray, y: FloatArray) -> bool:
    """Say whether a sum, a product or a curve may be NaN at operands that are not."""
    if operation == ADD:
        least, most = (y[LOW], y[HIGH]) if number > 0 else (-y[HIGH], -y[LOW])
        return math.isnan(x[HIGH] + least) or math.isnan(x[LOW] + most)
    if operation == MULTIPLY:
        if _infinite(x) and y[LOW] <= 0 <= y[HIGH]:
            return True
        return _infinite(y) and bool(x[LOW] <= 0 <= x[HIGH])
    if operation in (SIN, COS):
        return _infinite(x)
    return bool(x[LOW] < _domain_edge(operation, number))


@kernel
def enclose_nodes(
    nodes: IntArray, numbers: FloatArray, limits: FloatArray, inputs: FloatArray, forms: FloatArray
) -> None:
    """Fill `forms` with those of all nodes, given the parameters' own in `inputs`.

    They hold at the points where each node is within its row of `limits`.
    """
    undefined = np.zeros(len(nodes), np.bool_)  # Whether a node may be NaN somewhere in the cell.
    for node in range(len(nodes)):
        operation = nodes[node, 0]
        number = numbers[node]
        form = forms[node]
        first, second, third = nodes[node, 1], nodes[node, 2], nodes[node, 3]
        x = forms[first]
        y = forms[second]
        z = forms[third]
        if operation == CONSTANT:
            _set_interval(form, number, number)
            undefined[node] = math.isnan(number)
        elif operation == PARAMETER:
            _copy(form, inputs[int(number)])
        elif operation == MAXIMUM:
            _maximum(form, x, y)
            undefined[node] = undefined[first] or undefined[second]
        elif operation == POSITIVE:  # A comparison with NaN is false.
            always = _positive(x[LOW], number) and not undefined[first]
            _set_interval(form, 1.0 if always else 0.0, 1.0 if _positive(x[HIGH], number) else 0.0)
        elif operation != WHERE:
            _calculate(form, operation, number, x, y)
            inherited = undefined[first] or undefined[second]
            undefined[node] = inherited or _makes_nan(operation, number, x, y)
        elif x[LOW] > 0 or x[HIGH] < 0:
            _copy(form, y)
            undefined[node] = undefined[second]
        elif x[LOW] == 0 and x[HIGH] == 0 and not undefined[first]:  # NaN itself counts as true.
            _copy(form, z)
            undefined[node] = undefined[third]
        else:
            _set_interval(form, min(y[LOW], z[LOW]), max(y[HIGH], z[HIGH]))
            undefined[node] = undefined[second] or undefined[third]
        low, high = max(form[LOW], limits[node, 0]), min(form[HIGH], limits[node, 1])
        if low <= high:
            form[LOW], form[HIGH] = low, high


@kernel
def limit_operands(
    nodes: IntArray, numbers: FloatArray, forms: FloatArray, limits: FloatArray
) -> None:
    """Pass `limits` back from nodes to their operands, whose ranges are in `forms`.

    Bisection finds how much can be cut from each end of an operand's range, because the node
    would be outside its limits there. A node with a limit is not NaN, so its operands are not.
    """
    pair = np.empty((2, SLOPES))
    result = np.empty(SLOPES)
    for node in range(len(nodes) - 1, -1, -1):
        operation = nodes[node, 0]
        least = limits[node, 0]
        most = limits[node, 1]
        binary = operation in (ADD, MULTIPLY)
        if not (binary or operation >= POWER) or (least == -math.inf and most == math.inf):
            continue
        for which in range(2 if binary else 1):
            operand = nodes[node, 1 + which]
            other = nodes[node, 2 - which]
            if nodes[operand, 0] == CONSTANT or _infinite(forms[operand]):
                continue
            _set_interval(pair[1 - which], forms[other, LOW], forms[other, HIGH])
            for side in range(2):
                end = forms[operand, LOW + side]
                kept = forms[operand, HIGH - side]
                cut = trial = end
                for step in range(BISECTIONS):
                    _set_interval(pair[which], min(end, trial), max(end, trial))
                    _calculate(result, operation, numbers[node], pair[0], pair[1])
                    if result[LOW] > most or result[HIGH] < least:
                        cut = trial
                    elif step == 0:
                        break
                    else:
                        kept = trial
                    trial = cut / 2 + kept / 2
                if cut != end:
                    known = limits[operand, side]
                    limits[operand, side] = min(known, cut) if side else max(known, cut)


@kernel
def differentiate_nodes(
    nodes: IntArray, numbers: FloatArray, theta: FloatArray, rows: FloatArray
) -> None:
    """Fill `rows` with each node's value at `theta`, then its gradient if there are columns."""
    for node in range(len(nodes)):
        operation = nodes[node, 0]
        number = numbers[node]
        first, second = nodes[node, 1], nodes[node, 2]
        x = rows[first, 0]
        y = rows[second, 0]
        by_first = by_second = 0.0
        if operation == CONSTANT:
            value = number
        elif operation == PARAMETER:
            value = theta[int(number)]
        elif operation == ADD:
            value = x + number * y
            by_first = 1.0
            by_second = number
        elif operation == MULTIPLY:
            value = x * y
            by_first = y
            by_second = x
        elif operation == POSITIVE:
            value = 1.0 if _positive(x, number) else 0.0
        elif operation == MAXIMUM:
            first = first if x >= y or x != x else second
            value = rows[first, 0]
            by_first = 1.0
        elif operation == WHERE:
            first = second if x != 0 else nodes[node, 3]
            value = rows[first, 0]
            by_first = 1.0
        else:
            value, by_first = _curve(operation, x, number)
        rows[node, 0] = value
        for column in range(1, rows.shape[1]):
            through_first = _times(by_first, rows[first, column])
            rows[node, column] = through_first + _times(by_second, rows[second, column])
        if operation == PARAMETER and rows.shape[1] > 1:
            rows[node, 1 + int(number)] = 1.0
