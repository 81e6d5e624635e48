"""One EM iteration from a given start, and the matrix-product peak that bounds it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from benchmarks import data, vectorised
from benchmarks.checks import assert_close
from benchmarks.libraries import estimators
from benchmarks.naive import gaussian as naive
from benchmarks.table import (
    FASTEST_PEER,
    SKLEARN,
    Case,
    Contender,
    Rule,
    Run,
    Target,
    Task,
    float32_only,
    small_only,
)

REG_COVAR = 1e-6
PEAK_SHARE = 0.85  # the aim where matrix products dominate


def floors(sklearn: float | tuple[float, float], fastest: float | None) -> tuple[Target, ...]:
    return Target(SKLEARN, sklearn), Target(FASTEST_PEER, fastest)


LARGE = [
    Case(500_000, 2, 4, "full", targets=floors(100, 20)),
    Case(200_000, 16, 16, "full", targets=floors(25, 16)),
    Case(50_000, 64, 16, "full", targets=floors(12, 8)),
    Case(10_000, 256, 8, "full", targets=floors(5, 4)),
    Case(200_000, 39, 64, "diag", targets=floors((14, 25), 12)),
    Case(200_000, 39, 64, "spherical", targets=floors((14, 25), 12)),
    Case(200_000, 39, 64, "tied", targets=floors((14, 25), 12)),
]
SMALL = Case(500, 2, 4, "full", targets=floors(35, 1))


class Fit(NamedTuple):
    weights: Any
    means: Any
    covariances: Any
    n_iter: int


def plain_settings(case: Case) -> dict[str, Any]:
    """Exactly `case.n_iter` plain iterations, with nothing left to fastmix's "auto"."""
    return {
        "n_components": case.k,
        "covariance_type": case.kind,
        "tol": 0,
        "reg_covar": REG_COVAR,
        "max_iter": case.n_iter,
        "init_params": "kmeans",  # unused, since a whole start is given
    }


def configured(estimator: type, case: Case, **options: Any) -> Any:
    """A GaussianMixture that runs from the common start."""
    weights, means, unit = data.mixture_start(case)
    start = {"weights_init": weights, "means_init": means, "precisions_init": unit}
    return estimator(**plain_settings(case), **start, **options)


def fitting(model: Any, X: np.ndarray) -> Run:
    return lambda: Fit(model.fit(X).weights_, model.means_, model.covariances_, model.n_iter_)


def fit_estimator(estimator: type, case: Case) -> Run:
    return fitting(configured(estimator, case), data.blobs(case))


def fit_naive(case: Case) -> Run:
    arguments = data.blobs(case), *data.mixture_start(case), case.kind, case.n_iter, REG_COVAR
    return lambda: Fit(*naive.fit_mixture(*arguments), case.n_iter)


def fit_pomegranate(case: Case) -> Run:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    X, start = torch.from_numpy(data.blobs(case)), data.mixture_start(case)
    torch.set_default_dtype(X.dtype)

    def run() -> Fit:
        weights, means, covariances = map(torch.tensor, start)
        parts = [
            Normal(mean, covariance, case.kind, check_data=False)
            for mean, covariance in zip(means, covariances, strict=True)
        ]
        # Its tolerance is signed, so zero would stop it at the first rounding error.
        model = GeneralMixtureModel(
            parts, weights, max_iter=case.n_iter, tol=-math.inf, check_data=False
        ).fit(X)
        means, covariances = [p.means for p in parts], [p.covs for p in parts]
        return Fit(model.priors, torch.stack(means), torch.stack(covariances), case.n_iter)

    return run


def fit_torchgmm(case: Case) -> Run:
    # Its estimator takes no starting covariances and spends two passes on each iteration over a
    # single batch. Its training module, run directly, has the common start and needs one pass.
    import torch
    from pytorch_lightning import Trainer
    from torchgmm.base.data import DataLoader, collate_tensor, dataset_from_tensors
    from torchgmm.bayes.gmm.lightning_module import GaussianMixtureLightningModule
    from torchgmm.bayes.gmm.model import GaussianMixtureModel, GaussianMixtureModelConfig

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    X, start = torch.from_numpy(data.blobs(case)), data.mixture_start(case)
    torch.set_default_dtype(X.dtype)
    loader = DataLoader(dataset_from_tensors(X), batch_size=case.n, collate_fn=collate_tensor)

    def run() -> Fit:
        model = GaussianMixtureModel(GaussianMixtureModelConfig(case.k, case.d, case.kind))
        model.component_probs, model.means, model.precisions_cholesky = map(torch.tensor, start)
        trainer = Trainer(
            accelerator="cpu", max_epochs=case.n_iter, precision=8 * X.itemsize, barebones=True
        )
        trainer.fit(GaussianMixtureLightningModule(model, 0, REG_COVAR), loader)
        return Fit(model.component_probs, model.means, model.covariances, trainer.current_epoch)

    return run


