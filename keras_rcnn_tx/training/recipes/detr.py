"""How DETR is trained."""

from typing import Any

from keras_rcnn_tx import backend, pretrained
from keras_rcnn_tx.data import DetectionData
from keras_rcnn_tx.models import DETR, ResNet
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.training.optimizers import LayerwiseAdamW
from keras_rcnn_tx.training.recipes.detector import DetectorRecipe

PRETRAINED = "facebook/detr-resnet-50"
NEW_CLASSES_WEIGHT = 10.0


class DETRRecipe(DetectorRecipe):
    kind = DETR

    def new_model(self, data: DetectionData) -> DETR:
        """DETR takes hundreds of epochs to learn to look, so it starts from COCO unless told not to."""
        if self.backbone is None and self.weights == "imagenet":
            return self.adapted(pretrained.load(PRETRAINED), data)
        model = DETR(
            data.class_names,
            self.backbone or "resnet50",
            weights=self.weights,
            image_size=(800, 1333),
        )
        return self.adapted(model, data)

    def adapted(self, model: DETR, data: DetectionData) -> DETR:
        new_classes = set(data.class_names) - set(model.class_names)
        model = super().adapted(model, data)
        if (most := self.most_objects(model, data)) > model.queries:
            raise InputError(
                f"This DETR finds up to {model.queries} objects, but an image has {most}. Use a "
                "Faster R-CNN."
            )
        model.auxiliary_losses = True  # Six times the signal, for little more time.
        if new_classes:  # It finds boxes already, and their losses would drown out the classes'.
            model.class_loss_weight = NEW_CLASSES_WEIGHT
        if self.budget.minutes and not backend.gpu():  # A few epochs are too few to overfit in.
            model.dropout = 0.0
            trunk = model.backbone
            if isinstance(trunk, ResNet) and not trunk.get_layer("conv1").trainable:
                model.freeze("layer2_*")  # Its gradients are the dearest, and matter least.
        return model

    def settle(self, model: DETR, data: DetectionData, is_new: bool) -> None:
        super().settle(model, data, is_new=False)  # It is fine-tuned, as a rule.

    def optimizer(self, model: DETR, kind: Any = LayerwiseAdamW, **own: Any) -> Any:
        """As in the paper, the backbone learns slowly. New classes have far to go."""
        factors = {weight.path: 0.2 for weight in model.backbone.trainable_weights}
        factors |= {weight.path: 20 for weight in model.head.classifier.weights}
        return super().optimizer(model, kind, factors=factors)
