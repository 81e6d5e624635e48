"""Print one row of figures for the tuning half, as JSON."""

import json
import warnings
from functools import partial

import numpy as np

from benchmarks.optima import labelled_sets, planted, tables
from benchmarks.timing import elapsed
from fastmix import GaussianMixture


def milliseconds(X: np.ndarray) -> float:
    fit = partial(GaussianMixture(3, random_state=0, n_jobs=1).fit, X)
    return 1e3 * min(elapsed(fit) for _ in range(3))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    times = [milliseconds(tables.read(name)) for name in tables.TUNING]
    three, six = (tables.shares(tables.TUNING, k) for k in (3, 6))
    sets = map(labelled_sets.read, labelled_sets.TUNING)
    aris = [labelled_sets.mean_ari(GaussianMixture, *each) for each in sets]
    missed = {name: 1 - planted.n_found(name) / n for name, (_, n) in planted.CASES.items()}
    cells = {
        "below ten, %": f"{100 * three.best_of_ten:.1f} / {100 * six.best_of_ten:.1f}",
        "far below, %": f"{100 * three.held_out_any:.1f} / {100 * six.held_out_any:.1f}",
        "collapsed, %": f"{100 * three.collapsed:.1f} / {100 * six.collapsed:.1f}",
        "ARI": f"{np.mean(aris):.3f}",
        "ms": f"{np.exp(np.log(times).mean()):.2f}",
        "known optima missed": "; ".join(
            f"{name} {share:.0%}" for name, share in missed.items() if share > 0.1
        ),
    }
    print(json.dumps(cells))
