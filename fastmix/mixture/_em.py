"""EM on one table: the problem, and the two drivers of its compiled stages.

Small tables in memory are stepped by compiled code. For all others, Python takes each E-step over
the source's blocks, under the fastest accurate plan, and calls the same M-step and `advance`.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT64
from fastmix._data.dense import ArraySource
from fastmix._data.progress import Advance, silent
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType, check_factorised
from fastmix._gaussian.estimation import (
    Labeller,
    Summariser,
    estimate,
    expected,
    from_array,
    labelled,
)
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.packing import bind_e_step, room_for
from fastmix._gaussian.parameters import Box, Gaussians, log_of
from fastmix._gaussian.plan import (
    Plan,
    careful_plan,
    choose_plan,
    cycles_per_row,
    fastest_plan,
    gappy_plan,
    is_small_fit,
)
from fastmix._gaussian.sparse import BLOCK_COST
from fastmix._kernels.gaussian import iterate, state
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.m_step import m_step
from fastmix._kernels.gaussian.shrinkage import is_thin, shrink
from fastmix._kernels.gaussian.state import MOST_BOUNDS, Pass, Prior, Rule, State
from fastmix._kernels.gaussian.volumes import EXACT, ROUGH
from fastmix.mixture._floors import Floor
from fastmix.mixture._skipping import Skipping
from fastmix.mixture._steps import Steps

# A step's gain per row at which "auto" stops: 100 more would add 1e-5, if gains grew tenfold as
# they can near a saddle point. Being per row, it does not depend on the scale of the weights.
AUTOMATIC_TOLERANCE = 1e-5 / (100 * 10)
_LEAST_PLATEAU_SHARE = 1e-3  # keeps the tolerance above float32's rounding noise
_CELLS_TOGETHER = 5  # that a row must have to inform a matrix, as far as real tables show
_PREVIEW_ROWS = 1024
_STARVED = 1e-10  # with less of a row than this, a component has lost all its rows

Blend = Callable[[Moments], Moments]  # from the moments of the rows to those of the M-step


class Mixture:
    """A state, with its arrays in scikit-learn's shapes."""

    def __init__(self, kind: CovarianceType, values: State, box: Box | None = None) -> None:
        self.kind, self.state, self.box = kind, values, box

    @classmethod
    def given(
        cls, weights: Array, gaussians: Gaussians, log_weights: Array | None = None
    ) -> "Mixture":
        """A start with exactly these parameters. Any noise has what the weights leave."""
        kind, means, covariances, factors, box = gaussians
        values, n_features = State(gaussians.sizes()), means.shape[1]
        _set_moments(values, kind, Moments(weights, means, covariances))
        values.weights[:] = weights
        values.means[:] = means
        values.covariances[:] = values.row_covariances
        weights = np.append(weights, max(1 - weights.sum(), 0)) if box else weights
        values.log_weights[:] = log_of(weights) if log_weights is None else log_weights
        values.factors[:] = kind.stored(factors, n_features)
        values.precision_diagonals[:] = kind.precision_diagonals(factors)
        return cls(kind, values, box)

    @property
    def weights(self) -> Array:
        return self.state.weights

    @property
    def log_weights(self) -> Array:
        return self.state.log_weights

    @property
    def gaussians(self) -> Gaussians:
        kind, values = self.kind, self.state
        return Gaussians(
            kind,
            values.means,
            kind.from_stored(values.covariances),
            kind.from_stored(values.factors),
            self.box,
        )

    @property
    def moments(self) -> Moments:
        """Those that it was made from, with each mass as a share of the total."""
        values = self.state
        return Moments(values.mass, values.row_means, self.kind.from_stored(values.row_covariances))

    def copy(self) -> "Mixture":
        return Mixture(self.kind, self.state.copy(), self.box)

    def evaluated(self, block: RowBlock, n_jobs: int | None, **wanted: bool) -> Any:
        """The wanted results for each of the block's rows: see `evaluate`."""
        settings = {"row_numbers": block.row_numbers, "allows_nan": block.allows_nan}
        return evaluate(block.X, self.gaussians, self.log_weights, n_jobs, **wanted, **settings)

    def labels(self, block: RowBlock, n_jobs: int | None) -> Array:
        """The most probable component of each of the block's rows. Any noise is the last."""
        return self.evaluated(block, n_jobs, labels=True).labels


def _set_moments(values: State, kind: CovarianceType, moments: Moments) -> None:
    values.mass[:], values.row_means[:] = moments.mass, moments.means
    values.row_covariances[:] = kind.stored(moments.covariances, moments.means.shape[1])


