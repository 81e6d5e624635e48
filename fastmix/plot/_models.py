"""Reading fitted estimators, whether fastmix's or scikit-learn's."""

from typing import Any


def fitted(model: Any, attribute: str, expected: str) -> Any:
    if not hasattr(model, attribute):
        raise ValueError(
            f"Expected a fitted {expected}, but this {type(model).__name__} has no {attribute}."
        )
    return model


def fitted_mixture(model: Any, attribute: str) -> Any:
    """A search stands for its best mixture."""
    return fitted(getattr(model, "best_estimator_", model), attribute, "Gaussian mixture")
