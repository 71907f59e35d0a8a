"""Save a small model of every family in tests/released/, with its answers. Run it for a release."""

import json
from pathlib import Path

import keras
import numpy as np

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import SHAPES, draw_scenes, write_sentences
from keras_rcnn_tx.runtime.arrays import to_numpy

FOLDER = Path(__file__).parents[1] / "tests/released"
PROPOSALS = [[0, 0, 20, 20], [10, 4, 30, 22], [18, 2, 38, 16], [2, 8, 16, 23]]
#: The vocabulary has all their letters, so no word of them is copied.
LINES = ["We have seen two red stars.", "", "He sees a star. We see two circles."]


def detectors():
    layers, models = krt.layers, krt.models
    shared = {"image_size": (32, 64), "max_detections": 6}

    def trunk(*strides):
        return models.ResNet(10, strides, width=2)

    def rpn(sizes, strides):
        return layers.RPN(layers.Anchors(sizes, [0.5, 1], strides), 4, candidates=20, proposals=8)

    def modern(backbone, **more):
        pyramid, head = layers.FeaturePyramid(4), layers.BoxHead(3, [8])
        parts = {"pyramid": pyramid, "rpn": rpn([[10], [18]], [8, 16]), "box_head": head}
        return models.FasterRCNN(SHAPES, backbone, **parts, **shared, **more)

    yield "faster-rcnn", modern(trunk(8, 16))
    branch = keras.Sequential([keras.layers.Reshape((-1, 7 * 7 * 4)), layers.Linear(2)])
    tiling = krt.data.Tiling(64, 16)
    yield "faster-rcnn-tiles", modern(trunk(8, 16), tiling=tiling, branches={"size": branch})
    own = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(4, 8, 8)])
    own = models.KerasBackbone(own, mean=(100, 110, 120), std=(60, 50, 40), bgr=True)
    parts = {"form": "paper", "rpn": rpn([[10, 18]], [8]), "box_head": layers.BoxHead(3, [8])}
    yield "faster-rcnn-paper", models.FasterRCNN(SHAPES, own, **parts, **shared)
    yield "fast-rcnn", models.FastRCNN(SHAPES, trunk(4), box_head=layers.BoxHead(3, [8]), **shared)
    for name, kind, more in (
        ("sppnet", models.SPPNet, {}),
        ("rcnn", models.RCNN, {"warp_size": 8}),
    ):
        model = kind(SHAPES, trunk(4), box_head=layers.SVMHead(3, [8]), **shared, **more)
        model.box_head.one_versus_rest = True
        yield name, model
    sizes = {"width": 8, "num_heads": 2, "ff_width": 8, "encoder_layers": 1, "decoder_layers": 1}
    yield "detr", models.DETR(SHAPES, trunk(16), queries=6, **sizes, **shared)


def translators(tokenizer):
    layers, models = krt.layers, krt.models
    sizes = {"width": 16, "num_heads": 2, "ff_width": 16, "encoder_layers": 1, "decoder_layers": 1}
    yield "transformer", models.Transformer(tokenizer, prefix="to: ", **sizes)
    like_t5 = {
        "attention": layers.MultiHeadAttention(2, 4, use_bias=False, scale=1.0),
        "feed_forward": layers.FeedForward(16, "gelu_tanh", use_bias=False, gated=True),
        "add_norm": layers.AddNorm(0.0, pre_norm=True, rms=True),
        "positions": layers.RelativePositionBias(2),
        "tie_output": False,
        "stop_early": True,
    }
    yield "transformer-t5", models.Transformer(tokenizer, **like_t5, **sizes)
    yield "lstm", models.LSTMTranslator(tokenizer, width=16)


def graph_inputs(model):
    if isinstance(model, krt.models.Translator):
        return {"source": [[5, 6, 2]], "target": [[1, 4]]}
    images = {"images": draw_scenes(1, (96, 160))[0].image[None, ::4, ::4].tolist()}
    return images | ({"proposals": [PROPOSALS]} if hasattr(model, "proposer") else {})


def graph_answers(model, inputs):
    arrays = {name: np.array(value, "int32") for name, value in inputs.items()}
    outputs = model.predict_on_batch(arrays["images"] if len(arrays) == 1 else arrays)
    return outputs if isinstance(outputs, dict) else {"logits": outputs}


def whole_answers(model, inputs):
    """Return what `detect` or `translate` gives, which also depends on the saved settings."""
    if isinstance(model, krt.models.Translator):
        return {"lines": model.translate(LINES)}
    image = np.array(inputs["images"][0], "uint8").repeat(2, 0).repeat(2, 1)
    given = {"proposals": [2 * np.array(PROPOSALS)]} if "proposals" in inputs else {}
    answers = {}
    for bits, pixels in ((8, image), (16, image.astype("uint16") * 200)):
        [found] = model.detect([pixels], **given)
        columns = {"boxes": found.boxes, "labels": found.labels, "scores": found.scores}
        answers |= {f"{bits}-bit {name}": column[:6] for name, column in columns.items()}
    return answers


def save(name, model):
    path = FOLDER / f"{krt.__version__}-{name}.keras"
    model.save(path)
    inputs = graph_inputs(model)
    answers = {"graph": graph_answers(model, inputs), "whole": whole_answers(model, inputs)}
    text = json.dumps(
        {"inputs": inputs, **answers},
        default=lambda array: to_numpy(array).astype(float).round(6).tolist(),
        separators=(",", ":"),
    )
    path.with_suffix(".json").write_text(text + "\n", "utf-8")


def main():
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    for name, model in detectors():
        for weight in model.trainable_weights:  # Scores that are far apart keep their order.
            weight.assign(weight.numpy() + rng.normal(0, 0.1, weight.shape).astype("float32"))
        save(name, model)
    pairs = write_sentences(1000)
    for name, model in translators(krt.data.Tokenizer.train(pairs, 400)):
        model.compile(keras.optimizers.Adam(0.01))
        model.fit(model.batches(pairs, True, 500), epochs=25, verbose=0)
        if name != "transformer":  # One file keeps its optimizer's state.
            model.compile("adam")
        save(name, model)


if __name__ == "__main__":
    main()
