"""`fastmix demo`."""

import functools
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.mixture
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

from fastmix import GaussianMixture, KNeighborsClassifier
from fastmix._cli.arguments import Parser, UsageError, add_count
from fastmix._cli.measure import time_once
from fastmix._cli.output import announce_compiling, say, say_table, speed_against
from fastmix._engine.memory import Array
from fastmix._engine.threads import thread_count
from fastmix.datasets import make_mixture

DESCRIPTION = (
    "Cluster, classify, draw and race scikit-learn. It clusters 500 points, classifies 15 iris "
    "flowers, saves clusters.png and iris.png if matplotlib is installed, and then fits a large "
    "mixture with both libraries."
)

_MEANS, _WEIGHTS = [(5, 35), (20, 40), (20, 35), (45, 15)], [0.1, 0.2, 0.3, 0.4]
_VARIANCES = 30, 25
_RACE_FEATURES, _RACE_COMPONENTS, _MIN_RACE_ROWS = 8, 8, 2000


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(),
        metavar="FOLDER",
        help="where to save the pictures (default: the current folder)",
    )
    add_count(parser, "--rows", 500_000, "rows in the race")


def run(options: Namespace) -> None:
    if options.rows < _MIN_RACE_ROWS:
        raise UsageError(f"--rows must be at least {_MIN_RACE_ROWS:,}.")
    # Both of these can fail, so they come before anything is compiled.
    race_rows = make_mixture(options.rows, _RACE_FEATURES, _RACE_COMPONENTS, random_state=0).X
    options.output.mkdir(parents=True, exist_ok=True)
    iris = load_iris()
    with announce_compiling():
        model, points = _cluster()
    with announce_compiling():
        _classify(iris)
    _draw(model, points, iris, options.output)
    with announce_compiling():
        _race(race_rows)


def _cluster() -> tuple[GaussianMixture, Array]:
    say("1. A mixture of 4 Gaussians, fitted to 500 points")
    points = make_mixture(
        500,
        2,
        4,
        covariance_type="tied",
        weights=_WEIGHTS,
        means=_MEANS,
        covariances=np.diag(_VARIANCES),
        random_state=0,
    ).X
    model = GaussianMixture(4, random_state=0).fit(points)

    def describe(weight: float, mean: Any) -> str:
        return f"{weight:.2f} at ({mean[0]:4.1f}, {mean[1]:4.1f})"

    # Side by side, with each true component next to the fitted one that matches it best.
    matches = linear_sum_assignment(cdist(_MEANS, model.means_, "sqeuclidean"))[1]
    rows = [
        (str(c), describe(model.weights_[c], model.means_[c]), describe(weight, mean))
        for c, weight, mean in zip(matches, _WEIGHTS, _MEANS, strict=True)
    ]
    say_table([("component", "fitted weight and mean", "true weight and mean"), *sorted(rows)])
    say("  The true components at (20, 40) and (20, 35) are only one standard deviation apart,")
    say("  so 500 points pin them down less well than the other two.")
    return model, points


def _classify(iris: Any) -> None:
    say("\n2. 15 held-out iris flowers, classified by their 5 nearest neighbours")
    known, held_out, species, answers = train_test_split(
        iris.data, iris.target, test_size=15, stratify=iris.target, random_state=0
    )
    is_right = KNeighborsClassifier(5).fit(known, species).predict(held_out) == answers
    say(f"  Accuracy: {is_right.mean():.0%} ({is_right.sum()} of {len(is_right)})")


def _draw(model: GaussianMixture, points: Array, iris: Any, folder: Path) -> None:
    say("\n3. Pictures")
    try:
        from fastmix import plot
    except ModuleNotFoundError as error:
        say(f"  Skipped. {error}")
        return
    from matplotlib.figure import Figure  # without pyplot's windows, this needs no display

    clusters, flowers = (
        Figure((7.5, 5), layout="constrained"),
        Figure((9, 7.6), layout="constrained"),
    )
    plot.mixture(model, points, ax=clusters.subplots())
    species = iris.target_names[iris.target]
    plot.pairs(iris.data, species, feature_names=iris.feature_names, axes=flowers.subplots(4, 4))
    for figure, name in [(clusters, "clusters.png"), (flowers, "iris.png")]:
        figure.savefig(folder / name, dpi=120)
        say(f"  Saved {folder / name}")


def _race(X: Array) -> None:
    say(
        f"\n4. GaussianMixture({_RACE_COMPONENTS}) on {len(X):,} x {X.shape[1]} rows, "
        f"with each library's default settings (threads: {thread_count(None)})"
    )
    contenders = {"fastmix": GaussianMixture, "scikit-learn": sklearn.mixture.GaussianMixture}
    rows, times = [("", "seconds", "iterations", "log-likelihood per row")], []
    for name, estimator in contenders.items():
        model = estimator(_RACE_COMPONENTS, random_state=0)
        # A first fit also pays for starting threads and for touching fresh memory.
        times.append(min(time_once(functools.partial(model.fit, X)).seconds for _ in range(2)))
        rows.append((name, f"{times[-1]:.3f}", str(model.n_iter_), f"{model.score(X):.5f}"))
    say_table(rows)
    say(f"  fastmix was {speed_against(*times)}, by the best of two fits, without compiling.")
    say("  A higher likelihood is better. The defaults start and stop differently: for equal work,")
    say("  run 'fastmix profile mixture --compare'.")
