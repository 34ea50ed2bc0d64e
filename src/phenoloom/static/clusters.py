"""The start of `KimCP` with a similarity: spectral clusters of codes, paired by how often they co-occur."""

import warnings

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import spectral_clustering

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.static.blocks import parts_of
from phenoloom.static.components import unit_rows


def spectral_clusters(graph: sparse.csr_array, count: int, seed: int) -> np.ndarray:
    """One row of zeros and ones for each of at most `count` clusters that share no code."""
    count = min(count, graph.shape[0])
    if count == 1:
        return np.ones((1, graph.shape[0]))
    affinity = sparse.csr_array(
        (graph.data, graph.indices.astype(np.int32), graph.indptr.astype(np.int32)), graph.shape
    )
    # A graph in several pieces, or rough eigenvectors, still give a good start. The default solver factorises
    # the graph, which is slow for thousands of codes.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        labels = spectral_clustering(
            affinity,
            n_clusters=count,
            eigen_solver="lobpcg",
            eigen_tol=1e-3,
            assign_labels="cluster_qr",
            random_state=seed,
        )
    return 1.0 * (labels == np.unique(labels)[:, None])


def start_from_clusters(
    X: Cooccurrence,
    graphs: dict[int, sparse.csr_array],
    start: list[np.ndarray],
    generator: np.random.Generator,
) -> list[np.ndarray]:
    """`start` with clusters in the modes that have a graph. With too few clusters, some are used again."""
    rank, start = len(start[0]), list(start)
    placed = [mode for mode in range(len(start)) if mode not in graphs]
    for mode, graph in graphs.items():
        clusters = unit_rows(spectral_clusters(graph, rank, int(generator.integers(2**31))))
        clusters = clusters[np.arange(rank) % len(clusters)]
        if placed:
            affinity = np.zeros((rank, rank))
            for part in parts_of(X):
                others = np.prod([part.modes[other] @ start[other].T for other in placed], axis=0)
                affinity += np.square(others).T @ np.square(part.modes[mode] @ clusters.T)
            clusters = clusters[linear_sum_assignment(affinity, maximize=True)[1]]
        # B Bᵀ then has the size of the similarity.
        start[mode] = clusters * np.sqrt(
            np.linalg.norm(graph.data) / np.linalg.norm(clusters @ clusters.T) / 2
        )
        placed.append(mode)
    return start