class Given(NamedTuple):
    """Parameters that the caller gives, as a start or to be held fixed."""

    weights: Array | None = None
    means: Array | None = None
    spread: Gaussians | None = None  # its means are not used


NOTHING = Given()


class Shrinkage(NamedTuple):
    before: Mixture
    bound: float  # after it


class Run(NamedTuple):
    mixture: Mixture
    bounds: list[float]  # one for each pass over the rows
    converged: bool
    # Compiled code may already have ruled out collapses and thin covariances, and starved
    # components and outliers.
    may_have_collapsed: bool = True
    may_have_findings: bool = True
    shrinkage: Shrinkage | None = None  # if the mixture was shrunk after the last pass

    @property
    def unshrunk(self) -> Mixture:
        return self.shrinkage.before if self.shrinkage else self.mixture

    @property
    def bound(self) -> float:
        if self.shrinkage:
            return self.shrinkage.bound
        return self.bounds[-1] if self.bounds else -math.inf


@dataclass
class Problem:
    """The rows, and the rule by which a mixture follows from their moments. For one thread."""

    source: RowSource
    kind: CovarianceType
    n_components: int
    floor: Floor
    is_small: bool  # so only the careful plan is used. Samples keep this: one plan compiles
    columns: Columns | None = None
    fixed: Given = NOTHING
    prior: Prior | None = None
    box: Box | None = None  # of a noise component
    tolerance: float = AUTOMATIC_TOLERANCE  # that `tol="auto"` stands for

    def __post_init__(self) -> None:
        self._rule: Rule | None = None
        self._bound_pass: tuple[Pass, Any] | None = None

    def replace(self, **changes: Any) -> "Problem":
        twin = object.__new__(Problem)
        twin.__dict__ = vars(self) | changes
        twin._rule = None
        if changes.keys() & {"source", "kind", "box"}:
            twin._bound_pass = None
        return twin

    def summed_over(self, rows: RowSource) -> "Problem":
        """For passes only: the same rule, on other rows that have the same sums."""
        twin = self.replace(source=rows)
        twin._rule = self.rule
        return twin

    @property
    def profile(self) -> Columns:
        assert self.columns, "only automatic settings and searches need the columns' profile"
        return self.columns

    @property
    def n_effective(self) -> float:
        """The complete rows that would say as much about a covariance as the rows do."""
        source = self.source
        if not source.has_gaps:
            return source.n_observations
        known = _known_shares(source)
        together = min(source.n_features, _CELLS_TOGETHER) if self.kind.has_matrices else 1
        return source.n_observations * np.mean(known**together)

    @property
    def bound_unit(self) -> float:
        """What users see of the bound, over its value per row."""
        return self.source.total_weight if self.prior else 1.0

    @property
    def rule(self) -> Rule:
        if self._rule is None:
            self._rule = Rule(
                self.kind.sizes(
                    self.n_components, self.source.n_features, has_noise=self.box is not None
                )
            )
            self.write_rule(self._rule)
        return self._rule

    def write_rule(self, rule: Rule) -> None:
        """Fill a rule. It may be a used one, if that fixed no parameter."""
        source, prior = self.source, self.prior
        write_plain_rule(rule, self.kind, source)
        self.floor.write_into(rule.floor)
        if prior:
            # A component without rows returns to the prior, which is how spare ones vanish.
            rule.is_variational = True
            rule.starved_mass = 0.0
            rule.total_weight = source.total_weight
            rule.prior.assign(prior)
        if self.fixed is not NOTHING:
            _fix(rule, self.fixed)

    def mixture_of(self, values: State) -> Mixture:
        return Mixture(self.kind, values, self.box)

    def rows_behind(self, mixture: Mixture) -> Array:
        """For each component, the rows that its covariance rests on."""
        rows = mixture.state.mass * self.source.n_observations
        return np.full(len(rows), rows.sum() - len(rows) + 1) if self.kind.is_shared else rows

    def shrunk(self, run: Run) -> Run:
        """The run with its thin covariances shrunk, unless it is only a start."""
        source, values = self.source, run.mixture.state
        if not run.bounds or not run.may_have_collapsed or run.shrinkage:
            return run
        if source.has_gaps:
            self.rule.n_complete = source.n_observations * np.mean(_known_shares(source) == 1)
        counts = values.mass * (n_effective := self.n_effective)
        if source.has_weights and is_thin(self.rule, values, counts):
            # A light row is still a whole observation.
            summarise = functools.partial(_unweighted_counts, run.mixture, source.n_jobs)
            cost = cycles_per_row(self.kind, careful_plan(source.n_features), len(counts))
            whole = source.reduce(summarise, operator.add, cost)
            counts = np.maximum(
                counts, whole * (n_effective / max(source.n_observations, source.n_rows))
            )
        if not is_thin(self.rule, values, counts):
            return run
        mixture = self.mixture_of(State(self.rule.sizes))
        with serial_blas(values.sizes.height**3):
            if not shrink(self.rule, values, counts, mixture.state):
                return run
        shrinkage = Shrinkage(run.mixture.copy(), self.run(mixture, 0, 1).bound)
        return run._replace(mixture=mixture, shrinkage=shrinkage)

    def _m_step(self, values: State, previous: State) -> None:
        with serial_blas(values.sizes.height**3):
            check_factorised(m_step(self.rule, values, previous), self.source.n_features)

    def build(self, moments: Moments, previous: Mixture | None = None) -> Mixture:
        """The M-step on these moments. A component without rows stays as in `previous`."""
        values = State(self.rule.sizes)
        _set_moments(values, self.kind, moments)
        self._m_step(values, previous.state if previous else values)
        return self.mixture_of(values)

    def _in_memory(self) -> Pass | None:
        """The rows as the compiled driver takes them, if the table suits it."""
        if self._bound_pass is None and self._suits_compiled_driver():
            source: Any = self.source
            sizes = self.rule.sizes._replace(has_gaps=source.has_gaps, span=room_for(source.n_rows))
            rows = Pass(sizes)
            rows.n_rows = source.n_rows
            self._bound_pass = (
                rows,
                bind_e_step(rows, source.X, source.weights, self.box, by_column=False),
            )
        return self._bound_pass[0] if self._bound_pass else None

    def _suits_compiled_driver(self) -> bool:
        source, kind = self.source, self.kind
        has_fast_plans = not source.has_gaps and (kind.can_expand or source.dtype != FLOAT64)
        return (
            isinstance(source, ArraySource)
            and (self.is_small or not has_fast_plans)
            and is_small_fit(
                source.n_rows, kind, (self.n_components, source.n_features), source.has_gaps
            )
        )

    def plan_for(self, gaussians: Gaussians) -> Plan:
        if self.source.has_gaps:
            return gappy_plan(self.source.n_features)
        if self.is_small:
            return careful_plan(self.source.n_features)
        return choose_plan(gaussians, self.source.dtype)

    def _step_by_blocks(
        self,
        summariser: Summariser,
        plan: Plan,
        start: Array,
        previous: State,
        end: State,
        blend: Blend | None = None,
        cost: float | None = None,
    ) -> tuple[float, Plan]:
        """The mean score and the next plan, after a step into `end` about the means `start`."""

        def fit(moments: Moments, noise_mass: float) -> Gaussians:
            moments = Moments(moments.mass / sum(moments.mass.tolist(), noise_mass), *moments[1:])
            _set_moments(end, self.kind, blend(moments) if blend else moments)
            self._m_step(end, previous)
            return self.mixture_of(end).gaussians

        found = estimate(
            self.source,
            self.kind,
            summariser,
            plan,
            start,
            fit,
            plans_ahead=not self.is_small,
            cost=cost,
        )
        return found.score / self.source.n_rows, found.plan

    def step_from(
        self,
        start: State,
        plan: Plan | None,
        end: State,
        blend: Blend | None = None,
        skipping: Skipping | None = None,
    ) -> tuple[float, Plan]:
        old = self.mixture_of(start).gaussians
        plan, cost = plan or self.plan_for(old), None
        if skipping and (summariser := skipping.summariser(old, start.log_weights, plan)):
            plan, cost = plan._replace(is_expanded=False), BLOCK_COST
        else:
            summariser = expected(old, start.log_weights, self.source.n_jobs)
        score, plan = self._step_by_blocks(summariser, plan, old.means, start, end, blend, cost)
        with serial_blas(start.sizes.height**3):
            return iterate.bound_of(self.rule, start, score, end), plan

    def step(self, mixture: Mixture, blend: Blend | None = None) -> tuple[float, Mixture]:
        """The bound, and the mixture after one step."""
        end = State(self.rule.sizes)
        return self.step_from(mixture.state, None, end, blend)[0], self.mixture_of(end)

    def from_labels(self, labels: Labeller | Array, references: Array) -> Mixture:
        """The mixture of a partition of the rows. Each reference lies in or near its cell."""
        end = State(self.rule.sizes)
        if not callable(labels) and (rows := self._in_memory()):
            rows.partition[: len(labels)] = labels
            if iterate.fit_partition(self.rule, rows, references, end):
                return self.mixture_of(end)
        plan = careful_plan(self.source.n_features)
        if not self.is_small:
            plan = fastest_plan(self.kind, references, self.source.dtype)
        labels_of = labels if callable(labels) else from_array(labels)
        summariser = labelled(self.kind, labels_of, references, self.source.n_jobs)
        self._step_by_blocks(summariser, plan, references, end, end)
        return self.mixture_of(end)

    def run(
        self,
        start: Mixture,
        tol: float | str,
        max_iter: int,
        advance: Advance = silent,
        previous_bound: float = -math.inf,
    ) -> Run:
        """EM with the meaning that the estimators give to `tol`."""
        if isinstance(tol, str):
            share = plateau_share(self.source, self.kind, self.n_components)
            return self.run_accelerated(start, self.tolerance, max_iter, advance, share)
        run = state.Run(self.rule.sizes)
        run.tolerance, run.last_bound = tol / self.bound_unit, previous_bound
        return self._drive(run, start, max_iter, advance)

    def run_accelerated(
        self,
        start: Mixture,
        tolerance: float,
        max_iter: int,
        advance: Advance = silent,
        plateau_share: float = 1.0,
    ) -> Run:
        """EM with momentum, until a step gains less than `tolerance` per row."""
        run = state.Run(self.rule.sizes)
        run.is_accelerated, run.tolerance, run.plateau_share = True, tolerance, plateau_share
        return self._drive(run, start, max_iter, advance)

    def _drive(self, run: state.Run, start: Mixture, max_iter: int, advance: Advance) -> Run:
        run.current.assign(start.state)
        rule, rows, steps = self.rule, self._in_memory(), Steps(self, run)
        rule.constraint.tolerance = ROUGH if run.is_accelerated else EXACT
        bounds: list[float] = []
        while len(bounds) < max_iter and not run.is_converged:
            run.most_bounds = min(MOST_BOUNDS, max_iter - len(bounds))
            with serial_blas(rule.sizes.height**3 if rows else 0):
                is_done = rows and iterate.iterate(rule, rows, run)
            if not is_done:
                steps.advance(is_last=len(bounds) + run.n_bounds + 1 == max_iter)
            new, run.n_bounds = run.bounds[: run.n_bounds].tolist(), 0
            bounds += new
            report(new, advance)
        return Run(self.mixture_of(run.current.copy()), bounds, bool(run.is_converged))


