"""Confidence intervals of 95%, and whether the same rows tell two models apart."""

import math

import numpy as np

_Z = 1.959964
LEVEL = 0.05
_RESAMPLES = 4000
# From here on the normal approximation is as good as resampling.
_MANY_ROWS = 1000


def estimate(scores: list[float | None]) -> dict[str, float] | None:
    """Wilson's interval for right and wrong, and otherwise a seeded bootstrap. None if no row has a score."""
    values = np.array([score for score in scores if score is not None])
    if not (count := len(values)):
        return None
    mean = float(values.mean())
    # Equal scores have no variance to resample. Within 0 to 1, the binomial interval is the widest.
    if np.isin(values, (0, 1)).all() or (np.ptp(values) == 0 and 0 <= mean <= 1):
        centre = mean + _Z**2 / (2 * count)
        half = _Z * math.sqrt(mean * (1 - mean) / count + _Z**2 / (4 * count**2))
        low, high = (min(1.0, max(0.0, end / (1 + _Z**2 / count))) for end in (centre - half, centre + half))
    elif count >= _MANY_ROWS:
        half = _Z * float(values.std(ddof=1)) / math.sqrt(count)
        low, high = mean - half, mean + half
    else:
        means = np.random.default_rng(0).choice(values, (_RESAMPLES, count)).mean(1)
        low, high = np.quantile(means, (LEVEL / 2, 1 - LEVEL / 2)).tolist()
    return {"value": mean, "low": min(low, mean), "high": max(high, mean), "rows": count}


def compare(scores: list[float | None], others: list[float | None]) -> dict[str, float | bool] | None:
    """A paired, two-sided test: McNemar's exact one where all differences are of one size, else one of signs."""
    differences = np.array([a - b for a, b in zip(scores, others, strict=True) if a is not None and b is not None])
    if not len(differences):
        return None
    changed = differences[differences != 0]
    count, wins = len(changed), int((changed > 0).sum())
    if count >= _MANY_ROWS:
        p = math.erfc(abs(changed.sum()) / math.sqrt(2 * np.square(changed).sum()))
    elif len(set(np.abs(changed))) <= 1:
        p = min(1.0, 2 * sum(math.comb(count, k) for k in range(min(wins, count - wins) + 1)) / 2**count)
    else:
        sums = np.random.default_rng(0).choice((-1.0, 1.0), (_RESAMPLES, count)) @ changed
        p = (1 + int((np.abs(sums) >= abs(changed.sum()) - 1e-12).sum())) / (1 + _RESAMPLES)
    difference = float(differences.mean())
    return {"difference": difference, "better": wins, "worse": count - wins, "p": p, "distinct": p < LEVEL}
