"""`python -m fastmix demo`: fit a mixture, and print it with its time."""

import argparse
import time

import numpy as np

from fastmix import GaussianMixture


def main() -> None:
    parser = argparse.ArgumentParser(prog="fastmix")
    parser.add_argument("command", choices=["demo"])
    parser.parse_args()
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500_000, 2)) + 5 * rng.integers(3, size=(500_000, 1))
    print("Compiling, unless that was done before ...")
    GaussianMixture(3, random_state=0).fit(X)
    start = time.perf_counter()
    model = GaussianMixture(3, random_state=0).fit(X)
    print(f"Fitted {len(X):,} rows in {time.perf_counter() - start:.3f} s")
    print(f"weights {model.weights_.round(3)}\nmeans\n{model.means_.round(3)}")


if __name__ == "__main__":
    main()
