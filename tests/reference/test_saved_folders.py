"""Folders that the installed transformers saves, against its own answers."""

import json

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.pretrained import detr_processor
from keras_rcnn_tx.pretrained.repository import Repository
from keras_rcnn_tx.runtime.arrays import pad_images
from tests.frameworks import close, reloaded

pytestmark = pytest.mark.reference
T5 = "google-t5/t5-small"
LINES = [
    "The ferry ' s late , is n't it ?",
    "  Two\tspaces,  a ﬁne café, ½ € and ☃☃ ",
    "Dvořák met Łukasz in new york.<br><br> <br>a<br>b",
    "A <sep> b<sep>, <extra_id_0> and <extra_id_99>",
    "one\ntwo cat concatenate ｛ { cats",
    "",
]


def shaken(model):
    """Return `model` with weights far enough from their first values for each to matter."""
    torch.manual_seed(0)
    with torch.no_grad():
        for tensor in model.parameters():
            tensor += 0.1 * torch.randn_like(tensor)
    return model.eval()


def tiny_detr(**backbone):
    torch.manual_seed(0)
    resnet = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 16, 32, 64],
        depths=[1] * 4,
        layer_type="basic",
        out_features=["stage4"],
        **backbone,
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.DetrConfig(
        backbone_config=resnet,
        d_model=16,
        num_queries=5,
        dilation=None,
        id2label={0: "circle", 1: "square", 2: "triangle"},
        **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()},
    )
    return shaken(transformers.DetrForObjectDetection(config))


def saved_detr(folder, **settings):
    model, processor = tiny_detr(), transformers.DetrImageProcessorPil(**settings)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


WITHIN = {"max_height": 100, "max_width": 100}
PADDED = {"size": WITHIN, "pad_size": {"height": 100, "width": 100}}


@pytest.mark.parametrize(
    "settings",
    [
        {
            "size": {"max_height": 120, "max_width": 70},
            "image_mean": 0.5,
            "image_std": [1, 0.5, 0.2],
        },
        {"size": {"height": 64, "width": 100}, "resample": 3, "do_normalize": False},
        {"size": {"shortest_edge": 70, "longest_edge": 90}, "rescale_factor": 0.01},
        {"do_resize": False, "do_rescale": False, "image_mean": [99] * 3, "image_std": [50] * 3},
        {**PADDED, "do_convert_annotations": False},
    ],
    ids=["within", "stretched", "edges", "kept", "padded"],
)
def test_a_tuned_detr_sees_images_as_its_processor_does(settings, tmp_path):
    theirs, processor = saved_detr(tmp_path / "detr", **settings)
    ours = reloaded(krt.pretrained.load(tmp_path / "detr"), tmp_path)
    for size in ((96, 151), (140, 83)):
        image = krt.data.read_image(draw_scenes(1, size)[0].image)
        with torch.no_grad():
            outputs = theirs(**processor(image, return_tensors="pt"))
        [expected] = processor.post_process_object_detection(outputs, 0, [size])
        order, [found] = expected["scores"].argsort(descending=True), ours.detect(image, 0)
        close(found.scores, expected["scores"][order], 1e-5)
        close(found.boxes, expected["boxes"][order].numpy().clip(0, size[::-1] * 2), 1e-2)


def test_a_detr_tuned_on_padded_images_has_transformers_loss(tmp_path, capsys):
    theirs, processor = saved_detr(tmp_path, **PADDED)
    ours, image = krt.pretrained.load(tmp_path), draw_scenes(1, (60, 100))[0].image
    assert "shares of the padded image" in capsys.readouterr().err
    label = {"bbox": [10, 20, 30, 35], "area": 1050, "category_id": 1}
    inputs = processor(image, {"image_id": 0, "annotations": [label]}, return_tensors="pt")
    with torch.no_grad():
        outputs = theirs(**inputs)
    targets = {"boxes": np.float32([[[10, 20, 40, 55]]]), "labels": np.int32([[1]])}
    loss = ours.compute_loss(pad_images([image], (64, 128)), targets, training=False)
    close(loss, outputs.loss, 1e-4)
    best = outputs.logits[0].softmax(-1)[:, :-1].amax(-1).argmax()
    shares = transformers.image_transforms.center_to_corners_format(outputs.pred_boxes[0, best])
    close(ours.detect(image, 0)[0].boxes[0], (100 * shares.numpy()).clip(0, (100, 60) * 2), 1e-2)


