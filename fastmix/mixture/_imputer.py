"""The GaussianMixtureImputer transformer."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from fastmix._data.checks import check_integer, is_auto
from fastmix._data.estimator import Estimator, atomic, row_by_row
from fastmix._data.randomness import RandomNumbers, as_seed
from fastmix._engine.memory import Array
from fastmix.mixture._gaussian_mixture import GaussianMixture
from fastmix.mixture._growth import grow_mixture
from fastmix.mixture._input import source_to_fit


class GaussianMixtureImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Replace each NaN by its mean under a Gaussian mixture, given the row's other cells.

    The covariances are shrunk by as much as the rows need. The columns' units do not matter.

    Parameters
    ----------
    n_components : "auto" or int, default="auto"
        "auto" chooses among 1, 2, 4, 8 and 16, and adds one if there are outliers.
    random_state : int or RandomState, optional
        For the sample to which a large table's mixture is fitted.
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.

    Attributes
    ----------
    mixture_ : GaussianMixture
        Its `impute(X, return_std=True)` also says how uncertain each filled cell is.
    n_components_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,), if X had column names

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import GaussianMixtureImputer
    >>> x = np.linspace(0, 10, 200)
    >>> imputer = GaussianMixtureImputer().fit(np.column_stack([x, 2 * x]))
    >>> imputer.transform([[3, np.nan]]).round(1).tolist()
    [[3.0, 6.0]]
    """

    __module__ = "fastmix.mixture"

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture to X, of shape (n_samples, n_features). Weights count as rows."""
        count = (
            None
            if is_auto(self.n_components)
            else check_integer(self.n_components, 'n_components, unless "auto",', 1)
        )
        table = self._read_table(X, reset=True, lazy=True)
        source = source_to_fit(table, sample_weight, "marginalize", self.n_jobs)
        source.check_enough_rows(count or 1, "n_components")
        with RandomNumbers(as_seed(self.random_state)) as rng:
            parameters = grow_mixture(source, count, rng)
        self.mixture_ = GaussianMixture.from_parameters(
            *parameters, missing="marginalize", n_jobs=self.n_jobs
        )
        self._lend_columns(self.mixture_)
        self.n_components_ = len(parameters.weights)
        return self

    @row_by_row
    def transform(self, X: ArrayLike) -> Array:
        """X as a new array without NaN."""
        self._check_fitted("mixture_")
        table = self._read_table(X, reset=False)
        return self.mixture_._for_plain_rows(self.n_jobs).impute(table)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
