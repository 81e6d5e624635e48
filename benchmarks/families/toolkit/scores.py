"""Scoring a fitted mixture for a check, without the library that fitted it."""

from typing import Any

import numpy as np

from benchmarks import vectorised


def mean_log_likelihood(model: Any, X: np.ndarray) -> float:
    mixture = model.weights_, model.means_, model.covariances_, model.covariance_type
    return float(vectorised.responsibilities(X.astype(float), *mixture)[1].mean())
