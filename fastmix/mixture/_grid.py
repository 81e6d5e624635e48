"""Fitting a search's grid of models, which share their work."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import check_integer, check_option, is_auto
from fastmix._data.progress import Advance, progress, silent
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._engine.tasks import map_on_threads
from fastmix._engine.threads import thread_count
from fastmix._gaussian.covariance import FAMILY_NAMES, CovarianceType
from fastmix._gaussian.moments import Moments
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.degeneracy import Collapses
from fastmix._kernels.gaussian.spikes import FEWEST_ROWS
from fastmix.mixture._diagnosis import PREVIEW_ROWS, collapses, has_collapsed
from fastmix.mixture._em import Mixture, Problem, Run
from fastmix.mixture._gaussian_mixture import GaussianMixture
from fastmix.mixture._scoring import rounding_penalty, weigh_evidence

_MOST_STRAY_SHARE = 0.05  # of the rows, in components that are too small for a width of their own
_SMALL_CELLS = 1 << 18
_CONTENDERS = 4
_ACCURACY = 1e-5  # per row, of a criterion: a model's own fit wins such a tie


class Cell(NamedTuple):
    n_components: int
    kind: CovarianceType

    def model_key(self, n_features: int) -> tuple[int, str]:
        """A key that cells share if they are the same model."""
        letters = self.kind.letters[: 1 if n_features == 1 else 3]
        return self.n_components, letters.replace("V", "E") if self.n_components == 1 else letters


class Entry(NamedTuple):
    model: GaussianMixture
    problem: Problem
    run: Run
    row: dict[str, Any]  # of `results_`
    spikes: Array  # for each column, whether a component sits on one value there


def _as_list(values: Any, name: str) -> list[Any]:
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not listed:
        raise ValueError(f"{name} must not be empty.")
    return listed


def grid_of(source: RowSource, sizes: Any, types: Any, name_of_types: str) -> list[Cell]:
    """The models to try, of these sizes and types. Either may be one value or several."""
    sizes, types = _as_list(sizes, "n_components"), _as_list(types, name_of_types)
    for size in sizes:
        check_integer(size, "n_components", 1)
    for name in types:
        check_option(name, name_of_types, FAMILY_NAMES)
    source.check_enough_rows(min(sizes), "n_components")
    kinds = [FAMILY_NAMES[name] for name in types]
    if source.n_observations <= source.n_features:  # these are slow, and could only collapse
        kinds = [kind for kind in kinds if not (kind.has_matrices and kind.is_constrained)] or kinds
    cells = (Cell(int(size), kind) for kind in kinds for size in sizes if size <= source.n_rows)
    return list(dict.fromkeys(cells))


def rank(result: dict[str, Any], criterion: str) -> tuple[bool, float]:
    """A key by which the best row of `results_` is least."""
    if result["collapsed"]:  # its criterion means nothing, so the simplest such fit is the best
        return True, result["n_parameters"]
    return False, result[criterion] + result["rounding_penalty"]


def _is_mended(problem: Problem, run: Run, collapsed: Collapses) -> bool:
    """Whether only a few stray rows had collapsed, to which shrinkage has given a width."""
    return bool(
        not problem.box  # noise is there for such rows
        and run.mixture.weights @ collapsed.on_few_rows <= _MOST_STRAY_SHARE
        and not collapsed.on_one_value.any()
        and not has_collapsed(problem, run)
    )


def _is_scattered(problem: Problem, mixture: Mixture) -> bool:
    """Whether many rows are alone or in pairs. They make even a shared covariance too narrow."""
    mass = mixture.state.mass
    return bool(
        len(mass) > 1
        and mass @ (mass * problem.source.n_observations < FEWEST_ROWS) > _MOST_STRAY_SHARE
    )


def _gain_from_constants(problem: Problem, mixture: Mixture) -> float:
    """What constant columns take off a criterion. Their widths are arbitrary."""
    if not (is_constant := problem.profile.is_constant).any():
        return 0.0
    variances = problem.kind.diagonals(mixture.gaussians.covariances) * np.ones(len(is_constant))
    log_precisions = -np.log(2 * np.pi * variances[:, is_constant])
    known = np.mean(~np.isnan(problem.source.preview(PREVIEW_ROWS).X[:, is_constant]), axis=0)
    gains = mixture.weights * (log_precisions * known).sum(axis=1)
    if problem.box:
        log_widths = np.log(problem.box.widths[is_constant])
        gains = np.append(gains, (mixture.weights.sum() - 1) * 2 * (log_widths * known).sum())
    return float(problem.source.total_weight * gains.sum())


def _entry(model: GaussianMixture, problem: Problem, run: Run) -> Entry:
    collapsed = (
        collapses(problem, run.unshrunk, reads_rows=True) if run.may_have_collapsed else None
    )
    mixture, n_parameters = run.mixture, model._n_parameters()
    evidence = weigh_evidence(
        problem.source, mixture.gaussians, mixture.log_weights, with_doubt=True
    )
    row = {
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        "log_likelihood": evidence.log_likelihood,
        "n_parameters": n_parameters,
        **evidence.criteria(n_parameters),
        "rounding_penalty": rounding_penalty(
            mixture, problem.profile, evidence.n_rows, problem.source.n_jobs
        )
        + _gain_from_constants(problem, mixture),
        "converged": run.converged,
        "collapsed": _is_scattered(problem, mixture)
        or not (collapsed is None or _is_mended(problem, run, collapsed)),
        "n_iter": model.n_iter_,
    }
    spikes = collapsed.on_one_value if collapsed else np.zeros((1, problem.source.n_features), bool)
    return Entry(model, problem, run, row, np.logical_or.reduce(spikes))


def _as_start(kind: CovarianceType, mixture: Mixture) -> Moments:
    """The mixture's parameters, in the storage of a constrained family."""
    (own, means, covariances, *_), mass = mixture.gaussians, mixture.state.mass
    return Moments(mass, means, own.converted(covariances, kind, *means.shape))


