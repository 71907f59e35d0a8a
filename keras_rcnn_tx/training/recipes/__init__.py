"""How each family of models is built for a data set and trained. A new family adds a file here."""

from collections.abc import Mapping
from typing import Any

from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.training.recipes.detector import DetectorRecipe
from keras_rcnn_tx.training.recipes.detr import DETRRecipe
from keras_rcnn_tx.training.recipes.faster_rcnn import PRESETS, FasterRCNNRecipe
from keras_rcnn_tx.training.recipes.lstm import LSTMRecipe
from keras_rcnn_tx.training.recipes.papers import PAPERS, PaperRecipe
from keras_rcnn_tx.training.recipes.proposals import (
    FastRCNNRecipe,
    ProposalRecipe,
    RCNNRecipe,
    SPPNetRecipe,
)
from keras_rcnn_tx.training.recipes.transformer import (
    PAPER_RUNS,
    PaperTransformerRecipe,
    TransformerRecipe,
)
from keras_rcnn_tx.training.recipes.translator import TranslatorRecipe

DETECTORS = {
    "faster-rcnn": FasterRCNNRecipe,
    "fast-rcnn": FastRCNNRecipe,
    "sppnet": SPPNetRecipe,
    "rcnn": RCNNRecipe,
    "detr": DETRRecipe,
}
TRANSLATORS = {"transformer": TransformerRecipe, "lstm": LSTMRecipe}
DETECTOR_PRESETS = (*PRESETS, *PAPERS)


def for_detector(model: Any, preset: str | None) -> type[DetectorRecipe]:
    if preset not in (None, *DETECTOR_PRESETS):
        raise InputError(f"There is no preset '{preset}'. Choose from {listing(DETECTOR_PRESETS)}.")
    recipe = _recipe(model, "detector", DETECTORS, ProposalRecipe, DetectorRecipe)
    return PaperRecipe if recipe is FasterRCNNRecipe and preset in PAPERS else recipe


def for_translator(model: Any, preset: str | None) -> type[TranslatorRecipe]:
    recipe = _recipe(model, "translator", TRANSLATORS, TranslatorRecipe)
    return PaperTransformerRecipe if preset in PAPER_RUNS else recipe


def _recipe(model: Any, noun: str, named: Mapping[str, Any], *general: Any) -> Any:
    """Return the recipe of this name, or that of the model's nearest class."""
    if isinstance(model, str) and model in named:
        return named[model]
    by_kind = {recipe.kind: recipe for recipe in (*named.values(), *general)}
    if found := [by_kind[kind] for kind in type(model).__mro__ if kind in by_kind]:
        return found[0]
    raise InputError(f"model is a {noun} or one of {listing(list(named))}, not {model!r}.")
