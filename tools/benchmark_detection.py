"""Time NMS, RoIAlign, RoI pooling, a training step and `detect` beside torchvision.

KERAS_BACKEND=jax python tools/benchmark_detection.py [primitives] [models]
"""

import functools
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import torch
import torchvision
from timing import compare, print_setup
from torchvision.models import detection

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes

DEVICE = "cuda" if krt.backend.gpu() else "cpu"
RNG = np.random.default_rng(0)


def tensor(array):
    return torch.tensor(np.asarray(array), device=DEVICE)


def finished(result):
    """Wait for `result` by reading one value of it."""
    if hasattr(result, "block_until_ready"):
        return result.block_until_ready()
    if DEVICE == "cuda":
        krt.backend.to_numpy(result[(0,) * len(result.shape)])
    return result


def proposals(*shape):
    """Return boxes of 16 to 400 px on an image of 608 × 800."""
    centres = RNG.uniform(0, (800, 608), (*shape, 2))
    sides = np.exp(
        RNG.uniform(np.log(16), np.log(400), (*shape, 1)) + RNG.uniform(-0.4, 0.4, (*shape, 2))
    )
    return (
        np.concatenate([centres - sides / 2, centres + sides / 2], -1)
        .clip(0, (800, 608) * 2)
        .astype("float32")
    )


def time_nms(images, count, kept):
    boxes, scores = proposals(images, count), RNG.random((images, count), "float32")
    mine, peer = (
        [keras.ops.convert_to_tensor(x) for x in (boxes, scores)],
        [tensor(boxes), tensor(scores)],
    )

    def ours():
        return finished(krt.ops.nms(*mine, 0.7, kept))

    def theirs():
        return [finished(torchvision.ops.nms(*row, 0.7)[:kept]) for row in zip(*peer, strict=True)]

    for found, expected in zip(krt.backend.to_numpy(ours()), theirs(), strict=True):
        assert found[found >= 0].tolist() == expected.tolist()
    compare(f"NMS, {images} × {count} boxes to {kept}", ours, {"torchvision": theirs}, 15)


def time_roi(layer, module, count, shape):
    features, boxes = RNG.standard_normal((1, *shape), "float32"), proposals(1, count)
    mine = [keras.ops.convert_to_tensor(x) for x in (features, boxes)]
    maps, regions = tensor(features).permute(0, 3, 1, 2).contiguous(), list(tensor(boxes))
    expected = module(maps, regions).permute(0, 2, 3, 1).cpu()
    np.testing.assert_allclose(krt.backend.to_numpy(layer(*mine))[0], expected, atol=1e-4)
    theirs = {"torchvision": lambda: finished(module(maps, regions))}
    compare(
        f"{type(layer).__name__}, {count} boxes on {shape}", lambda: finished(layer(*mine)), theirs
    )


def primitives():
    time_nms(5, 1000, 1000)
    time_nms(1, 6000, 300)
    time_roi(
        krt.layers.RoIAlign(7, 1 / 8),
        torchvision.ops.RoIAlign(7, 1 / 8, 2, True),
        1000,
        (76, 100, 256),
    )
    time_roi(
        krt.layers.RoIPooling(7, 1 / 16), torchvision.ops.RoIPool(7, 1 / 16), 300, (38, 50, 512)
    )


def tuned_torchvision(classes):
    """The torchvision model that does best in ten minutes on a CPU, of those that were tried."""
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    anchors = detection.rpn.AnchorGenerator([(16 * 2**k,) for k in range(5)], [(0.5, 1, 2)] * 5)
    caps = {
        "box_batch_size_per_image": 128,
        "rpn_post_nms_top_n_train": 500,
        "rpn_post_nms_top_n_test": 300,
    }
    model = detection.FasterRCNN(
        backbone, classes + 1, min_size=240, rpn_anchor_generator=anchors, **caps
    )
    return model.to(DEVICE, memory_format=torch.channels_last)


def models():
    """Each side's own ResNet-18 recipe at 240 × 320, in its fastest precision, from ImageNet."""
    scenes = draw_scenes(8, (480, 640))
    ours = krt.training.detection_plan.plan_faster_rcnn(scenes, (240, 320), "small")
    ours.set_precision(krt.devices.fastest_precision())
    ours.compile(keras.optimizers.AdamW(1e-5, global_clipnorm=10))
    batches, theirs = ours.batches(scenes, training=True), tuned_torchvision(3)
    theirs.backbone.body.load_state_dict(timm_resnet18(), strict=False)
    optimizer = torch.optim.AdamW(
        [p for p in theirs.parameters() if p.requires_grad], 1e-5, fused=True
    )

    def pixels(image):
        return tensor(image).permute(2, 0, 1) / 255

    def their_step(bfloat16):
        targets = [
            {"boxes": tensor(s.boxes), "labels": tensor(s.labels).long() + 1}
            for s in scenes.samples[:2]
        ]
        with torch.autocast(DEVICE, torch.bfloat16, bfloat16):
            loss = sum(
                theirs.train()([pixels(s.image) for s in scenes.samples[:2]], targets).values()
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    forms = {"torchvision float32": False, "torchvision bfloat16": True}
    steps = {name: functools.partial(their_step, on) for name, on in forms.items()}
    compare("Training step, 2 images", lambda: ours.train_on_batch(*batches[0]), steps, 5)

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.jpg") for number in range(len(scenes))]
        for path, scene in zip(paths, scenes, strict=True):
            krt.data.read_image(scene.image).save(path)

        def their_detect(bfloat16, batch):
            with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, bfloat16):
                for start in range(0, len(paths), batch):
                    found = theirs.eval()(
                        [pixels(krt.data.read_image(p)) for p in paths[start : start + batch]]
                    )
                    found[-1]["boxes"].cpu()

        detects = {
            f"{name}, batch {batch}": functools.partial(their_detect, on, batch)
            for name, on in forms.items()
            for batch in (1, 4)
        }
        compare("detect, 8 JPEG files", lambda: ours.detect(paths), detects, 3)


def timm_resnet18():
    path = krt.models.checkpoint.fetch("timm/resnet18.a1_in1k", "model.safetensors")
    return {
        name: torch.tensor(value)
        for name, value in krt.models.checkpoint.Checkpoint.open(path).tensors.items()
    }


if __name__ == "__main__":
    print_setup("torch", "torchvision")
    for part in sys.argv[1:] or ["primitives", "models"]:
        {"primitives": primitives, "models": models}[part]()
