"""Training 16,384 codewords on a corpus's highband MFCCs, beside faiss and scikit-learn, on one core.

Each peer iterates until it matches our distortion, or has taken MAX_TIME_RATIO times our time (by default 20).

    uv run --with faiss-cpu python benchmarks/codebook.py CORPUS [MAX_TIME_RATIO]
"""

import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
from measuring import print_table
from scipy.spatial import KDTree
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
lazy import faiss

from highband.pipeline.information.quantization import iter_codebooks
from highband.pipeline.information.spaces import FULL_FRONT_ENDS, FeatureSpace
from highband.pipeline.typing import Array
from highband.storage.datasets.features import FeatureStore
from highband.workflows import prepare

CODEWORD_COUNT = 16_384
ITERATIONS_PER_CHECK = 5  # of a peer's distortion


def train_with_highband(points: Array) -> Array:
    """Return the codewords, grown by splitting from two."""
    return next(
        codebook.codewords for codebook in iter_codebooks(points, 0) if len(codebook.codewords) == CODEWORD_COUNT
    )


def train_with_faiss(points: Array, initial_codewords: Array) -> Array:
    """Return the codewords `ITERATIONS_PER_CHECK` iterations after `initial_codewords`."""
    no_subsampling = {"max_points_per_centroid": len(points), "min_points_per_centroid": 1}
    peer = faiss.Kmeans(points.shape[1], CODEWORD_COUNT, niter=ITERATIONS_PER_CHECK, **no_subsampling)
    peer.train(points, init_centroids=initial_codewords)
    return np.array(peer.centroids)


def train_with_scikit_learn(points: Array, initial_codewords: Array) -> Array:
    """Return the codewords `ITERATIONS_PER_CHECK` iterations after `initial_codewords`."""
    return (
        KMeans(CODEWORD_COUNT, init=initial_codewords, max_iter=ITERATIONS_PER_CHECK, tol=0)
        .fit(points)
        .cluster_centers_
    )


def compute_distortion(codewords: Array, points: Array) -> float:
    """Return the mean squared distance from `points` to their nearest `codewords`."""
    distances, _ = KDTree(codewords).query(points)
    return float(np.square(distances).mean())


def time_training(function: Callable[..., Array], *arguments: Array) -> tuple[Array, float]:
    """Return `function(*arguments)` and its wall time on one core."""
    start_time = time.perf_counter()
    with threadpool_limits(1):
        return function(*arguments), time.perf_counter() - start_time


def main(corpus: str, max_time_ratio: str = "20") -> None:
    """Print each implementation's time and distortion."""
    with tempfile.TemporaryDirectory() as directory:
        store = FeatureStore.open(prepare(corpus, f"{directory}/store", recipe="mfcc")["path"])
        points = FeatureSpace("mfcc", 10, 0, 7, 0, 7).extract_high_vectors(
            {FULL_FRONT_ENDS["mfcc"]: store.take_sample(store.frame_count).read()}
        )

    next(iter_codebooks(points[:99], 0))  # compiles the kernels
    codewords, highband_seconds = time_training(train_with_highband, points)
    target_distortion = compute_distortion(codewords, points)
    rows = [{"codebook": "highband", "seconds": highband_seconds, "times ours": 1.0, "distortion": target_distortion}]
    for name, peer in {"faiss": train_with_faiss, "scikit-learn": train_with_scikit_learn}.items():
        codewords = np.random.default_rng(0).choice(points, CODEWORD_COUNT, replace=False)
        peer_seconds = 0.0
        peer_distortion = np.inf
        while peer_distortion > target_distortion and peer_seconds < float(max_time_ratio) * highband_seconds:
            codewords, seconds = time_training(peer, points, codewords)
            peer_seconds += seconds
            peer_distortion = compute_distortion(codewords, points)
        rows.append(
            {
                "codebook": name,
                "seconds": peer_seconds,
                "times ours": peer_seconds / highband_seconds,
                "distortion": peer_distortion,
            }
        )
    print_table(*rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
