"""Measure fits with many components or clusters, and write them into the performance page."""

import argparse
import warnings
from pathlib import Path

from benchmarks.environment import restart_fairly
from benchmarks.many import kmeans, mixtures
from benchmarks.report.page import markdown, write_blocks

parser = argparse.ArgumentParser(prog="python -m benchmarks.many", description=__doc__)
parser.add_argument("parts", nargs="+", choices=["components", "growth", "clusters"])
parser.add_argument("--beside", type=Path, help="a folder that holds another version of fastmix")
options = parser.parse_args()
restart_fairly()
warnings.simplefilter("ignore")
parts = {
    "components": mixtures.whole_fits(options.beside),
    "growth": mixtures.growth(),
    "clusters": kmeans.fits(),
}
for part in options.parts:
    print(table := markdown(list(parts[part])))
    write_blocks({f"many {part}": table})
