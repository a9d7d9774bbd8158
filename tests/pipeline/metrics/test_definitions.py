from highband.pipeline.metrics import definitions, perceptual, spectral


def test_every_score_has_one_definition_and_one_group():
    grouped = [name for names in definitions.SCORE_GROUPS.values() for name in names if not name.startswith("model_")]
    computed = [*perceptual.SCORES, *spectral.SCORES, *definitions.LP_DISTORTIONS]
    assert sorted(grouped) == sorted(definitions.SCORES) == sorted(computed)