class _Fitter:
    """A small table's models are fitted side by side. A large one's each have all threads."""

    def __init__(self, template: GaussianMixture, source: RowSource, columns: Columns) -> None:
        is_small = source.is_resident and source.n_rows * source.n_features <= _SMALL_CELLS
        self.n_threads = thread_count(template.n_jobs) if is_small else 1
        if self.n_threads > 1:
            source = copy.copy(source)
            source.n_jobs = source.sample_n_jobs = 1
        self.template, self.source, self.columns = template, source, columns

    def _fit(self, lenders: dict[Cell, Entry], advance: Advance, cell: Cell) -> Entry:
        model = self.template._snapshot(
            n_components=cell.n_components, covariance_type=cell.kind.name
        )
        borrowed = [
            _as_start(cell.kind, entry.run.mixture)
            for other, entry in lenders.items()
            if other.n_components == cell.n_components
        ]
        problem, run = model._fit_source(self.source, self.columns, borrowed=borrowed)
        kept = problem.replace(columns=self.columns), run._replace(mixture=run.mixture.copy())
        entry = _entry(model, *kept)
        advance()
        return entry

    def fit(
        self, cells: Iterable[Cell], lenders: dict[Cell, Entry], advance: Advance = silent
    ) -> dict[Cell, Entry]:
        """Each model starts from the lenders of its size, or else by itself."""
        # No thread ends on a long fit alone, and models that use the same memory are neighbours.
        order = sorted(
            cells, key=lambda cell: (cell.n_components, cell.kind.letters[::-1]), reverse=True
        )
        fit = functools.partial(self._fit, lenders, advance)
        return dict(zip(order, map_on_threads(fit, order, self.n_threads), strict=True))


def _borrowers(template: GaussianMixture, cells: Sequence[Cell]) -> list[Cell]:
    """The constrained models that start from the optima of scikit-learn's four types."""
    if not is_auto(template.init_params) or template.n_init > 1:
        return []
    lent = {cell.n_components for cell in cells if not cell.kind.is_constrained}
    return [cell for cell in cells if cell.kind.is_constrained and cell.n_components in lent]


def _improve_contenders(
    fitter: _Fitter, entries: dict[Cell, Entry], borrowers: list[Cell], criterion: str
) -> None:
    """Let the borrowers that come near winning search for their own optimum too."""
    ranking = sorted(entries, key=lambda cell: rank(entries[cell].row, criterion))
    contenders = [cell for cell in ranking[:_CONTENDERS] if cell in borrowers]
    allowance = _ACCURACY * fitter.source.total_weight
    for cell, own in fitter.fit(contenders, {}).items():
        is_collapsed, score = rank(own.row, criterion)
        if (is_collapsed, score - allowance) <= rank(entries[cell].row, criterion):
            entries[cell] = own


def fit_grid(
    template: GaussianMixture,
    source: RowSource,
    columns: Columns,
    grid: Sequence[Cell],
    criterion: str = "bic",
    verbose: int = 0,
) -> list[Entry]:
    """An entry for each cell. Of cells that are the same model, the first is fitted for all."""
    firsts: dict[tuple[int, str], Cell] = {}
    fitted_as = [firsts.setdefault(cell.model_key(source.n_features), cell) for cell in grid]
    fitter, cells = _Fitter(template, source, columns), list(firsts.values())
    borrowers = _borrowers(template, cells)
    with progress(verbose, "Search", "models", len(cells)) as advance:
        entries = fitter.fit([cell for cell in cells if cell not in borrowers], {}, advance)
        lenders = {cell: entry for cell, entry in entries.items() if not cell.kind.is_constrained}
        entries |= fitter.fit(borrowers, lenders, advance)
        entries = {cell: entries[cell] for cell in cells}  # ties go to the grid's first
        _improve_contenders(fitter, entries, borrowers, criterion)
    return [
        entries[first]._replace(row=entries[first].row | {"covariance_type": cell.kind.name})
        for first, cell in zip(fitted_as, grid, strict=True)
    ]