def narrow_matrices_only(case: Case) -> str | None:
    is_wide = case.kind == "full" and case.d >= 64
    return "hung on two cores at 64 features, and is not tried on more" if is_wide else None


def fit_gmmx(case: Case) -> Run:
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    X, (weights, means, unit) = jax.device_put(data.blobs(case)), data.mixture_start(case)
    start = GaussianMixtureModelJax.from_squeezed(means, unit, weights, case.kind)
    fitter = EMFitter(max_iter=case.n_iter, tol=0, reg_covar=REG_COVAR)
    fit = EMFitter.fit.lower(fitter, X, start).compile()  # it compiles anew for each max_iter

    def run() -> Fit:
        result = fit(fitter, X, start)
        model, n_iter = result.gmm, int(result.n_iter)
        return Fit(model.weights_numpy, model.means_numpy, model.covariances.values_numpy, n_iter)

    return run


def supports(*kinds: str) -> Rule:
    reason = f"fits {' and '.join(kinds)} covariances only"
    return lambda case: None if case.kind in kinds else reason


def no_large_diag(case: Case) -> str | None:
    hopeless = case.kind == "diag" and case.n > 20_000
    return "several times slower than scikit-learn on diag at 20,000 rows" if hopeless else None


@cache
def after_one_step(case: Case) -> naive.Mixture:
    """The reference: one EM iteration from the common start, by NumPy in float64."""
    if case.dtype != "float64":
        return after_one_step(replace(case, dtype="float64"))
    X, start = data.blobs(case), data.mixture_start(case)
    # Unit covariances are the same in every type, and the diagonal form is cheap.
    resp, _ = vectorised.responsibilities(X, *start[:2], np.ones_like(start.means), "diag")
    mass, means, covariances = vectorised.weighted_moments(X, resp, case.kind)
    return naive.Mixture(mass / case.n, means, covariances + REG_COVAR * start.covariances)


def assert_same_mixture(case: Case, found: Sequence[Any], reference: Sequence[Any]) -> None:
    for actual, expected in zip(found[:3], reference[:3], strict=True):
        assert_close(case, np.asarray(actual), expected, sums=True)


def iteration_flops(case: Case) -> float | None:
    bound_by_products = case.kind == "full" and case.d >= 32
    return 2 * case.n * case.k * case.d * (case.d + 1) if bound_by_products else None


def multiply(case: Case) -> Run:
    A, B, out = np.ones((3, case.n, case.n), case.dtype)
    return lambda: np.matmul(A, B, out=out)


PEAK = Task(
    "peak",
    "Matrix-product peak",
    [Case(2_048, 2_048)],
    [Contender("numpy", multiply, role="baseline")],
    lambda case, product: assert_close(case, product[-1], np.full(case.n, case.n)),
    flops=lambda case: 2 * case.n**3,
)
TASKS = [
    Task(
        "em",
        "One EM iteration",
        [*LARGE, SMALL],
        [
            *estimators("mixture.GaussianMixture", fit_estimator),
            Contender(
                "pomegranate",
                fit_pomegranate,
                [supports("full", "diag"), no_large_diag],
                optional="pomegranate",
            ),
            Contender("torchgmm", fit_torchgmm, optional="torchgmm"),
            Contender(
                "gmmx",
                fit_gmmx,
                [float32_only, supports("full", "diag"), narrow_matrices_only],
                optional="gmmx",
            ),
            Contender("naive", fit_naive, [small_only], "baseline"),
        ],
        lambda case, fit: assert_same_mixture(case, fit, after_one_step(case)),
        per_iteration=True,
        flops=iteration_flops,
        charted=True,
    ),
    PEAK,
]
