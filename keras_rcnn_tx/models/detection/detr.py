"""DETR (Carion et al., 2020): a Transformer that turns a feature map into a set of boxes.

    image → backbone → projection → tokens → encoder → decoder of queries → a class and a box each

Shapes: B images, S cells, Q queries, D channels, K classes.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.fixed_padding import FixedPadding
from keras_rcnn_tx.layers.query_head import QueryHead
from keras_rcnn_tx.layers.stacks import Decoder, Encoder
from keras_rcnn_tx.models.backbones import load_backbone
from keras_rcnn_tx.models.detection import set_loss
from keras_rcnn_tx.models.detection.detector import Detector, checked_class_names
from keras_rcnn_tx.models.parts import named_layers, seeded
from keras_rcnn_tx.ops.boxes import box_limits
from keras_rcnn_tx.runtime.images.resizing import ProcessorResize, Resize
from keras_rcnn_tx.serialization import register


@register
class DETR(Detector):
    """A backbone, an encoder over its last map, and a decoder of `queries` objects, with no NMS.

    From ImageNet weights alone it needs hundreds of epochs; `pretrained.load` gives one to
    fine-tune. With `auxiliary_losses`, every decoder block is trained to give the answer.
    `norm_between_blocks` normalises what each block hands on, as transformers does, unlike the
    paper, in models with those losses. `losses` replaces or adds to "class_loss", "box_loss" and
    "giou_loss", with functions of `Matches`; `class_loss_weight` multiplies the first.
    For further keywords see `Detector`.

    Three keywords follow the image processor of a model from transformers. `resizing` holds those
    of `ProcessorResize`. Images are padded with the mean colour to `padded_size`, a height and a
    width, and with `boxes_on_padding` the boxes are learned as shares of that and not of the image.

    >>> model = DETR(["cat"], "resnet18", weights=None, width=16, encoder_layers=1, decoder_layers=1)
    >>> model.queries, model.nms_threshold
    (100, None)
    """

    def __init__(
        self,
        class_names: Sequence[str],
        backbone: str | keras.Model = "resnet50",
        *,
        weights: str | os.PathLike[str] | None = "imagenet",
        width: int = 256,
        num_heads: int = 8,
        ff_width: int = 2048,
        encoder_layers: int = 6,
        decoder_layers: int = 6,
        queries: int = 100,
        dropout: float = 0.1,
        auxiliary_losses: bool = True,
        norm_between_blocks: bool = False,
        class_loss_weight: float = 1.0,
        losses: Mapping[str, Callable[[set_loss.Matches], Tensor]] | None = None,
        resizing: Mapping[str, Any] | None = None,
        padded_size: Sequence[int] | None = None,
        boxes_on_padding: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        class_names = checked_class_names(class_names)
        losses = {
            "class_loss": set_loss.set_class_loss,
            "box_loss": set_loss.set_box_loss,
            "giou_loss": set_loss.set_giou_loss,
            **(losses or {}),
        }
        with seeded(seed):
            trunk = load_backbone(backbone, weights, (32,))
            attention = layers.MultiHeadAttention(num_heads, width // num_heads)
            block = attention, layers.FeedForward(ff_width), layers.AddNorm(dropout)
            decoder = Decoder(
                layers.DecoderBlock(*block, causal=False),
                decoder_layers,
                final_norm=True,
                norm_between=norm_between_blocks,
                name="decoder",
            )
            padding = None
            if padded_size:
                colour = getattr(trunk, "mean", (0, 0, 0))
                padding = FixedPadding(padded_size, colour, trunk.strides[-1], name="padding")
            parts = (
                layers.Canvas(1, name="canvas"),
                padding,
                trunk,
                layers.ConvBlock(width, name="projection"),
                layers.ImageTokens(trunk.strides[-1], name="tokens"),
                Encoder(layers.EncoderBlock(*block), encoder_layers, name="encoder"),
            )
            head = QueryHead(decoder, queries, len(class_names), name="head")
            images = keras.Input((None, None, 3), dtype="float32", name="images")
            *encoded, size, grown = _encode(images, *parts)
            boxes, scores = head(*encoded, grown if boxes_on_padding else size)
        kwargs = {"name": "detr", "nms_threshold": None, "max_detections": queries, **kwargs}
        super().__init__(images, (boxes, scores, size), list(losses), class_names, **kwargs)

        self.canvas, self.padding, self.backbone, self.projection, self.tokens, self.encoder = parts
        self.head = head
        self.width = width
        self.num_heads = num_heads
        self.ff_width = ff_width
        self.encoder_layers = encoder_layers
        self.decoder_layers = decoder_layers
        self.queries = queries
        self.auxiliary_losses = auxiliary_losses
        self.norm_between_blocks = norm_between_blocks
        self.class_loss_weight = class_loss_weight
        self.loss_functions = losses
        self.resizing = dict(resizing) if resizing else None
        self.boxes_on_padding = boxes_on_padding
        self.seed = seed

    def _choose_size(self, sides: tuple[int, int]) -> None:
        """New sides keep each image's shape, and any padding follows them."""
        if self.resizing:
            self.resizing = {**self.resizing, "rule": "edges"}
        if self.padding:
            zoom = sides[1] / self.resize.long
            self.padding.size = tuple(round(side * zoom) for side in self.padding.size)
            self.forget_compiled_functions()
        super()._choose_size(sides)

    def let_size_follow_training(self) -> None:
        # A fixed frame was chosen by whoever tuned the checkpoint, and only they should change it.
        if not self.padding and (self.resizing or {}).get("rule", "edges") == "edges":
            super().let_size_follow_training()

    @property
    def resize(self) -> Resize:
        plain = super().resize
        return ProcessorResize(*plain.sides, **self.resizing) if self.resizing else plain

    @property
    def padded_size(self) -> tuple[int, ...] | None:
        return self.padding.size if self.padding else None

    @property
    def dropout(self) -> float:
        """The rate in every Add & Norm. It can be changed."""
        return self.encoder.block.add_norm.dropout

    @dropout.setter
    def dropout(self, rate: float) -> None:
        for _, layer in named_layers(self):
            if isinstance(layer, layers.AddNorm):
                layer.dropout = layer.drop.rate = rate
        self.forget_compiled_functions()

    def image_losses(
        self, images: Tensor, targets: dict[str, Tensor], training: bool | None
    ) -> dict[str, Tensor]:
        parts = (
            self.canvas,
            self.padding,
            self.backbone,
            self.projection,
            self.tokens,
            self.encoder,
        )
        memory, positions, inside, size, grown = _encode(images, *parts)
        size = grown if self.boxes_on_padding else size
        logits, boxes = self.head.predictions(memory, positions, inside, self.auxiliary_losses)
        # Each block's answers are matched like those of one more batch of the same images.
        blocks = self.decoder_layers if self.auxiliary_losses else 1
        logits, boxes = (ops.reshape(x, (-1, self.queries, x.shape[-1])) for x in (logits, boxes))
        targets = {**targets, "boxes": targets["boxes"] / box_limits(size)}
        targets = {key: ops.concatenate([value] * blocks, axis=0) for key, value in targets.items()}
        matches = set_loss.match_queries(logits, boxes, targets)
        return {
            name: ops.sum(ops.reshape(loss(matches), (blocks, -1)), axis=0)
            * (self.class_loss_weight if name == "class_loss" else 1)
            for name, loss in self.loss_functions.items()
        }

    def class_rows(self) -> list[tuple[layers.Linear, np.ndarray]]:
        return [(self.head.classifier, np.arange(len(self.class_names))[:, None])]


def _encode(images: Tensor, *parts: Any) -> Any:
    """Return the memory [B, S, D], its positions and mask, and the images' true and padded sizes."""
    canvas, padding, backbone, projection, tokens, encoder = parts
    images, size, _ = canvas(images)
    images, grown, covered = padding(images, size) if padding else (images, size, size)
    sequence, positions, inside = tokens(projection(backbone(images)[-1]), covered)
    return encoder(sequence, mask=inside, positions=positions), positions, inside, size, grown
