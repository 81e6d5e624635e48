"""Measure the default fit's optimum and labels, and write them into the quality page."""

import warnings

import numpy as np
from sklearn.mixture import GaussianMixture as PeerMixture
from sklearn.preprocessing import scale

from benchmarks.optima import labelled_sets, planted, tables
from benchmarks.report.page import PAGE, markdown, write_blocks
from fastmix import GaussianMixture

BEHIND = 0.03


def table_rows() -> list[dict[str, str]]:
    rows = []
    for half, names in {"unseen": tables.UNSEEN, "tuning": tables.TUNING}.items():
        for k in (3, 6):
            found = tables.shares(names, k)
            rows.append(
                {
                    "case": f"{len(names)} {half} tables, k={k}",
                    "below the default": f"{found.default:.1%}",
                    "below the best of ten": f"{found.best_of_ten:.1%}",
                    "far below when held out": f"{found.held_out:.1%}",
                    "the same, with collapsed rivals": f"{found.held_out_any:.1%}",
                    "tables where some start counts": f"{found.counted:.0%}",
                }
            )
    return rows


def label_row(case: str, aris: np.ndarray) -> dict[str, str]:
    cells = {"case": case}
    for columns, (ours, theirs) in zip(("raw", "standardised"), aris, strict=True):
        text = f"{ours:.2f} / {theirs:.2f}"
        cells[columns] = f"**{text}**" if ours < theirs - BEHIND else text
    return cells


def label_rows() -> list[dict[str, str]]:
    rows = []
    for half, names in {"unseen": labelled_sets.UNSEEN, "tuning": labelled_sets.TUNING}.items():
        aris = []
        for name in names:
            X, labels = labelled_sets.read(name)
            sides = GaussianMixture, PeerMixture
            aris.append(
                [
                    [labelled_sets.mean_ari(side, rows, labels) for side in sides]
                    for rows in (X, scale(X))
                ]
            )
            shape = f"{len(X):,} x {X.shape[1]}, k={len(set(labels))}"
            rows.append(label_row(f"{name}: {shape}", np.array(aris[-1])))
        rows.append(label_row(f"*Mean of the {half} sets*", np.mean(aris, axis=0)))
    return rows


def planted_rows() -> list[dict[str, str]]:
    return [
        {"case": name, "seeds that find it": f"{planted.n_found(name)} of {n_seeds}"}
        for name, (_, n_seeds) in planted.CASES.items()
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    blocks = {"tables": table_rows(), "labels": label_rows(), "planted": planted_rows()}
    texts = {name: markdown(rows) for name, rows in blocks.items()}
    print(*texts.values(), sep="\n\n")
    write_blocks(texts, PAGE.with_name("quality.md"))
