import os

import numpy as np
import pytest
import torch
import transformers
from matplotlib import cbook
from torchvision.models import detection, get_model_weights, resnet50
from torchvision.ops import FrozenBatchNorm2d

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli.arguments import parser
from keras_rcnn_tx.cli.models import open_model
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.weights import torchvision_files
from tests.frameworks import array, close

pytestmark = pytest.mark.reference


@pytest.fixture(scope="module")
def photo():
    """The public-domain portrait that comes with Matplotlib."""
    return krt.data.read_image(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))


def as_tensor(image):
    return torch.tensor(np.asarray(image) / 255, dtype=torch.float32).permute(2, 0, 1)


def briefly_trained(build, **options):
    """Return a torchvision model whose scores are spread out, not all nearly tied."""
    torch.manual_seed(0)
    small = {"min_size": 96, "max_size": 128, "box_batch_size_per_image": 16}
    model, scenes = (
        build(weights=None, weights_backbone=None, num_classes=4, **small, **options),
        draw_scenes(2, details=True),
    )
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None  # The plain mean, so that a few steps give usable statistics.
            torch.nn.init.constant_(module.weight, 0.2 if name.endswith("bn3") else 1)
    optimizer = torch.optim.SGD(model.parameters(), 2e-3)
    targets = [
        {"boxes": torch.tensor(s.boxes), "labels": torch.tensor(s.labels).long() + 1}
        | {"masks": torch.tensor(s.masks), "keypoints": torch.tensor(s.keypoints)}
        for s in scenes
    ]
    for _ in range(3):
        optimizer.zero_grad()
        sum(model([as_tensor(s.image) for s in scenes], targets).values()).backward()
        optimizer.step()
    return model.eval()


@pytest.mark.parametrize(
    "build",
    [detection.fasterrcnn_resnet50_fpn, detection.fasterrcnn_resnet50_fpn_v2],
    ids=["v1", "v2"],
)
def test_an_imported_faster_rcnn_gives_torchvisions_detections(build, photo, tmp_path):
    theirs = briefly_trained(build)
    torch.save({"model": theirs.state_dict(), "epoch": 1}, tmp_path / "model.pth")
    ours = krt.pretrained.load(tmp_path / "model.pth", image_size=(160, 290))
    theirs.transform.min_size, theirs.transform.max_size = (160,), 290
    theirs.rpn._post_nms_top_n["testing"] = ours.rpn.proposals = 100  # for the test's speed
    images = [photo, photo.crop((0, 90, 512, 301)), photo.crop((100, 0, 301, 300))]
    for image, found in zip(images, ours.detect(images), strict=True):
        with torch.no_grad():
            [expected] = theirs([as_tensor(image)])
        assert len(found) == len(expected["labels"]) > 10
        # Scores that differ in the seventh digit may swap places, so pair the boxes up first.
        other_class = 1e3 * (found.labels + 1 != expected["labels"].numpy()[:, None])
        order = (
            abs(found.boxes - expected["boxes"].numpy()[:, None]).max(-1) + other_class
        ).argmin(1)
        assert [int(found.names[i]) for i in order] == expected["labels"].tolist()
        close(found.boxes[order], expected["boxes"], 0.1)
        close(found.scores[order], expected["scores"], 1e-3)


@pytest.mark.parametrize(
    "kind", ["maskrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn_v2", "keypointrcnn_resnet50_fpn"]
)
def test_imported_heads_give_torchvisions_masks_and_keypoints(kind, photo, tmp_path):
    options = {"num_keypoints": 3} if "keypoint" in kind else {}
    theirs = briefly_trained(getattr(detection, kind), **options)
    torch.save(theirs.state_dict(), tmp_path / "model.pth")
    ours = krt.pretrained.load(tmp_path / "model.pth", image_size=(192, 290))
    theirs.transform.min_size, theirs.transform.max_size = (192,), 290
    theirs.rpn._post_nms_top_n["testing"] = ours.rpn.proposals = 30  # for the test's speed
    theirs.roi_heads.detections_per_img = ours.max_detections = 7
    [found] = ours.detect([photo])
    with torch.no_grad():
        [expected] = theirs([as_tensor(photo)])
    found = found[abs(found.boxes - expected["boxes"].numpy()[:, None]).max(-1).argmin(1)]
    assert len(found) == 7
    if options:
        close(found.keypoints[..., :2], expected["keypoints"][..., :2], 0.5)
        return
    masks = expected["masks"][:, 0].numpy() > 0.5
    assert masks.any(axis=(1, 2)).sum() > 3
    assert ((found.masks & masks).sum((1, 2)) >= 0.99 * (found.masks | masks).sum((1, 2))).all()


