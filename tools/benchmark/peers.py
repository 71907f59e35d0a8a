"""The peers' side of each job, in a process without Keras. Each returns the function to time."""

import functools

import torch

from tools.benchmark import tuned_transformer

DEVICE = tuned_transformer.DEVICE


def tensor(array):
    return torch.tensor(array, device=DEVICE)


def precision(bfloat16):
    return torch.autocast(DEVICE, torch.bfloat16, bfloat16)


def laid_out(model, channels_last):
    """Return `model` in a memory format. Changing it is not part of any timed call but the first."""
    if getattr(model, "is_channels_last", None) != channels_last:
        model.to(
            DEVICE, memory_format=torch.channels_last if channels_last else torch.contiguous_format
        )
        model.is_channels_last = channels_last
    return model


def in_batches(items, size):
    return (items[start : start + size] for start in range(0, len(items), size))


def as_arrays(found, first_label=0):
    columns = ((f["boxes"].float(), f["labels"] - first_label, f["scores"].float()) for f in found)
    return [tuple(column.cpu().numpy() for column in row) for row in columns]


def nms(boxes, scores, kept):
    import torchvision

    rows = list(zip(tensor(boxes), tensor(scores), strict=True))
    return lambda: [torchvision.ops.nms(*row, 0.7)[:kept].tolist() for row in rows]


def roi(kind, features, boxes, stride, backward):
    from torchvision.ops import RoIAlign, RoIPool

    layer = RoIAlign(7, 1 / stride, 2, True) if kind == "align" else RoIPool(7, 1 / stride)
    maps = tensor(features).permute(0, 3, 1, 2).contiguous().requires_grad_(backward)
    regions = list(tensor(boxes))

    def run():
        result = layer(maps, regions)
        if backward:
            [result] = torch.autograd.grad(result.square().sum(), maps)
        return (
            result.permute(0, 2, 3, 1)
            .cpu()
            .numpy()
            .reshape(1, -1, *result.shape[2:], result.shape[1])
        )

    return run


def tuned_detector(ours, theirs, paths):
    from tools.benchmark import tuned_torchvision

    return functools.partial(tuned_torchvision.detect, tuned_torchvision.load(theirs), paths)


def new_faster_rcnn():
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    return fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, min_size=608, max_size=800)


def _faster_rcnn(path):
    model = new_faster_rcnn()
    model.load_state_dict(torch.load(path))
    return model


def _pixels(image):
    return tensor(image).permute(2, 0, 1) / 255


def faster_rcnn(ours, path, images, _):
    model = _faster_rcnn(path).eval()

    def run(batch, bfloat16, channels_last):
        laid_out(model, channels_last)
        with torch.inference_mode(), precision(bfloat16):
            found = [
                f for some in in_batches(images, batch) for f in model(list(map(_pixels, some)))
            ]
        return as_arrays(found, first_label=1)

    return run


def faster_rcnn_step(_, path, samples):
    model = laid_out(_faster_rcnn(path), True).train()
    for name, module in model.backbone.body.named_modules():  # frozen, as with COCO's weights
        if isinstance(module, torch.nn.BatchNorm2d) or name in ("conv1", "layer1"):
            module.requires_grad_(False).eval()
    model.train = lambda: model
    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], 1e-7, fused=True
    )

    def run(bfloat16):
        from tools.benchmark.tuned_torchvision import step

        targets = [{"boxes": tensor(b), "labels": tensor(k).long() + 1} for _, b, k in samples]
        return step(model, optimizer, [_pixels(sample[0]) for sample in samples], targets, bfloat16)

    return run


def detr(name, paths, _):
    import transformers
    from PIL import Image

    model = transformers.DetrForObjectDetection.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    def run(batch, bfloat16, channels_last):
        found = []
        for some in in_batches(paths, batch):
            images = [Image.open(path).convert("RGB") for path in some]
            inputs = processor(images, return_tensors="pt").to(DEVICE)
            laid_out(model, channels_last)
            with torch.inference_mode(), precision(bfloat16):
                outputs = model(**inputs)
            sizes = [image.size[::-1] for image in images]
            found += processor.post_process_object_detection(outputs, 0.05, sizes)
        return as_arrays(found)

    return run


