"""The classifier's held-out accuracy beside LDA's and QDA's, written into the quality page."""

import warnings

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import RepeatedStratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.optima.labelled_sets import TUNING, UNSEEN, read
from benchmarks.report.page import PAGE, markdown, rounded, write_blocks
from fastmix import GaussianMixtureClassifier

FOLDS = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=16)
CLASSIFIERS = {
    "fastmix": GaussianMixtureClassifier(random_state=0),
    "LDA": LinearDiscriminantAnalysis(),
    "QDA": QuadraticDiscriminantAnalysis(),
    "QDA, shrunk": make_pipeline(
        StandardScaler(), QuadraticDiscriminantAnalysis(solver="eigen", shrinkage="auto")
    ),
}


def measure(classifier: object, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The accuracy and the seconds for a fit, or NaN if it refuses some fold."""
    try:
        found = cross_validate(classifier, X, y, cv=FOLDS, error_score="raise")
    except (ValueError, np.linalg.LinAlgError):
        return np.nan, np.nan
    return found["test_score"].mean(), np.median(found["fit_time"])


def row(case: str, accuracies: np.ndarray) -> dict[str, str]:
    cells = ("refuses" if np.isnan(each) else f"{each:.3f}" for each in accuracies)
    return {"case": case} | dict(zip(CLASSIFIERS, cells, strict=True))


def main() -> None:
    warnings.simplefilter("ignore")
    rows, found = [], {}
    for name in UNSEEN | TUNING:
        measured = [measure(each, *read(name)) for each in CLASSIFIERS.values()]
        found[name] = np.array(measured)[:, 0]
        rows.append(row(name, found[name]) | {"fastmix's fit, ms": rounded(measured[0][1] * 1e3)})
    groups = {"unseen sets": list(UNSEEN), "tuning sets": list(TUNING)}
    for place in (2, 3):
        accepted = [name for name in found if not np.isnan(found[name][place])]
        groups[f"sets that {list(CLASSIFIERS)[place]} accepts"] = accepted
    for group, names in groups.items():
        rows.append(
            row(
                f"*Mean of the {len(names)} {group}*",
                np.mean([found[name] for name in names], axis=0),
            )
        )
    print(table := markdown(rows))
    write_blocks({"classifier": table}, PAGE.with_name("quality.md"))


if __name__ == "__main__":
    main()
