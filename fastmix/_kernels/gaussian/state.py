"""The structs that EM works on.

A covariance's *storage* is a matrix, or one row for its diagonal. Its *constraint* is separate:
one covariance may be shared by all components, a diagonal may be isotropic, and covariances that
are stored apart may share a volume, a shape or their axes.
"""

from typing import NamedTuple

import numpy as np

from fastmix._engine.launch import Job
from fastmix._engine.struct import Nested, Struct, Table, number
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import round_up
from fastmix._kernels.gaussian.noise import LOG_WIDTHS
from fastmix._kernels.gaussian.scatter import SECOND
from fastmix._kernels.gaussian.workspace import padded_features

MOST_BOUNDS = 1024  # that a run holds, and so the most passes between returns to Python
_MOST_WHITENED = 1500  # columns: more would take longer than the fit, and keep Ctrl-C waiting

_K, _D = "n_components", "n_features"
_COVARIANCE = "height", _D
_COVARIANCES = "n_covariances", *_COVARIANCE


class Sizes(NamedTuple):
    """What the shapes in these structs follow from."""

    n_components: int
    n_features: int
    has_matrices: bool
    is_shared: bool
    has_gaps: bool = False  # which only a `Model` depends on
    span: int = 0  # room for rows
    n_constrained: int = 0  # covariances that are stored apart, but share something
    n_axis_sets: int = 0  # of those, if they are matrices
    has_noise: bool = False
    n_borrowed: int = 0  # room for starts from other models

    @property
    def n_covariances(self) -> int:
        return 1 if self.is_shared else self.n_components

    @property
    def height(self) -> int:
        return self.n_features if self.has_matrices else 1

    @property
    def width(self) -> int:
        return padded_features(self.n_features)

    @property
    def axis_width(self) -> int:
        return self.width if self.n_axis_sets else 0

    @property
    def n_weights(self) -> int:
        return self.n_components + self.has_noise

    @property
    def n_noise_terms(self) -> int:
        return LOG_WIDTHS + self.n_features if self.has_noise else 0

    @property
    def n_packed(self) -> int:
        """The diagonal density stage takes components in pairs."""
        return self.n_components if self.has_matrices else round_up(self.n_components, 2)

    @property
    def n_panels(self) -> int:
        return self.width // BLOCK if self.has_matrices else 0

    @property
    def n_gappy(self) -> int:
        return 0 if not self.has_gaps else 1 if self.has_matrices else self.n_components

    @property
    def n_gap_panels(self) -> int:
        return -(-self.n_components // BLOCK) if self.has_gaps and self.has_matrices else 0

    @property
    def n_whitened(self) -> int:
        """With no more rows than columns, whitening would make the rows all equally far apart."""
        return self.n_features if self.n_features < min(self.span, _MOST_WHITENED) else 0

    @property
    def n_terms(self) -> int:
        """The columns and one of ones, if their relations matter."""
        return self.n_features + 1 if self.has_matrices else 0

    @property
    def n_sums(self) -> int:
        return SECOND + (self.width if self.has_matrices else 1)


class Posterior(Struct):
    """What a variational posterior holds beyond its Gaussians."""

    is_process = number(bool)  # a Dirichlet process, not a Dirichlet distribution
    # For a process, both parameters of each stick's Beta distribution.
    weight_concentration = Table(2, _K)
    mean_precision = Table(_K)
    degrees_of_freedom = Table(_K)


class State(Struct):
    """A mixture, and the moments that it was made from."""

    mass = Table(_K)  # shares of the total. Any noise component has the rest
    row_means = Table(_K, _D)
    row_covariances = Table(*_COVARIANCES)

    weights = Table(_K)
    # What the E-step adds to each component's log density, and last to any noise component's.
    log_weights = Table("n_weights")
    means = Table(_K, _D)
    covariances = Table(*_COVARIANCES)
    factors = Table(*_COVARIANCES)  # U, with U U^T the precision
    precision_diagonals = Table("n_covariances", _D)
    posterior = Nested(Posterior)

    has_axes = number(bool)
    keeps_axes = number(bool)  # the next M-step starts from these, and not from the previous ones
    axes = Table("n_axis_sets", _D, "axis_width")  # the covariances' eigenvectors, as rows


class Prior(Struct):
    """The priors of a variational fit."""

    is_process = number(bool)
    concentration = number(float)
    mean_precision = number(float)
    degrees_of_freedom = number(float)
    mean = Table(_D)
    covariance = Table(*_COVARIANCE)


class Limits(Struct):
    """A floor under covariances: see `Floor` in mixture/_floors.py."""

    own_share = number(float)
    added = Table(_D)
    plain_added = Table(_D)  # the same, before a share of the rounding limit is added too
    rounding = Table(_D)
    n_rounded = number(int)
    has_root = number(bool)  # else the rounding limit is diagonal
    root = Table(*_COVARIANCE)  # its first `n_rounded` rows are R^T, for the limit R R^T


class Constraint(Struct):
    """What covariances that are stored apart share, and scratch memory for imposing that."""

    shares_volume = number(bool)
    shares_shape = number(bool)
    tolerance = number(float)  # the gain per row at which an iterative M-step stops

    # Along each component's axes:
    scatter = Table("n_constrained", _D)
    limits = Table("n_constrained", _D)
    variances = Table("n_constrained", _D)
    floors = Table("n_constrained", _D)  # what the automatic floor has added to the scatter

    is_flat = Table(_D, dtype=bool)  # the axes along which that is all that any component has
    n_varying = number(int)

    mass = Table("n_constrained")
    volumes = Table("n_constrained")  # in any unit
    crosses = Table("n_constrained")  # the scatter's covariance between two axes
    images = Table("n_constrained", _D, "axis_width")  # each axis times the scatter matrix
    limit_images = Table("n_axis_sets", _D, "axis_width")
    limit = Table("axis_width", "axis_width")
    padded = Table("axis_width", "axis_width")
    product = Table("axis_width", "axis_width")


class Rule(Struct):
    """How the M-step turns moments into a mixture. Its scratch memory ties it to one thread."""

    n_rows = number(float)
    total_weight = number(float)
    n_complete = number(float)  # observations without gaps, or inf if all are
    starved_mass = number(float)  # with less, a component stays as it was
    n_jobs = number(int)  # 0 for None
    has_matrices = number(bool)
    is_shared = number(bool)
    is_isotropic = number(bool)
    constraint = Nested(Constraint)
    own_rank = number(int)  # see `CovarianceType.own_rank`

    floor = Nested(Limits)
    other_floor = Nested(Limits)  # for starts, while they are not being sought

    fixes_weights = number(bool)
    fixes_means = number(bool)
    fixes_covariances = number(bool)
    fixed = Nested(State)

    is_variational = number(bool)
    prior = Nested(Prior)

    matrices = Table(3, *_COVARIANCE)
    vectors = Table(2, _D)


class Model(Struct):
    """A mixture as the density stages read it (see density.py and gaps.py)."""

    shift = number(float)  # taken out of every log density, so that float32 need not carry it
    offsets = Table("n_packed")
    means = Table("n_packed", "width")
    panels = Table("n_covariances", "n_panels", "width", BLOCK)
    inverse_deviations = Table("n_packed", "width")
    gap_terms = Table("n_gappy", *_COVARIANCE)  # what stands in for a diagonal's gap, or scratch
    gap_panels = Table("n_gap_panels", "n_terms", _D, BLOCK)
    noise = Table("n_noise_terms")


class Pass(Struct):
    """Two kernels that are bound to rows in memory, and what they read and write."""

    n_rows = number(int)
    cycles = number(int)  # of work since Ctrl-C could last be handled
    model = Nested(Model)

    e_step = Nested(Job)
    # Unless the first is negative, these take the place of responsibilities.
    partition = Table("span", dtype=np.int32)
    tables = Table(1, _K, "n_sums", "width")
    totals = Table(1, 2)

    evaluation = Nested(Job)
    labels = Table("span", dtype=np.int64)
    scores = Table("span")  # less the model's shift


class Run(Struct):
    """EM from one start."""

    tolerance = number(float)
    is_accelerated = number(bool)
    plateau_share = number(float)  # of the tolerance, to which slowly shrinking gains must fall
    # A trial need not be accurate in each step, and stops once it cannot expect to reach `rival`.
    is_trial = number(bool)
    rival = number(float)

    current = Nested(State)
    extrapolated = Nested(State)  # where the next step starts, if there is a streak
    stepped = Nested(State)  # where the last step ended
    streak = number(int)  # of extrapolations
    last_gain = number(float)
    last_bound = number(float)
    bound_error = number(float)  # by which rounding can move a bound
    is_converged = number(bool)

    n_bounds = number(int)  # since Python last took them
    most_bounds = number(int)
    bounds = Table(MOST_BOUNDS)