def _known_shares(source: RowSource) -> Array:
    """The share of the cells that are known, in each row of a preview."""
    rows = source.preview(_PREVIEW_ROWS)
    return (rows.X == rows.X).mean(axis=1)


def _unweighted_counts(mixture: Mixture, n_jobs: int | None, block: RowBlock) -> Array:
    resp = mixture.evaluated(block, n_jobs, by_component=True, scores=True).by_component
    return resp.sum(axis=0, dtype=np.float64)[: len(mixture.weights)]


def plateau_share(source: RowSource, kind: CovarianceType, n_components: int) -> float:
    """How much lower a plateau can lie where there are more parameters than rows.

    A component then bends towards a row of which it has a tiny share, and so gains more of it. The
    share that sets this off falls with the rows per parameter, and a gain goes as its square.
    """
    n_parameters = (
        kind.n_parameters(n_components, source.n_features) + n_components * source.n_features
    )
    return min(max((source.n_rows / n_parameters) ** 2, _LEAST_PLATEAU_SHARE), 1)


def write_plain_rule(rule: Rule, kind: CovarianceType, source: RowSource) -> None:
    """Fill a rule for maximum likelihood, but for its floor."""
    rule.n_rows, rule.n_jobs, rule.is_variational = source.n_rows, source.n_jobs or 0, False
    _, letters, rule.has_matrices, rule.is_shared, rule.is_isotropic = kind
    rule.own_rank = kind.own_rank(source.n_features)
    if kind.is_constrained:
        constraint = rule.constraint
        constraint.shares_volume, constraint.shares_shape = letters[0] == "E", letters[1] != "V"
        constraint.tolerance = ROUGH
    rule.starved_mass, rule.n_complete = _STARVED / source.n_rows, math.inf


def _fix(rule: Rule, given: Given) -> None:
    (weights, means, spread), fixed = given, rule.fixed
    if spread is not None:
        rule.fixes_covariances = True
        fixed.assign(Mixture.given(np.ones(len(spread.means)), spread).state)
    if weights is not None:
        rule.fixes_weights, fixed.weights[:] = True, weights
    if means is not None:
        rule.fixes_means, fixed.means[:] = True, means


def report(bounds: list[float], advance: Advance) -> None:
    """Show some steps on the progress bar."""
    for bound in bounds if advance is not silent else ():
        advance(log_likelihood=bound)
