"""The torchvision recipe that does best in ten minutes on a CPU, of those that were tried."""

import math
import random
import time

import safetensors.torch
import torch
import torchvision
from huggingface_hub import hf_hub_download
from torchvision.models import detection
from torchvision.transforms.v2 import functional as transforms

from keras_rcnn_tx.runtime.images.reading import read_image

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build(classes, side, masks=False, keypoints=0, crowd=0):
    """The stock mask and keypoint heads cost more than all the rest, so these are narrower."""
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    anchors = detection.rpn.AnchorGenerator([(16 * 2**k,) for k in range(5)], [(0.5, 1, 2)] * 5)
    kind, heads = detection.FasterRCNN, {}
    if masks:
        kind, parts = detection.MaskRCNN, detection.mask_rcnn
        heads["mask_head"] = parts.MaskRCNNHeads(256, [96] * 3, 1)
        heads["mask_predictor"] = parts.MaskRCNNPredictor(96, 96, classes + 1)
    if keypoints:
        kind, parts = detection.KeypointRCNN, detection.keypoint_rcnn
        heads["keypoint_head"] = parts.KeypointRCNNHeads(256, [96] * 4)
        heads["keypoint_predictor"] = parts.KeypointRCNNPredictor(96, keypoints)
        # Its loss cannot take maps whose channels are last.
        heads["keypoint_predictor"].register_forward_hook(lambda _, __, maps: maps.contiguous())
    model = kind(
        backbone,
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(1024, classes + 1),
        min_size=side,
        rpn_anchor_generator=anchors,
        box_batch_size_per_image=128,
        rpn_post_nms_top_n_train=500,
        rpn_post_nms_top_n_test=max(300, 4 * crowd),
        box_detections_per_img=max(100, 2 * crowd),
        **heads,
    )
    return model.to(DEVICE, memory_format=torch.channels_last)


def read(path):
    if str(path).endswith(
        ".tif"
    ):  # torchvision reads no TIFF, and deep pixels need their contrast.
        return transforms.pil_to_tensor(read_image(path))
    return torchvision.io.decode_image(str(path), "RGB", apply_exif_orientation=True)


def step(model, optimizer, images, targets, bfloat16):
    with torch.autocast(DEVICE, torch.bfloat16, bfloat16):
        loss = sum(model.train()(images, targets).values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def bfloat16_is_faster(model):
    """A processor without instructions for it takes many times as long."""
    features = torch.rand(2, 256, 32, 32, device=DEVICE).to(memory_format=torch.channels_last)

    def seconds(bfloat16):
        began = time.monotonic()
        with torch.autocast(DEVICE, torch.bfloat16, bfloat16):
            model.rpn.head([features])[0][0].sum().backward()
        return time.monotonic() - began

    return DEVICE == "cuda" or min(map(seconds, [True] * 3)) < min(map(seconds, [False] * 3))


def shrunk(path, target, side):
    """Return a training sample at the model's own size, so that no step resizes a large photo."""
    image, target = read(path), {name: torch.tensor(value) for name, value in target.items()}
    if (scale := side / min(image.shape[1:])) < 1:
        height, width = image.shape[1:]
        image = transforms.resize(image, size := [round(height * scale), round(width * scale)])
        factors = [size[1] / width, size[0] / height]
        target["boxes"] *= torch.tensor(factors * 2)
        if "masks" in target:
            target["masks"] = transforms.resize(target["masks"].float(), size) > 0.5
        if "keypoints" in target:
            target["keypoints"] *= torch.tensor([*factors, 1])
    return image, target | {"labels": target["labels"].long() + 1}


def mirrored(image, target):
    boxes = target["boxes"][:, [2, 1, 0, 3]]
    boxes[:, ::2] = image.shape[-1] - boxes[:, ::2]
    masks = {"masks": target["masks"].flip(-1)} if "masks" in target else {}
    return image.flip(-1), target | {"boxes": boxes} | masks


def train(samples, classes, flips, side, minutes, out):
    """Train on (path, target) for `minutes`, not counting start-up. Return the steps."""
    torch.manual_seed(0)
    first, crowd = samples[0][1], max(len(target["labels"]) for _, target in samples)
    keypoints = first["keypoints"].shape[1] if "keypoints" in first else 0
    settings = (classes, side, "masks" in first, keypoints, crowd)
    model, rng = build(*settings), random.Random(0)
    imagenet = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model.backbone.body.load_state_dict(safetensors.torch.load_file(imagenet), strict=False)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    samples = [shrunk(*sample, side) for sample in samples]
    bfloat16 = bfloat16_is_faster(model)
    waiting, steps, began = [], 0, time.monotonic()
    while (done := (time.monotonic() - began) / (60 * minutes)) < 1:
        images, targets = [], []
        for _ in range(2):
            waiting = waiting or rng.sample(samples, len(samples))
            image, target = waiting.pop()
            if flips and rng.random() < 0.5:
                image, target = mirrored(image, target)
            images.append(image.to(DEVICE) / 255)
            targets.append({name: value.to(DEVICE) for name, value in target.items()})
        rate = min(done / 0.05 + 0.01, (1 + math.cos(math.pi * done)) / 2)
        optimizer.param_groups[0]["lr"] = 4e-4 * rate
        step(model, optimizer, images, targets, bfloat16)
        steps += 1
    torch.save((model.state_dict(), settings), out)
    return steps


def load(path):
    state, settings = torch.load(path, DEVICE)
    model = build(*settings)
    model.load_state_dict(state)
    return model


def detect(model, paths, batch=1, bfloat16=False):
    """Return (boxes, labels from 0, scores) for each file, and then any masks or keypoints."""
    found = []
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, bfloat16):
        for start in range(0, len(paths), batch):
            for f in model.eval()([read(p).to(DEVICE) / 255 for p in paths[start : start + batch]]):
                columns = [f["boxes"].float(), f["labels"] - 1, f["scores"].float()]
                columns += [f["masks"][:, 0] > 0.5] if "masks" in f else []
                columns += [f["keypoints"].float()] if "keypoints" in f else []
                found.append(tuple(column.cpu().numpy() for column in columns))
    return found


def train_and_detect(samples, classes, flips, side, minutes, out, paths):
    return train(samples, classes, flips, side, minutes, out), detect(load(out), paths)
