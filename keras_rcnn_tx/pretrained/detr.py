"""transformers' `DetrForObjectDetection`."""

import collections
import re

from keras_rcnn_tx.models import DETR
from keras_rcnn_tx.models.detection.set_loss import BOX_WEIGHT, GIOU_WEIGHT, NO_OBJECT_WEIGHT
from keras_rcnn_tx.pretrained import detr_processor, resnet
from keras_rcnn_tx.pretrained.blocks import check_stacks, fill_stack
from keras_rcnn_tx.pretrained.repository import Repository
from keras_rcnn_tx.runtime.errors import InputError

#: Other versions of transformers, and its own ResNet, give the same tensors other names.
RENAMES = (
    (r"^model\.backbone\.(conv_encoder\.)?model\.", "backbone."),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.mlp\.fc", ".fc"),
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    (r"encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda m: f".conv{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda m: f".bn{int(m[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)
#: The weights of the matching and of the losses, as `set_loss` has them.
LOSS_SETTINGS = {
    "class_cost": 1,
    "bbox_cost": BOX_WEIGHT,
    "giou_cost": GIOU_WEIGHT,
    "bbox_loss_coefficient": BOX_WEIGHT,
    "giou_loss_coefficient": GIOU_WEIGHT,
    "eos_coefficient": NO_OBJECT_WEIGHT,
}


def load(repository: Repository) -> DETR:
    repository.require(
        architectures=["DetrForObjectDetection"],
        dilation=False,
        position_embedding_type="sine",
        activation_function="relu",
        num_channels=3,
    )
    check_stacks(repository, **LOSS_SETTINGS)
    _check_backbone(repository)
    processing = detr_processor.read(repository)
    checkpoint = repository.checkpoint().renamed(RENAMES)
    count = len(checkpoint["class_labels_classifier.bias"]) - 1
    labels = [(repository.config.get("id2label") or {}).get(str(i), str(i)) for i in range(count)]
    repeats = collections.Counter(labels)  # COCO's unused ids are all called "N/A".

    model = DETR(
        [name if repeats[name] == 1 else f"{name} {i}" for i, name in enumerate(labels)],
        resnet.load(checkpoint, "backbone.", (32,), **processing.normalization),
        width=repository["d_model"],
        num_heads=repository["encoder_attention_heads"],
        ff_width=repository["encoder_ffn_dim"],
        encoder_layers=repository["encoder_layers"],
        decoder_layers=repository["decoder_layers"],
        queries=repository["num_queries"],
        dropout=repository["dropout"],
        auxiliary_losses=repository["auxiliary_loss"],
        norm_between_blocks=repository["auxiliary_loss"],
        category_ids=range(count),
        **processing.geometry,
    )
    checkpoint.fill_conv(model.projection, "model.input_projection")
    fill_stack(checkpoint, model.encoder, "model.encoder")
    fill_stack(checkpoint, model.head.decoder, "model.decoder")
    checkpoint.fill(model.head.decoder.norm, "model.decoder.layernorm")
    checkpoint.assign(model.head.embeddings, "model.query_position_embeddings.weight")
    checkpoint.fill(model.head.classifier, "class_labels_classifier")
    for index, layer in enumerate(model.head.regressor):
        checkpoint.fill(layer, f"bbox_predictor.layers.{index}")
    checkpoint.finish(model)
    return model


def _check_backbone(repository: Repository) -> None:
    """Refuse what its tensors would not show: another stride, pooling or activation."""
    config = repository.config
    backbone = config.get("backbone_config") or {
        **(config.get("backbone_kwargs") or {}),
        "backbone": config.get("backbone"),
    }
    repository.require(
        backbone,
        output_stride=32,
        num_channels=3,
        hidden_act="relu",
        downsample_in_first_stage=False,
        downsample_in_bottleneck=False,
    )
    name = backbone.get("backbone") or backbone.get("model_type", "resnet")
    if not re.fullmatch(r"(.*/)?(tv_)?resnet-?\d*(\..*)?", name):
        raise InputError(f"{repository.source} has the backbone {name!r}, not a plain ResNet.")
