"""How R-CNN, SPPNet and Fast R-CNN are trained: search for proposals, fine-tune, and fit SVMs."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from keras_rcnn_tx import devices, layers
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import DetectionData, SelectiveSearch
from keras_rcnn_tx.data.detection.sizing import WANTED_OBJECT_SIDE, crowding, small_side
from keras_rcnn_tx.evaluation import proposal_recall, score_detections
from keras_rcnn_tx.models import RCNN, FastRCNN, ProposalDetector, SPPNet, TargetAssigner
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.images.resizing import round_up
from keras_rcnn_tx.runtime.selective_search import opencv
from keras_rcnn_tx.training.budget import Budget
from keras_rcnn_tx.training.recipes.detector import DetectorRecipe
from keras_rcnn_tx.training.run import Run
from keras_rcnn_tx.training.svm import fit_svms, scikit_learn

#: Each backbone's arithmetic for a pixel, as far as stride 16.
FLOPS_A_PIXEL = {"resnet18": 5.6e4, "resnet50": 1.3e5, "vgg16": 6.1e5, "mobilenetv3": 2e4}
#: The seconds that selective search takes on one core, at its default side.
SEARCH_SECONDS = 0.3
#: The shares of the minutes at which stages end.
SEARCH_ENDS, FINE_TUNING_ENDS, FEATURES_END, SVMS_END = 0.22, 0.6, 0.88, 0.94
HEAD_ALONE_RATE = 1e-3


class ProposalRecipe(DetectorRecipe):
    kind: ClassVar[Any] = ProposalDetector

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tiling:
            raise InputError("Tiles are for DETR, and for a Faster R-CNN that trains in one step.")
        self.tiling = False

    def new_model(self, data: DetectionData) -> ProposalDetector:
        most, crowd = crowding(data, None)
        count, regions, own = self.effort(data, crowd)
        return self.kind(
            data.class_names,
            self.backbone or "resnet18",
            weights=self.weights,
            proposer=choose_search(
                data, self.budget, 64 * round(count / 64) if count < 1900 else 2000
            ),
            region_assigner=TargetAssigner(layers.Matcher(), layers.BalancedSampler(regions, 0.33)),
            # A map of stride 16 needs larger objects than a pyramid does, and so does a warp.
            image_size=self.image_size or self.affordable_size(data, 1.6 * WANTED_OBJECT_SIDE),
            seed=self.seed,
            **self.caps(data, most),
            **own,
        )

    def effort(self, data: DetectionData, crowd: int) -> tuple[float, int, dict[str, Any]]:
        """Return the proposals and the sampled regions that the time allows, and further keywords."""
        count = min(max(100 * (self.budget.minutes or 30), 300), 2000)
        return count, min(max(64, round_up(5 * crowd)), 512), {}

    def adapted(self, model: ProposalDetector, data: DetectionData) -> ProposalDetector:
        model = super().adapted(model, data)
        search = model.proposer
        if (
            isinstance(search, SelectiveSearch)
            and search.object_sides != SelectiveSearch.object_sides
        ):
            sides = choose_search(data, self.budget, search.count).object_sides
            model.proposer = replace(search, object_sides=sides)
        return model

    def settle(self, model: ProposalDetector, data: DetectionData, is_new: bool) -> None:
        super().settle(model, data, is_new)
        if model.has_svms:
            scikit_learn()
        if isinstance(model.proposer, SelectiveSearch) and data[0].proposals is None:
            opencv()

    def describe(self, model: Any) -> dict[str, Any]:
        settings = super().describe(model)
        settings["caps"] += f", {model.region_assigner.sampler.count} sampled regions"
        return {**settings, "proposals": getattr(model.proposer, "__name__", model.proposer)}

    def score_start(
        self, run: Run, model: Any, images: DetectionData, changed: list[Any], few: bool
    ) -> None:
        if model.has_svms:
            changed = [
                *changed,
                (model.box_head, "one_versus_rest", model.box_head.one_versus_rest),
            ]
        super().score_start(run, model, images, changed, few=True)

    def train(self, run: Run, model: Any, data: DetectionData, validation: Any) -> None:
        """Search for proposals, and train on as many images as there was time to search."""

        def searched(images: DetectionData, until: float, name: str) -> DetectionData:
            found = model.with_proposals(images.classes_in_turn(self.seed))
            return images.subset(run.within(found, len(images), until, f"{name} proposals"))

        validation = (
            searched(validation, SEARCH_ENDS / 3, "validation") if validation else validation
        )
        data = searched(data, SEARCH_ENDS, "training")
        recall = proposal_recall([sample.proposals for sample in data], data)
        say(f"recall by proposals: {', '.join(f'{n} {r:.2f}' for n, r in recall['all'].items())}")
        if not model.has_svms:
            return self.fit(run, model, data, validation)

        self.fit(run, model, data, until=FINE_TUNING_ENDS)
        cached = fit_svms(
            model,
            data,
            lambda images: run.within(images, len(data), FEATURES_END, "features"),
            run.deadline(SVMS_END),
        )
        say(
            f"Fitted the SVMs and the box regression, from {cached / 1e6:.0f} MB of cached features."
        )
        if validation and not self.start_score:
            answers = model.stream(validation, min_score=0)
            found = list(run.within(answers, len(validation), 0.99, "validation"))
            if (validation := validation[: len(found)]).has_objects:
                say(
                    "val_ap {ap:.3f}  val_ap50 {ap50:.3f}".format(
                        **score_detections(found, validation)
                    )
                )


class FastRCNNRecipe(ProposalRecipe):
    kind = FastRCNN


class SPPNetRecipe(ProposalRecipe):
    kind = SPPNet

    def settle(self, model: Any, data: DetectionData, is_new: bool) -> None:
        self.rate = self.rate or (None if model.backbone.trainable else HEAD_ALONE_RATE)
        super().settle(model, data, is_new)


class RCNNRecipe(ProposalRecipe):
    kind = RCNN

    def effort(self, data: DetectionData, crowd: int) -> tuple[float, int, dict[str, Any]]:
        name = self.backbone if isinstance(self.backbone, str) else "resnet18"
        pixels = (
            60
            * (self.budget.minutes or 30)
            * devices.rough_flops()
            / FLOPS_A_PIXEL.get(name, 5.6e4)
        )
        # A warp grows once the run could afford a quarter of a million of them.
        side = max([48, *(side for side in (64, 96, 128, 160, 224) if pixels / side**2 > 2.5e5)])
        # A quarter of the time should describe the proposals of 200 images.
        return (
            np.clip(pixels / side**2 / 4 / min(len(data), 200), 128, 2000),
            32,
            {"warp_size": side},
        )

    def describe(self, model: RCNN) -> dict[str, Any]:
        return {**super().describe(model), "warp size": model.warp_size}


def choose_search(data: DetectionData, budget: Budget, count: int) -> SelectiveSearch:
    """Return a search that is fine enough for the small objects, if a sixth of the time allows it."""
    scales = np.array([math.prod(sample.size) ** -0.5 for sample in data])
    seconds = 10 * (budget.minutes or 30) * devices.cores() / min(len(data), 500)
    affordable = SelectiveSearch.side * math.sqrt(seconds / SEARCH_SECONDS)
    side = np.clip(min(18 / small_side(data, scales), affordable), 160, 400)
    least, most = np.percentile(np.sqrt(data.object_sides(scales)[0].prod(axis=1)), (0.5, 99.5))
    return SelectiveSearch(
        count, int(side), (round(float(least) / 1.4, 3), round(float(most) * 1.4, 3))
    )
