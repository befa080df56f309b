"""The interquartile mean of a few seeds' scores, and its confidence interval."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

_RESAMPLES = 2_000
_NORMAL_SAMPLES = 40_000
_SMOOTHING = 0.75


def iqm(values: Any) -> Numbers:
    """Returns the mean along the last axis, without its lowest and highest quarter."""
    ordered = np.sort(np.asarray(values, np.float64), axis=-1)
    count = ordered.shape[-1]
    return np.asarray(ordered[..., count // 4 : count - count // 4].mean(axis=-1))


def bootstrap_interval(values: Any) -> Numbers:
    """Returns both ends of the 95% interval of `iqm`, by a smoothed, studentised bootstrap.

    Percentiles of the resampled estimates never leave the values' own range, which for three
    values holds the truth 75% of the time. So this resamples the estimate's error in units of the
    standard deviation. Noise keeps a resample of one repeated value from having none, and neither
    end is nearer than it would be for normal values.

    Args:
        values: Two or more along the last axis.
    """
    values = np.sort(np.asarray(values, np.float64), axis=-1)
    count = values.shape[-1]
    estimate = iqm(values)
    spread = values.std(axis=-1, ddof=1)
    standardised = (values - estimate[..., None]) / np.where(spread, spread, 1)[..., None]
    random = np.random.default_rng(0)
    resampled = standardised[..., random.integers(count, size=(_RESAMPLES, count))]
    resampled += random.normal(0, np.sqrt(_SMOOTHING / count), (_RESAMPLES, count))
    truth = iqm(resampled.reshape(*values.shape[:-1], -1))
    errors = (iqm(resampled) - truth[..., None]) / resampled.std(axis=-1, ddof=1)
    low, high = np.percentile(errors, [2.5, 97.5], axis=-1)
    least = _normal_error(count)
    return np.stack(
        [estimate - np.maximum(high, least) * spread, estimate + np.maximum(-low, least) * spread]
    )


@functools.cache
def _normal_error(count: int) -> float:
    """Returns the error in standard deviations that 95% of normal samples stay within."""
    samples = np.random.default_rng(0).normal(size=(_NORMAL_SAMPLES, count))
    return float(np.percentile(np.abs(iqm(samples)) / samples.std(axis=-1, ddof=1), 95))
