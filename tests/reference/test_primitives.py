import keras
import numpy as np
import pytest
import timm
import torch
import torchvision
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import keras_rcnn_tx as krt
from tests.frameworks import array, close, gradients, normal, random_boxes

pytestmark = pytest.mark.reference


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (krt.layers.RoIPooling((7, 5), 0.25), torchvision.ops.RoIPool((7, 5), 0.25)),
        (krt.layers.RoIAlign((7, 5), 0.25), torchvision.ops.RoIAlign((7, 5), 0.25, 2, True)),
        (krt.layers.RoIAlign(3, 0.25, 3, False), torchvision.ops.RoIAlign(3, 0.25, 3, False)),
    ],
    ids=["pool", "aligned", "unaligned"],
)
def test_roi_layers_equal_torchvision_gradients_included(ours, theirs):
    features, boxes = normal(2, 23, 61, 4), random_boxes(np.random.default_rng(0), (2, 300), 250)
    boxes[:, ::2] = boxes[:, ::2].round()  # Whole pixels fall on halves of a cell.
    tensor = torch.tensor(features, requires_grad=True)
    expected = (
        theirs(tensor.permute(0, 3, 1, 2), list(torch.tensor(boxes)))
        .permute(0, 2, 3, 1)
        .unflatten(0, (2, 300))
    )
    upstream = normal(*expected.shape, seed=1)
    expected.backward(torch.tensor(upstream))
    close(ours(features, boxes), expected.detach(), 1e-4)
    [gradient] = gradients(
        lambda f: keras.ops.sum(ours(f, boxes) * keras.ops.array(upstream)), [features]
    )
    close(gradient, tensor.grad, 1e-4)


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.5, 0.7])
def test_nms_keeps_exactly_torchvisions_boxes(threshold):
    rng = np.random.default_rng(0)
    # Small whole boxes give overlaps right on the threshold, and rounded scores give ties.
    boxes = np.stack([random_boxes(rng, (1500,), 500), random_boxes(rng, (1500,), 20).round()])
    scores = rng.random((2, 1500)).round(2).astype("float32")
    for row, found in enumerate(array(krt.ops.nms(boxes, scores, threshold, 1500))):
        expected = torchvision.ops.nms(
            torch.tensor(boxes[row]), torch.tensor(scores[row]), threshold
        )
        assert found[found >= 0].tolist() == expected.tolist()


def test_attention_equals_torch():
    theirs = torch.nn.MultiheadAttention(12, 3, batch_first=True)
    for bias in (theirs.in_proj_bias, theirs.out_proj.bias):
        torch.nn.init.normal_(bias)
    inputs = zip(theirs.in_proj_weight.chunk(3), theirs.in_proj_bias.chunk(3), strict=True)
    weights = [w.detach().numpy() for pair in (*inputs, theirs.out_proj.parameters()) for w in pair]
    query, key, value = (normal(2, 5, 12, seed=seed) for seed in range(3))
    ours, real = krt.layers.MultiHeadAttention(3, 4), np.arange(5) < np.array([[5], [3]])
    ours(query, value, key)
    ours.set_weights(weights)
    masks = {
        "key_padding_mask": torch.tensor(~real),
        "attn_mask": torch.ones(5, 5, dtype=bool).triu(1),
    }
    with torch.no_grad():
        expected = theirs(
            *map(torch.tensor, (query, key, value)), average_attn_weights=False, **masks
        )
        close(ours(query, value, key, value_mask=real, use_causal_mask=True), expected[0])
    close(
        ours(
            query, value, key, value_mask=real, use_causal_mask=True, return_attention_scores=True
        )[1],
        expected[1],
    )


@pytest.mark.parametrize("name", krt.models.backbones.BACKBONES)
def test_imagenet_backbones_equal_timm(name):
    theirs = timm.create_model(
        krt.models.backbones.BACKBONES[name][1].removeprefix("timm/"), pretrained=True
    ).eval()
    image = np.random.default_rng(0).uniform(0, 255, (1, 64, 96, 3)).astype("float32")
    mean, std = (np.array(theirs.pretrained_cfg[key], "float32") for key in ("mean", "std"))
    with torch.no_grad():
        expected = theirs.forward_features(
            torch.tensor((image / 255 - mean) / std).permute(0, 3, 1, 2)
        )
    close(
        krt.models.load_backbone(name)(image)[-1],
        expected.permute(0, 2, 3, 1),
        1e-4 * expected.max().item(),
    )


def test_coco_ap_equals_pycocotools():
    rng, samples, found, objects, results = np.random.default_rng(0), [], [], [], []
    for image in range(1, 21):
        boxes, labels, crowd = (
            random_boxes(rng, (6,), 300),
            rng.integers(0, 3, 6),
            rng.random(6) < 0.2,
        )
        guesses = np.tile(boxes, (3, 1)) * rng.uniform(0.97, 1.03, (18, 1)).astype("float32")
        samples.append(krt.data.Sample(None, (500, 500), boxes, labels, crowd, crowd))
        found.append(
            krt.data.Detections(
                guesses, rng.integers(0, 3, 18), rng.random(18), tuple("abc"), (500, 500)
            )
        )
        for target, rows, extras in (
            (objects, samples[-1], crowd),
            (results, found[-1], found[-1].scores),
        ):
            for box, label, extra in zip(
                rows.boxes.tolist(), rows.labels.tolist(), extras.tolist(), strict=True
            ):
                bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
                entry = {
                    "id": len(target) + 1,
                    "image_id": image,
                    "category_id": label,
                    "bbox": bbox,
                    "area": bbox[2] * bbox[3],
                }
                target.append({**entry, "iscrowd" if target is objects else "score": extra})
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(1, 21)],
        "categories": [{"id": k} for k in range(3)],
        "annotations": objects,
    }
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    for stage in (theirs.evaluate, theirs.accumulate, theirs.summarize):
        stage()
    ours = krt.evaluation.score_detections(found, krt.data.DetectionData(samples, list("abc")))
    names = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar")
    close(np.array([ours[name] for name in names]), theirs.stats[[0, 1, 2, 3, 4, 5, 8]], 1e-6)
