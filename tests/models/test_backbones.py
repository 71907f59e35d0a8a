import huggingface_hub
import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.resizing import pad_images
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


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(krt.InputError, match=r"Could not download.*timm/resnet18.*weights=None"):
        krt.models.FasterRCNN(["cat"])


def test_a_classifier_is_refused_as_a_backbone():
    model = keras.Sequential([keras.Input((None, None, 3)), keras.layers.GlobalAveragePooling2D()])
    with pytest.raises(krt.InputError, match="feature maps"):
        krt.models.FasterRCNN(["cat"], model)
