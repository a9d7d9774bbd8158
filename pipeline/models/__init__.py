"""Trained models: the `Model` protocol, Gaussian mixture models and the network."""

lazy from highband.pipeline.models.base import Model
lazy from highband.pipeline.models.gmm.model import GmmModel
lazy from highband.pipeline.models.network.model import NetworkModel
lazy from highband.pipeline.recipe import Recipe


def get_model_class(recipe: Recipe) -> type[Model]:
    """Return the class of the models that `recipe` trains. Only that class is imported."""
    return NetworkModel if recipe.model_kind == "network" else GmmModel
