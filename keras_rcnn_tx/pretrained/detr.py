"""transformers' `DetrForObjectDetection`."""

import collections

from keras_rcnn_tx.models import DETR
from keras_rcnn_tx.pretrained import resnet
from keras_rcnn_tx.pretrained.blocks import fill_stack
from keras_rcnn_tx.pretrained.repository import Repository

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


def load(repository: Repository) -> DETR:
    repository.require(
        dilation=False,
        position_embedding_type="sine",
        activation_function="relu",
        decoder_attention_heads=repository["encoder_attention_heads"],
    )
    checkpoint = repository.checkpoint().renamed(RENAMES)
    count = len(checkpoint["class_labels_classifier.bias"]) - 1
    labels = [repository.config.get("id2label", {}).get(str(i), str(i)) for i in range(count)]
    repeats = collections.Counter(labels)  # COCO's unused ids are all called "N/A".
    sizes = {"shortest_edge": 800, "longest_edge": 1333}
    if repository.has("preprocessor_config.json"):
        settings = repository.json("preprocessor_config.json")
        size = settings.get("size", {})
        sizes |= (
            size
            if isinstance(size, dict)
            else {"shortest_edge": size, "longest_edge": settings.get("max_size", 1333)}
        )

    model = DETR(
        [name if repeats[name] == 1 else f"{name} {i}" for i, name in enumerate(labels)],
        resnet.load(checkpoint, "backbone.", (32,)),
        width=repository["d_model"],
        num_heads=repository["encoder_attention_heads"],
        ff_width=repository["encoder_ffn_dim"],
        encoder_layers=repository["encoder_layers"],
        decoder_layers=repository["decoder_layers"],
        queries=repository["num_queries"],
        dropout=repository["dropout"],
        auxiliary_losses=repository["auxiliary_loss"],
        norm_between_blocks=repository["auxiliary_loss"],
        image_size=(sizes["shortest_edge"], sizes["longest_edge"]),
        category_ids=range(count),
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
