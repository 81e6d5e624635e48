"""Exact nearest neighbours."""

from fastmix.neighbors._supervised import KNeighborsClassifier, KNeighborsRegressor
from fastmix.neighbors._unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    kneighbors_graph,
    radius_neighbors_graph,
)

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