def test_the_named_files_are_torchvisions():
    for name, checksum in torchvision_files.CHECKSUMS.items():
        address = f"{torchvision_files.ADDRESS}{name}_coco-{checksum}.pth"
        assert get_model_weights(name).COCO_V1.url == address
    names = detection.KeypointRCNN_ResNet50_FPN_Weights.COCO_V1.meta["keypoint_names"]
    assert list(krt.pretrained.torchvision_heads.PERSON.names) == names


def test_a_model_tuned_from_v1s_coco_weights_keeps_their_epsilon(tmp_path, capsys):
    frozen = resnet50(norm_layer=FrozenBatchNorm2d)
    theirs = detection.FasterRCNN(detection.backbone_utils._resnet_fpn_extractor(frozen, 3), 3)
    path = tmp_path / "model.pth"
    torch.save({"model": theirs.state_dict(), "best": np.float64(0.5), "out": tmp_path}, path)
    assert krt.pretrained.load(path).backbone.epsilon == 0
    assert "--batch-norm-epsilon 1e-5" in capsys.readouterr().err
    args = parser().parse_args(["detect", str(path), "a.jpg", "--batch-norm-epsilon", "1e-5"])
    assert open_model(args).backbone.epsilon == 1e-5


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "model.pth")
    with pytest.raises(krt.InputError, match="more than tensors"):
        krt.pretrained.load(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_the_coco_names_are_torchvisions():
    expected = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:]
    assert krt.pretrained.torchvision_rcnn.COCO_NAMES.replace("-", "N/A").split(",") == expected


def normalized(pixels):
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return ((torch.tensor(pixels) / 255 - mean) / std).permute(0, 3, 1, 2)


def test_detr_gives_transformers_detections(photo):
    ours = krt.pretrained.load("facebook/detr-resnet-50", image_size=(224, 320))
    theirs = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    with torch.no_grad():
        outputs = theirs(normalized(ours.resize(photo)[None]))
    scores, labels = outputs.logits[0].softmax(-1)[:, :-1].max(-1)
    best, [found] = scores.argsort(descending=True)[:5], ours.detect(photo, min_score=0)
    assert found.names[:5] == [theirs.config.id2label[label] for label in labels[best].tolist()]
    assert "person" in found.names[:5]
    close(found.scores[:5], scores[best], 1e-3)
    corners = transformers.image_transforms.center_to_corners_format(outputs.pred_boxes[0, best])
    close(found.boxes[:5], corners.clip(0, 1) * torch.tensor(photo.size * 2), 0.1)


@pytest.mark.parametrize("auxiliary", [False, True])
def test_the_detr_loss_equals_transformers(auxiliary, tmp_path):
    theirs = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", auxiliary_loss=auxiliary
    ).eval()
    theirs.save_pretrained(tmp_path)
    ours, scenes = krt.pretrained.load(tmp_path), draw_scenes(2, (224, 288))
    images = np.stack([scene.image for scene in scenes]).astype("float32")
    targets, labels = (
        {"boxes": np.zeros((2, 4, 4), "float32"), "labels": np.full((2, 4), -1, "int32")},
        [],
    )
    for row, scene in enumerate(scenes):
        count = len(scene.labels)
        targets["boxes"][row, :count], targets["labels"][row, :count] = (
            scene.boxes,
            scene.labels + 1,
        )
        centres = transformers.image_transforms.corners_to_center_format(
            torch.tensor(scene.boxes) / torch.tensor([288, 224] * 2)
        )
        labels.append({"class_labels": torch.tensor(scene.labels).long() + 1, "boxes": centres})
    with torch.no_grad():
        expected = theirs(normalized(images), labels=labels).loss
    close(ours.compute_loss(images, targets, training=False), expected, 1e-4)


@pytest.mark.parametrize("grid", [16, 37])
def test_dinov2_gives_transformers_features(grid, photo):
    square = np.asarray(photo.resize((14 * grid,) * 2), "float32")[None]
    ours = krt.models.load_dinov2(grid=grid)
    pixels = ours.get_layer("normalize")(square)[0]
    theirs = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    with torch.no_grad():
        inputs = torch.tensor(array(pixels)).permute(0, 3, 1, 2)
        expected = theirs(inputs).last_hidden_state[:, 1:].reshape(1, grid, grid, -1).numpy()
    close(ours.transformer(pixels), expected, 3e-5 * abs(expected).max())
