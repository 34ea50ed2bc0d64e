"""The start of `KimCP` with a similarity: spectral clusters of codes, paired by how often they co-occur."""

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linear_sum_assignment
from sklearn.utils.extmath import randomized_svd

from phenoloom.core.cooccurrence import Cooccurrence
from phenoloom.static.blocks import parts_of
from phenoloom.static.components import unit_rows


def spectral_clusters(graph: sparse.csr_array, count: int, seed: int) -> np.ndarray:
    """One row of zeros and ones for each of at most `count` clusters that share no code."""
    count = min(count, graph.shape[0])
    # The shift makes the largest eigenvalues the largest in size too.
    shifted = graph + graph.sum(axis=1).max() * sparse.eye_array(graph.shape[0])
    vectors = randomized_svd(shifted, count, n_iter=30, random_state=seed)[0]
    # Pivoting finds one typical code a cluster (Damle, Minden and Ying, 2019), and the others join those.
    typical = linalg.qr(vectors.T, mode="r", pivoting=True)[1][:count]
    labels = np.abs(vectors @ linalg.polar(vectors[typical].T)[0]).argmax(axis=1)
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
