"""EM beside scikit-learn and pomegranate: 128 full Gaussians in 16 dimensions, on one core.

    uv run --with pomegranate python benchmarks/em.py CORPUS_OR_STORE [FRAMES]

A peer's fit would take many minutes. Both run plain EM, which takes the same steps in any implementation. So its
time is that of one of its iterations, times the number that highband's plain EM needs to meet the same tolerance.
A store must be of the recipe `mfcc`. Without pomegranate, its row is omitted.
"""

import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
from measuring import measure_min_seconds, print_table
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits
lazy import torch
lazy from pomegranate.distributions import Normal
lazy from pomegranate.gmm import GeneralMixtureModel

from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.gaussians import Mixture, Standardizer
from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.datasets import groups
from highband.storage.datasets.features import FeatureStore
from highband.workflows import prepare

COMPONENT_COUNT = 128
VARIANCE_FLOOR = 1e-5
MOMENTUM = 0.9  # as in the recipe `mfcc`
POMEGRANATE_BATCH_SIZE = 8192  # points; it is faster on batches that fit the cache


def run_scikit_learn_iteration(initial_mixture: Mixture, points: Array) -> None:
    """Run one E-step and one M-step, without the final E-step of `fit`."""
    peer = GaussianMixture(len(initial_mixture), reg_covar=VARIANCE_FLOOR)
    peer.weights_ = initial_mixture.weights.astype(points.dtype)
    peer.means_ = initial_mixture.means.astype(points.dtype)
    peer.precisions_cholesky_ = np.linalg.cholesky(initial_mixture.precisions).astype(points.dtype)
    _, log_responsibilities = peer._e_step(points)
    peer._m_step(points, log_responsibilities)


def run_pomegranate_iteration(initial_mixture: Mixture, points: Array) -> None:
    """Run one iteration, without input validation."""
    torch.set_num_threads(1)
    weights, means, covariances = (
        torch.tensor(array).float()
        for array in (initial_mixture.weights, initial_mixture.means, initial_mixture.covariances)
    )
    peer = GeneralMixtureModel(list(map(Normal, means, covariances, strict=True)), weights, check_data=False)
    for batch in torch.from_numpy(points).split(POMEGRANATE_BATCH_SIZE):
        peer.summarize(batch)
    peer.from_summaries()


def load_speech_points(source: str, frame_count: int) -> tuple[Array, Array]:
    """Return about `frame_count` standardized points of the shape head for training, and as many held out."""
    with tempfile.TemporaryDirectory() as directory:
        url = paths.make_absolute(source)
        if not groups.get_kind(url):
            url = prepare(source, f"{directory}/store", recipe="mfcc")["path"]
        store = FeatureStore.open(url)
        sample = store.take_sample(store.frame_count).read()
    points = np.hstack([sample.features, sample.targets[:, 1:7]])
    points = points[points[:, 0] > np.quantile(points[:, 0], 0.02)]  # pomegranate fails on digital silence
    stride = max(len(points) // (2 * frame_count), 1)
    training, held_out = np.array_split(Standardizer.from_points(points).standardize_points(points[::stride]), 2)
    return training, held_out


def main(source: str, frame_count: str = "40000") -> None:
    """Print each implementation's time to convergence, and its mean log-likelihood on held-out speech."""
    points, held_out = load_speech_points(source, int(frame_count))
    initial_mixture = em.initialize_mixture(points, COMPONENT_COUNT, seed=0, variance_floor=VARIANCE_FLOOR)
    em.run_e_step(initial_mixture.coefficients, points[:10])  # compiles the kernels

    def measure_fit(momentum: float) -> dict[str, float]:
        start_time = time.perf_counter()
        with threadpool_limits(1):
            final_state = em.fit_mixture(
                initial_mixture, points, None, em.EmConfig(variance_floor=VARIANCE_FLOOR, momentum=momentum)
            )
        seconds = time.perf_counter() - start_time
        log_likelihood = float(final_state.mixture.compute_log_density(held_out).mean())
        return {"iterations": final_state.iteration, "seconds": seconds, "held-out log-likelihood": log_likelihood}

    accelerated = measure_fit(MOMENTUM)
    plain = measure_fit(0)
    results = {"highband": accelerated, "highband, plain EM": plain}
    peers = {"scikit-learn, float32": run_scikit_learn_iteration}
    if find_spec("pomegranate"):
        peers["pomegranate"] = run_pomegranate_iteration
    for name, run_iteration in peers.items():
        seconds = plain["iterations"] * measure_min_seconds(partial(run_iteration, initial_mixture, points), 1)
        results[f"{name} (projected)"] = {"iterations": plain["iterations"], "seconds": seconds}
    print_table(
        *({"EM": name, **row, "times ours": row["seconds"] / accelerated["seconds"]} for name, row in results.items())
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
