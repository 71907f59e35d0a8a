import json

import huggingface_hub
import keras
import numpy as np
import pytest
import safetensors.numpy

import keras_rcnn_tx as krt
from keras_rcnn_tx.runtime.arrays import pad_images
from keras_rcnn_tx.weights.tensors import Checkpoint
from tests.frameworks import array, close, reloaded


@pytest.mark.parametrize(
    "name",
    ["resnet18", *(pytest.param(n, marks=pytest.mark.costly) for n in ("vgg16", "mobilenetv3"))],
)
def test_padding_never_leaks_into_the_features(name, tmp_path):
    backbone = krt.models.load_backbone(name, None, (8, 16))
    image = np.random.default_rng(0).uniform(0, 255, (37, 50, 3)).astype("float32")
    padded = reloaded(backbone, tmp_path)(pad_images([image], (64, 71)))
    for alone, among in zip(map(array, backbone(image[None])), padded, strict=True):
        close(among[:, : alone.shape[1], : alone.shape[2]], alone, 1e-4 * abs(alone).max())


@pytest.mark.parametrize(("side", "strides"), [(3, 1), (5, 1), (5, 2)])
def test_a_depthwise_block_equals_keras(side, strides):
    block = krt.layers.ConvBlock(4, side, strides, depthwise=True)
    maps = np.random.default_rng(0).normal(size=(2, 7, 10, 4)).astype("float32")
    found, reach = block(maps), side // 2
    padded = np.pad(maps, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
    kernel = array(block.kernel).swapaxes(2, 3)
    close(found, keras.ops.depthwise_conv(padded, kernel, strides), 1e-5)


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    with pytest.raises(krt.InputError, match=r"Could not download.*timm/resnet18.*weights=None"):
        krt.models.FasterRCNN(["cat"])


def test_a_timm_folders_config_gives_the_pixels_mean_and_rules_out_variants(tmp_path, monkeypatch):
    safetensors.numpy.save_file({}, tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.2] * 3, "std": [1] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(krt.InputError, match=r"architecture 'resnet18'.*is 'vgg16'"):
        krt.models.load_backbone("vgg16", tmp_path)
    for step in ("fill_conv", "finish"):
        monkeypatch.setattr(Checkpoint, step, lambda *args, **kwargs: None)
    backbone = reloaded(krt.models.load_backbone("resnet18", tmp_path, (4,)), tmp_path)
    close(
        backbone.get_layer("normalize")(np.full((1, 1, 1, 3), 102.0))[0], np.full((1, 1, 1, 3), 0.2)
    )


def test_a_classifier_is_refused_as_a_backbone():
    model = keras.Sequential([keras.Input((None, None, 3)), keras.layers.GlobalAveragePooling2D()])
    with pytest.raises(krt.InputError, match="feature maps"):
        krt.models.FasterRCNN(["cat"], model)
