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

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build(classes, side):
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    anchors = detection.rpn.AnchorGenerator([(16 * 2**k,) for k in range(5)], [(0.5, 1, 2)] * 5)
    model = detection.FasterRCNN(
        backbone,
        classes + 1,
        min_size=side,
        rpn_anchor_generator=anchors,
        box_batch_size_per_image=128,
        rpn_post_nms_top_n_train=500,
        rpn_post_nms_top_n_test=300,
    )
    return model.to(DEVICE, memory_format=torch.channels_last)


def read(path):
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


def shrunk(path, boxes, labels, side):
    """Return a training sample at the model's own size, so that no step resizes a large photo."""
    image, boxes = read(path), torch.tensor(boxes)
    if (scale := side / min(image.shape[1:])) < 1:
        height, width = image.shape[1:]
        image = transforms.resize(image, [round(height * scale), round(width * scale)])
        boxes = boxes * torch.tensor([image.shape[2] / width, image.shape[1] / height] * 2)
    return image, boxes, torch.tensor(labels).long() + 1


def train(samples, classes, flips, side, minutes, out):
    """Train on (path, boxes, labels) for `minutes`, not counting start-up. Return the steps."""
    torch.manual_seed(0)
    model, rng = build(classes, side), random.Random(0)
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
            image, boxes, labels = (part.to(DEVICE) for part in waiting.pop())
            if flips and rng.random() < 0.5:
                image, boxes = image.flip(-1), boxes[:, [2, 1, 0, 3]]
                boxes[:, ::2] = image.shape[-1] - boxes[:, ::2]
            images.append(image / 255)
            targets.append({"boxes": boxes, "labels": labels})
        rate = min(done / 0.05 + 0.01, (1 + math.cos(math.pi * done)) / 2)
        optimizer.param_groups[0]["lr"] = 4e-4 * rate
        step(model, optimizer, images, targets, bfloat16)
        steps += 1
    torch.save((model.state_dict(), side), out)
    return steps


def load(path):
    state, side = torch.load(path, DEVICE)
    model = build(len(state["roi_heads.box_predictor.cls_score.bias"]) - 1, side)
    model.load_state_dict(state)
    return model


def detect(model, paths, batch=1, bfloat16=False):
    """Return (boxes, labels from 0, scores) for each file."""
    found = []
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, bfloat16):
        for start in range(0, len(paths), batch):
            found += model.eval()([read(p).to(DEVICE) / 255 for p in paths[start : start + batch]])
    columns = ((f["boxes"].float(), f["labels"] - 1, f["scores"].float()) for f in found)
    return [tuple(column.cpu().numpy() for column in row) for row in columns]


def train_and_detect(samples, classes, flips, side, minutes, out, paths):
    return train(samples, classes, flips, side, minutes, out), detect(load(out), paths)
