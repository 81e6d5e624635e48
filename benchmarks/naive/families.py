"""The constrained covariance families, by a general optimiser over their own parameters."""

import numpy as np
import scipy.linalg
import scipy.optimize


def m_step_loss(covariances: np.ndarray, mass: np.ndarray, scatters: np.ndarray) -> float:
    """What an M-step minimises: twice the rows' mean negative log density, less a constant."""
    traces = np.trace(np.linalg.solve(covariances, scatters), axis1=1, axis2=2)
    return mass @ (np.linalg.slogdet(covariances)[1] + traces)


def _compose(letters: str, k: int, d: int, parameters: np.ndarray) -> np.ndarray:
    """Each component has parameters of its own, of which "E" reads the first's and "I" none."""
    blocks = np.split(parameters.reshape(k, -1), [1, 1 + d], axis=1)
    volumes, shapes, turns = (
        {"V": block, "E": block[[0] * k], "I": 0 * block}[letter]
        for block, letter in zip(blocks, letters, strict=True)
    )
    variances = np.exp(volumes + shapes - shapes.mean(axis=1, keepdims=True))
    turns = turns.reshape(k, d, d)
    axes = scipy.linalg.expm(turns - turns.swapaxes(1, 2))
    return axes * variances[:, None] @ axes.swapaxes(1, 2)


def least_loss(
    letters: str, mass: np.ndarray, scatters: np.ndarray, limits: np.ndarray | None = None
) -> float:
    """The least `m_step_loss` in the family. No variance may lie below its column's limit."""
    k, d, _ = scatters.shape

    def margins(parameters: np.ndarray) -> np.ndarray:
        variances = np.diagonal(_compose(letters, k, d, parameters), axis1=1, axis2=2)
        return np.log(variances / limits).ravel()

    return scipy.optimize.minimize(
        lambda parameters: m_step_loss(_compose(letters, k, d, parameters), mass, scatters),
        np.zeros(k * (1 + d + d * d)),
        method="SLSQP",
        constraints=[] if limits is None else [{"type": "ineq", "fun": margins}],
        options={"ftol": 1e-12, "maxiter": 500},
    ).fun
