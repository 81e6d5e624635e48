"""Times one default mixture fit with whichever fastmix is first on the path, and prints JSON."""

import json
import sys
import warnings
from time import perf_counter

import numpy as np

from fastmix import GaussianMixture

warnings.simplefilter("ignore")
for line in sys.stdin:
    path, settings = json.loads(line)
    X, model = np.load(path), GaussianMixture(**settings)
    start = perf_counter()
    model.fit(X)
    print(json.dumps([perf_counter() - start, model.n_iter_, model.score(X)]), flush=True)