def t5(name, lines, beams, *_):
    import transformers

    model = transformers.T5ForConditionalGeneration.from_pretrained(name).to(DEVICE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def run(batch):
        found, lengths = {}, dict(zip(lines, map(len, tokenizer(lines).input_ids), strict=True))
        for some in in_batches(sorted(lines, key=lengths.get), batch):
            inputs = tokenizer(some, padding=True, return_tensors="pt").to(DEVICE)
            ids = model.generate(**inputs, num_beams=beams, max_new_tokens=200)
            found.update(
                zip(some, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
            )
        return [found[line] for line in lines]

    return run


def ctranslate2_t5(name, lines, beams, singly, converted):
    import ctranslate2
    import sentencepiece
    from huggingface_hub import hf_hub_download

    threads = torch.get_num_threads()
    # The cores work on one batch together, or each on a batch of its own.
    models = {
        n: ctranslate2.Translator(
            str(converted), DEVICE, inter_threads=n, intra_threads=threads // n
        )
        for n in {1, threads}
    }
    pieces = sentencepiece.SentencePieceProcessor(hf_hub_download(name, "spiece.model"))

    def run(batch, apart=False):
        model = models[threads if apart else 1]
        sources = [[*tokens, "</s>"] for tokens in pieces.encode(lines, out_type=str)]
        found = model.translate_batch(sources, max_batch_size=batch, beam_size=beams)
        return [pieces.decode(result.hypotheses[0]) for result in found]

    return run


def yolo(path, paths):
    """Run Ultralytics' ONNX graph, with no more around it than is needed to go from files to boxes."""
    import cv2
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    [images] = session.get_inputs()
    side = images.shape[-1]

    def detect(path):
        photo, canvas = cv2.imread(path), np.full((side, side, 3), 114, "uint8")
        zoom = side / max(photo.shape[:2])
        small = cv2.resize(photo, None, fx=zoom, fy=zoom)
        canvas[: small.shape[0], : small.shape[1]] = small
        blob = cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)
        [[rows]] = session.run(None, {images.name: blob})
        rows = rows[:, rows[4:].max(axis=0) > 0.25].T  # a centre, the sides, and each class's score
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]) / zoom
        labels, scores = rows[:, 4:].argmax(axis=1), rows[:, 4:].max(axis=1)
        kept = list(
            cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), labels.tolist(), 0.25, 0.7)
        )
        return boxes[kept], labels[kept], scores[kept]

    return lambda: list(map(detect, paths))


def _random_t5(path):
    import transformers

    return transformers.T5ForConditionalGeneration.from_pretrained(path).to(DEVICE)


def t5_step(_, path, source, target):
    model = _random_t5(path).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-7, fused=True)

    def run(bfloat16):
        with precision(bfloat16):
            loss = model(input_ids=tensor(source), labels=tensor(target).long()).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return run


def t5_decode(_, path, source, target):
    model = _random_t5(path)

    def run(bfloat16):
        with precision(bfloat16):
            ids = model.generate(
                tensor(source), max_new_tokens=target.shape[1], suppress_tokens=[0]
            )
        return [[token for token in row if token] for row in ids.tolist()]

    return run


def _transformer(path):
    sizes, state = torch.load(path)
    model = tuned_transformer.Translator(*sizes)
    model.load_state_dict(state)
    return model.to(DEVICE)


def transformer_step(_, path, source, target):
    model = _transformer(path)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-7, fused=True)
    return lambda bfloat16: model.step(optimizer, tensor(source), tensor(target).long(), bfloat16)


def transformer_decode(_, path, source, target):
    model = _transformer(path)
    return lambda bfloat16: model.generate(source.tolist(), len(source), bfloat16, target.shape[1])
