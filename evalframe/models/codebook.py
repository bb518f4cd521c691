"""A model's vectors, reduced to a few by k-means."""

import numpy as np


def codebook(vectors: np.ndarray, size: int, iterations: int, seed: int) -> np.ndarray:
    """The centroids after Lloyd's iterations from a k-means++ start, or the vectors if no more than `size` differ."""
    if len({vector.tobytes() for vector in vectors}) <= size:
        return vectors
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    means = KMeans(size, n_init=1, max_iter=iterations, tol=0, random_state=seed)
    with threadpool_limits(1):  # the order of the threads' sums would vary
        return means.fit(vectors).cluster_centers_
