"""The driver that steps a run from Python, and saves what work it can in an accelerated one."""

import contextlib
import math
from typing import TYPE_CHECKING

from fastmix._data.checks import FLOAT32
from fastmix._data.local import LocalSource
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import NotPositiveDefiniteError
from fastmix._gaussian.plan import Plan
from fastmix._gaussian.sparse import dense_cycles
from fastmix._kernels.gaussian import iterate
from fastmix._kernels.gaussian.state import Run
from fastmix.mixture._repeats import distinct_rows, merging_cycles
from fastmix.mixture._skipping import Skipping

if TYPE_CHECKING:
    from fastmix.mixture._em import Problem

_FLOAT32_BOUND_ERROR = 1e-4


class Steps:
    """What is carried from one step of a run to the next."""

    def __init__(self, problem: "Problem", run: Run) -> None:
        self.problem, self.run = problem, run
        self.plan: Plan | None = None  # suits the run's current mixture
        self.skipping: Skipping | None = None
        # Repeated rows are looked for once passes have cost as much as merging them would.
        self.cycles_to_merging = merging_cycles(problem.source.n_features)

    def _save_work(self, plan: Plan) -> None:
        """Merge repeated rows if that is due, and begin to skip components."""
        problem, source = self.problem, self.problem.source
        if not isinstance(source, LocalSource) or source.has_gaps:
            return
        self.cycles_to_merging -= dense_cycles(problem.kind, plan, problem.n_components)
        if self.cycles_to_merging <= 0:
            self.cycles_to_merging = math.inf
            if distinct := distinct_rows(source):
                self.problem, self.skipping, source = problem.summed_over(distinct), None, distinct
        if not self.skipping:
            self.skipping = Skipping(source, self.run.tolerance * self.run.plateau_share)

    def advance(self, is_last: bool) -> None:
        """Take one step. The last is dense, unless the run is only a trial."""
        run, bound, plan = self.run, -math.inf, self.plan
        plan = plan or self.problem.plan_for(self.problem.mixture_of(run.current).gaussians)
        # Momentum shows a slow run. A quick one would not repay the last dense pass.
        if run.streak or run.is_trial:
            self._save_work(plan)
        problem, skipping = self.problem, None if is_last and not run.is_trial else self.skipping
        if not run.streak:
            bound, plan = problem.step_from(run.current, plan, run.stepped, skipping=skipping)
        else:
            with contextlib.suppress(NotPositiveDefiniteError):
                bound, plan = problem.step_from(
                    run.extrapolated, None, run.stepped, skipping=skipping
                )
        run.bound_error = _FLOAT32_BOUND_ERROR if plan.origin.dtype == FLOAT32 else 0.0
        with serial_blas(run.sizes.height**3):
            is_accepted = iterate.advance(problem.rule, run, bound)
        if is_accepted:
            self.plan = plan
        if skipping:
            skipping.note_step(run.last_gain, is_accepted)
            if run.is_converged and skipping.listing and not run.is_trial:
                run.is_converged = False
                skipping.note_convergence()