@pytest.mark.parametrize(
    "size",
    [{"shortest_edge": 800, "longest_edge": 1333}, {"max_height": 480, "max_width": 640}],
    ids=["edges", "within"],
)
def test_images_get_transformers_sizes_to_the_pixel(size, tmp_path):
    transformers.DetrImageProcessorPil(size=size).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    geometry = detr_processor.read(Repository(tmp_path)).geometry
    resize = krt.runtime.images.resizing.ProcessorResize(
        *geometry["image_size"], **geometry["resizing"]
    )
    theirs = transformers.image_utils.get_image_size_for_max_height_width
    if "shortest_edge" in size:
        theirs = transformers.image_transforms.get_size_with_aspect_ratio
    for sides in np.random.default_rng(0).integers(50, 3000, (3000, 2)).tolist():
        assert resize.size(sides) == theirs(sides, *size.values())


@pytest.mark.parametrize("backbone", [{"hidden_act": "silu"}, {"downsample_in_bottleneck": True}])
def test_a_resnet_with_the_same_tensors_and_another_graph_is_refused(backbone, tmp_path):
    tiny_detr(**backbone).save_pretrained(tmp_path)
    with pytest.raises(krt.InputError, match=f"{next(iter(backbone))}="):
        krt.pretrained.load(tmp_path)


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer, token = transformers.AutoTokenizer.from_pretrained(T5), transformers.AddedToken
    tokenizer.add_tokens(["ř", "Łukasz", "<br>", "{", "new york", "the"])
    tokenizer.add_tokens([token("\n", normalized=False), token("cat", single_word=True)])
    tokenizer.add_tokens(["<sep>"], special_tokens=True)
    return tokenizer


def tiny_t5(kind="T5", **settings):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=32128, decoder_start_token_id=0, **sizes, **settings
    )
    return shaken(getattr(transformers, f"{kind}ForConditionalGeneration")(config))


def assert_same_tokens(ours, theirs):
    ids = theirs(LINES)["input_ids"]
    assert ours.encode(LINES) == ids
    texts = theirs.batch_decode(ids, skip_special_tokens=True)
    assert [ours.decode(row).split() for row in ids] == [text.split() for text in texts]


@pytest.mark.parametrize(
    ("kind", "settings", "dtype"),
    [
        ("T5", {}, torch.float32),
        ("T5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}, torch.bfloat16),
        ("T5", {"dense_act_fn": "silu"}, torch.float16),
        ("MT5", {}, torch.float32),
    ],
    ids=["first", "1.1", "own activation", "mT5"],
)
def test_a_saved_t5_gives_transformers_ids_and_logits(kind, settings, dtype, tokenizer, tmp_path):
    tiny_t5(kind, **settings).to(dtype).save_pretrained(tmp_path / "t5", max_shard_size="500KB")
    tokenizer.save_pretrained(tmp_path / "t5")
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        tmp_path / "t5", dtype=torch.float32
    )
    ours = reloaded(krt.pretrained.load(tmp_path / "t5"), tmp_path)
    assert_same_tokens(ours.tokenizer, transformers.AutoTokenizer.from_pretrained(tmp_path / "t5"))
    ids = tokenizer(LINES[2], return_tensors="pt")["input_ids"]
    with torch.no_grad():
        expected = theirs(ids, decoder_input_ids=ids).logits
    close(ours({"source": ids.numpy(), "target": ids.numpy()}), expected, 1e-4)


def test_the_files_of_a_slow_tokenizer_give_transformers_ids(tmp_path):
    tiny_t5().save_pretrained(tmp_path)
    huggingface_hub.hf_hub_download(T5, "spiece.model", local_dir=tmp_path)
    added = {f"<extra_id_{i}>": 32099 - i for i in range(100)} | {"ř": 32100, "<br>": 32101}
    (tmp_path / "added_tokens.json").write_text(json.dumps(added))
    sentinels = {"additional_special_tokens": list(added)[:100]}
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(sentinels))
    theirs = transformers.T5Tokenizer.from_pretrained(tmp_path)
    assert krt.pretrained.load(tmp_path).tokenizer.encode(LINES) == theirs(LINES)["input_ids"]
