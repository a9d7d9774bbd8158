"""Ablation of a trained network: its scores with each component disabled, without retraining.

uv run python benchmarks/ablation.py CORPUS
"""

from dataclasses import replace

import numpy as np
import scoring
from measuring import print_table

import highband
from highband.pipeline.models.network import synthesis
from highband.pipeline.models.network.model import NetworkModel
from highband.pipeline.models.network.synthesis import ParameterCurve, list_parameter_names
from highband.pipeline.simulation.channels import simulate_channel

CONDITIONS = ("phone", "narrow")
UNITY_GAIN = 0.0
INAUDIBLE_LEVEL = -30.0
CLOSED_GATE_BIAS = -1000.0  # of the retention gates


def freeze_curve(model: NetworkModel, curve: ParameterCurve, value: float) -> NetworkModel:
    """Return `model` with the synthesis parameters of `curve` fixed at `value`."""
    assert model.recipe.network is not None
    names = list_parameter_names(model.recipe.network)
    is_on_curve = np.array([name.startswith(curve.name) for name in names])
    matrix = np.where(is_on_curve, 0, model.weights["output_matrix"])
    bias = np.where(is_on_curve, value, model.weights["output_bias"])
    return replace(model, weights=model.weights | {"output_matrix": matrix, "output_bias": bias})


def disable_recurrence(model: NetworkModel) -> NetworkModel:
    """Return `model` with recurrent units that retain no state between frames."""
    config = model.recipe.network
    assert config is not None
    weights = {name: values.copy() for name, values in model.weights.items()}
    for layer in range(config.layer_count):
        weights[f"layer_{layer}_gate_bias"][: config.recurrent_size] = CLOSED_GATE_BIAS
    return replace(model, weights=weights)


def main() -> None:
    """Print the scores of the model and of each ablated variant."""
    options = scoring.build_parser(__doc__, default_stride=2).parse_args()
    model = highband.load(options.model)
    if not isinstance(model, NetworkModel):
        raise SystemExit(f"--model must be a network, got {options.model}")
    noiseless = freeze_curve(model, synthesis.NOISE_LEVELS, INAUDIBLE_LEVEL)
    variants = {
        "the model": model,
        "no gain below 400 Hz": freeze_curve(model, synthesis.LOW_GAINS, UNITY_GAIN),
        "no regenerated harmonics below 400 Hz": freeze_curve(model, synthesis.LOW_LEVELS, INAUDIBLE_LEVEL),
        "no gain at the upper edge": freeze_curve(model, synthesis.EDGE_GAINS, UNITY_GAIN),
        "no noise excitation": noiseless,
        "no highband": freeze_curve(noiseless, synthesis.HIGH_LEVELS, INAUDIBLE_LEVEL),
        "no recurrent state": disable_recurrence(model),
    }
    references = [scoring.read_reference(file) for file in scoring.list_test_files(options.corpus)[:: options.every]]
    calls = {condition: [simulate_channel(wide, condition) for wide in references] for condition in CONDITIONS}
    rows = []
    for name, variant in variants.items():
        row = {"model": name}
        for condition in CONDITIONS:
            means = scoring.compute_mean_scores(
                references, (highband.extend(call, variant) for call in calls[condition]), ["pesq"]
            )
            row |= {f"{score}, {condition}": means[score] for score in ("pesq", "envelope_db")}
        rows.append(row)
    print_table(*rows)


if __name__ == "__main__":
    main()
