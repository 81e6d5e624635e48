"""One EM step."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastmix._data.reductions import any_of
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.estimation import estimate
from fastmix._gaussian.evaluation import evaluate, log_of
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan, careful_plan, choose_plan, fastest_plan, gappy_plan
from fastmix._gaussian.summary import Labeller, Summariser, expected, labelled
from fastmix.mixture._columns import Columns
from fastmix.mixture._floors import Floor
from fastmix.mixture._given import Given

# Keeps a starved component's weight positive, as in scikit-learn.
_LEAST_MASS = 10 * np.finfo(np.float64).eps
# With less of a row than this, a component has lost all its rows.
_STARVED = 1e-10
_NOTHING = Given()


class Mixture(NamedTuple):
    weights: Array
    log_weights: Array  # what a pass adds to each component's log density
    gaussians: Gaussians
    plan: Plan
    moments: Moments  # that it was made from, with each mass as a share of the total

    def labels(self, block: RowBlock, n_jobs: int | None) -> Array:
        """The most probable component of each of the block's rows."""
        settings = {"row_numbers": block.row_numbers, "allows_nan": block.allows_nan}
        found = evaluate(block.X, self.gaussians, self.log_weights, n_jobs, labels=True, **settings)
        return found.labels


@dataclass(frozen=True)
class Problem:
    """The data, and how a maximum-likelihood mixture follows from its moments."""

    source: RowSource
    kind: CovarianceType
    floor: Floor
    columns: Columns | None = None
    held: Given = _NOTHING  # parameters that are not fitted
    is_small: bool = False  # so only the careful plan is used. Samples keep this: one plan compiles
    is_regularised: ClassVar[bool] = False  # by a prior, so few rows cannot flatter a component

    @property
    def bound_unit(self) -> float:
        """What users see of the bound, over its value per row."""
        return 1.0

    def absorb(self, moments: Moments) -> Moments:
        """From the moments of a pass to those that the next mixture is made from."""
        return Moments(moments.mass / sum(moments.mass.tolist()), *moments[1:])

    def rows_behind(self, moments: Moments) -> Array:
        """For each component, the rows that its covariance rests on."""
        rows = moments.mass * self.source.n_observations
        return np.full(len(rows), rows.sum() - len(rows) + 1) if self.kind.is_shared else rows

    def is_starved(self, moments: Moments) -> Array:
        return moments.mass < _STARVED / self.source.n_rows

    def gaussians_for(self, moments: Moments, previous: Gaussians | None) -> Gaussians:
        """A component that has lost its rows stays as it was."""
        kind, (mass, means, raw), held = self.kind, moments, self.held
        if held.means is not None:
            raw, means = raw + kind.outer(means - held.means, mass, mass), held.means
        if held.spread:
            covariances, factors = held.spread.covariances, held.spread.factors
        else:
            covariances, factors = self.floor.limit(
                kind, self.floor.add(kind, raw), self.source.n_jobs
            )
        if previous is not None and any_of(starved := self.is_starved(moments)):
            means = np.where(starved[:, None], previous.means, means)
            if not (kind.is_shared or held.spread):
                covariances[starved] = previous.covariances[starved]
                factors[starved] = previous.factors[starved]
        return Gaussians(kind, means, covariances, factors)

    def weights_for(self, moments: Moments) -> tuple[Array, Array]:
        """The mixing weights, and `Mixture.log_weights`."""
        masses = moments.mass + _LEAST_MASS / self.source.n_rows
        weights = self.held.weights_or(masses / sum(masses.tolist()))
        return weights, log_of(weights)

    def bound(self, before: Mixture, mean_score: float, after: Mixture) -> float:
        """What a step from `before` to `after` reports, and EM raises: per row."""
        return mean_score

    def _plan_for(self, gaussians: Gaussians) -> Plan:
        if self.is_small:
            return careful_plan(self.source.n_features)
        return choose_plan(gaussians, self.source.dtype)

    def build(self, moments: Moments, previous: Gaussians | None = None) -> Mixture:
        gaussians = self.gaussians_for(moments, previous)
        return Mixture(*self.weights_for(moments), gaussians, self._plan_for(gaussians), moments)

    def given(self, weights: Array, gaussians: Gaussians) -> Mixture:
        """A start with exactly these parameters."""
        moments = Moments(weights, gaussians.means, gaussians.covariances)
        return Mixture(weights, log_of(weights), gaussians, self._plan_for(gaussians), moments)

    def _after_pass(
        self, summariser: Summariser, plan: Plan, references: Array, previous: Gaussians | None
    ) -> tuple[float, Mixture]:
        def fit(moments: Moments) -> tuple[Moments, Gaussians]:
            absorbed = self.absorb(moments)
            return absorbed, self.gaussians_for(absorbed, previous)

        found = estimate(
            self.source, self.kind, summariser, plan, references, fit, plans_ahead=not self.is_small
        )
        moments = found.moments
        after = Mixture(*self.weights_for(moments), found.gaussians, found.plan, moments)
        return found.score / self.source.n_rows, after

    def step(self, mixture: Mixture) -> tuple[float, Mixture]:
        """The bound, and the mixture after one step."""
        old = mixture.gaussians
        summariser = expected(old, mixture.log_weights, self.source.n_jobs)
        plan = gappy_plan(self.source.n_features) if self.source.has_gaps else mixture.plan
        mean_score, after = self._after_pass(summariser, plan, old.means, old)
        return self.bound(mixture, mean_score, after), after

    def from_labels(self, labels_of: Labeller, references: Array) -> Mixture:
        """The mixture of a partition of the rows. Each reference lies in or near its cell."""
        plan = careful_plan(self.source.n_features)
        if not self.is_small:
            plan = fastest_plan(self.kind, references, self.source.dtype)
        summariser = labelled(self.kind, labels_of, references, self.source.n_jobs)
        return self._after_pass(summariser, plan, references, None)[1]
