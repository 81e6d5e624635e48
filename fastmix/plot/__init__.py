"""Pictures of data and fitted mixtures. They need matplotlib: `pip install "fastmix[plot]"`."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "fastmix.plot needs matplotlib, which is the extra fastmix[plot]. "
        "Install it with: pip install matplotlib",
        name="matplotlib",
    ) from error

from fastmix.plot._curves import convergence, selection
from fastmix.plot._mixture import mixture
from fastmix.plot._pairs import pairs

__all__ = ["convergence", "mixture", "pairs", "selection"]
