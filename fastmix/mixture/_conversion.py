"""Copying a fitted mixture from and to scikit-learn's class."""

import copy
from typing import Any

from sklearn.utils.validation import check_is_fitted

from fastmix._data.checks import is_auto

_THEIR_DEFAULTS = {"tol": 1e-3, "reg_covar": 1e-6, "init_params": "kmeans"}


def convert(model: Any, target_class: type) -> Any:
    """A `target_class` with the parameters that it knows, and all the fitted attributes."""
    check_is_fitted(model, "means_")
    target, settings = target_class(), model.get_params()
    shared = {name: settings[name] for name in target.get_params() if name in settings}
    automatic = {name: value for name, value in _THEIR_DEFAULTS.items() if is_auto(shared[name])}
    target.set_params(**copy.deepcopy(shared | automatic))
    for name, value in vars(model).items():
        if name.endswith("_") and not name.startswith("_"):
            setattr(target, name, copy.deepcopy(value))
    return target
