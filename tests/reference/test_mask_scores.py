"""Mask and keypoint AP, from files to scores, beside pycocotools."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import keras_rcnn_tx as krt
from keras_rcnn_tx.runtime.keypoints import COCO_PERSON
from keras_rcnn_tx.runtime.transform import Transform

pytestmark = pytest.mark.reference


def write_people(folder, names, rng):
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 1, "name": "a", "keypoints": names}],
    }
    for image in range(1, 9):
        Image.new("RGB", (200, 150)).save(folder / f"{image}.png")
        document["images"].append(
            {"id": image, "file_name": f"{image}.png", "height": 150, "width": 200}
        )
        for _ in range(4):
            angles, centre = np.sort(rng.uniform(0, 6.28, 9)), rng.uniform(45, (155, 105))
            ring = (
                centre + rng.uniform(15, 44, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
            ).round(2)
            seen = rng.integers(0, 3, (len(names), 1)) * (rng.random() < 0.9)
            points = np.hstack([centre + rng.uniform(-15, 15, (len(names), 2)), seen]) * (seen > 0)
            document["annotations"].append(
                {
                    "id": len(document["annotations"]) + 1,
                    "image_id": image,
                    "category_id": 1,
                    "iscrowd": int(rng.random() < 0.1),
                    "area": float(np.ptp(ring, axis=0).prod() / 2),
                    "bbox": [*ring.min(axis=0), *np.ptp(ring, axis=0)],
                    "segmentation": [ring.ravel().tolist()],
                    "keypoints": points.ravel().tolist(),
                    "num_keypoints": int((seen > 0).sum()),
                }
            )
    (folder / "people.json").write_text(json.dumps(document))
    return folder / "people.json"


@pytest.mark.parametrize("names", [list(COCO_PERSON), ["head", "tail"]], ids=["person", "other"])
def test_mask_and_keypoint_ap_equal_pycocotools(names, tmp_path):
    rng = np.random.default_rng(0)
    data = krt.data.load_detection(labels := write_people(tmp_path, names, rng))
    found = []
    for s in data:
        right = krt.data.Detections(s.boxes, s.labels, rng.random(4).round(4), ("a",), s.size)
        right = replace(right, cutouts=s.cutouts, keypoints=s.keypoints, skeleton=s.skeleton)
        found.append(right.moved(Transform(s.size, shift=rng.uniform(-4, 4, 2))))
    scores = krt.evaluation.score_detections(found, data)
    krt.data.write_detections(
        tmp_path / "found.json", "coco", [s.image for s in data], found, ids_from=data
    )
    truth = COCO(labels)
    for entry, mask in zip(truth.imgToAnns[1], data[0].masks, strict=True):
        np.testing.assert_array_equal(mask, truth.annToMask(entry))
    for kind, name in (("segm", "mask"), ("keypoints", "keypoint")):
        theirs = COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), kind)
        if len(names) == 2:
            theirs.params.kpt_oks_sigmas = np.full(2, 0.1)
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
        assert 0.05 < theirs.stats[0] < 0.95
        assert [scores[f"{name}_ap{end}"] for end in ("", "50", "75")] == pytest.approx(
            theirs.stats[:3]
        )
