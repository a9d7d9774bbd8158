"""A naive float64 transcription of the thesis's Table 5.5, which shares no code with highband's tree.

A mixture is a list of (weight, mean, covariance), and a state is a dictionary from frame index to weight.
"""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import gmean, multivariate_normal


def make_sequences(sequence_count, length, input_count, output_count, seed=3):
    """Return autoregressive x and y, and each frame's position. y depends on the past x, so time is not reversible."""
    positions = np.tile(np.arange(length), sequence_count)
    z = np.random.default_rng(seed).normal(size=(len(positions), input_count + output_count))
    for time in np.flatnonzero(positions):
        z[time] = 0.85 * z[time - 1] + 0.53 * z[time]
    x = z[:, :input_count]
    y = z[:, input_count:] + 0.5 * np.roll(x[:, :1], 2, axis=0)
    return x, y, positions


def list_components(mixture):
    return list(zip(mixture.weights, mixture.means, mixture.covariances, strict=True))


def assert_same_mixture(mixture, components, tolerance):
    assert len(mixture) == len(components)
    weights, means, covariances = zip(*components, strict=True)
    np.testing.assert_allclose(mixture.weights, weights, atol=tolerance)
    np.testing.assert_allclose(mixture.means, means, atol=tolerance)
    np.testing.assert_allclose(mixture.covariances, covariances, atol=tolerance)


def compute_scores(components, points):
    return np.column_stack([np.log(w) + multivariate_normal(mean, cov).logpdf(points) for w, mean, cov in components])


def run_m_step(points, responsibilities, variance_floor):
    floor = variance_floor * np.eye(points.shape[1])
    return [
        (r.sum() / responsibilities.sum(), np.average(points, 0, r), np.cov(points.T, aweights=r, ddof=0) + floor)
        for r in responsibilities.T
    ]


def shrink_covariances(components, mass, shrinkage):
    """Add `shrinkage` pseudo-frames with the pooled covariance to each component. This is not in the table."""
    prior = shrinkage * sum(w * cov for w, _, cov in components)
    return [(w, mean, (mass * w * cov + prior) / (mass * w + shrinkage)) for w, mean, cov in components]


def assign_clusters(components, points, times, fuzziness):
    states = [{} for _ in components]
    scores = compute_scores(components, points)
    top_indices = np.argsort(scores, axis=1)[:, -fuzziness:]
    totals = logsumexp(np.take_along_axis(scores, top_indices, axis=1), axis=1)
    for time, row, indices, total in zip(times, scores, top_indices, totals, strict=True):
        for index in indices:
            states[index][time] = np.exp(row[index] - total)
    return states


def iter_levels(x, y, positions, roots, y_mixture, config, em_config):
    """Yield the components of each level from 1, and each parent's outcome. EM always runs `max_iterations`."""
    roots, y_mixture = list_components(roots), list_components(y_mixture)
    floor = em_config.variance_floor
    input_count = x.shape[1]
    output_count = y.shape[1]

    def restrict_state(state, level):
        return {time: weight for time, weight in state.items() if positions[time] >= level * config.step}

    root_states = assign_clusters(roots, np.hstack([x, y]), range(len(x)), config.fuzziness)
    parents = [(root[0], restrict_state(state, 1)) for root, state in zip(roots, root_states, strict=True)]
    for level in range(1, config.levels + 1):
        components = []
        children = []
        outcomes = []
        for prior, state in parents:
            times = np.array(list(state))
            weights = np.array(list(state.values()))[:, None]
            z = np.hstack([values[times - lag * config.step] for values in (x, y) for lag in range(level + 1)])
            oldest = z[:, -output_count:]
            occupancy = np.bincount(compute_scores(y_mixture, oldest).argmax(axis=1), weights[:, 0], len(y_mixture))
            flatness = gmean(occupancy) / occupancy.mean() if occupancy.all() else 0
            outcome = "split" if flatness >= config.min_flatness else "peaked"
            if outcome == "split":
                siblings = y_mixture
                for _ in range(em_config.max_iterations):
                    siblings = run_m_step(oldest, softmax(compute_scores(siblings, oldest), axis=1) * weights, floor)
                siblings = run_m_step(z, softmax(compute_scores(siblings, oldest), axis=1) * weights, floor)
                clusters = assign_clusters(siblings, z, times, config.fuzziness)
                states = [restrict_state(cluster, level + 1) for cluster in clusters]
                if level < config.levels and min(map(len, states)) < config.min_rows:
                    outcome = "small"
            if outcome != "split":
                siblings = run_m_step(z, weights, floor)
                states = [restrict_state(dict.fromkeys(state, 1.0), level + 1)]
            siblings = shrink_covariances(siblings, weights.sum(), config.shrinkage)
            size = (level + 1) * input_count + output_count
            components += [(prior * w, mean[:size], cov[:size, :size]) for w, mean, cov in siblings]
            children += [(prior * sibling[0], child) for sibling, child in zip(siblings, states, strict=True)]
            outcomes.append(outcome)
        parents = children
        yield components, outcomes
