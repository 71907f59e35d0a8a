import os
from pathlib import Path

import keras
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes, write_sentences
from keras_rcnn_tx.weights.hub import limit_timeouts
from tests.small_models import SCENE, small_detector, small_transformer


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_HOME", str(tmp_path_factory.mktemp("keras")))
        krt.devices.keep_compiled_programs()
        yield


@pytest.fixture(scope="session", autouse=True)
def usable_hub():
    limit_timeouts()  # for timm and transformers, which reach the hub by themselves


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("KERAS_RCNN_TX_DATA")
    if not folder:
        pytest.skip("KERAS_RCNN_TX_DATA does not name the folder of real data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def scenes():
    return draw_scenes(20, SCENE, seed=1)


@pytest.fixture(scope="session")
def detector_file(tmp_path_factory):
    """A small Faster R-CNN that has learned the drawn shapes, saved with its optimizer."""
    model = small_detector()
    model.compile(keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(5e-3, 600)))
    model.fit(
        model.batches(draw_scenes(400, SCENE), training=True, batch_size=4), epochs=6, verbose=0
    )
    path = tmp_path_factory.mktemp("detector") / "shapes.keras"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def detector(detector_file):
    return keras.saving.load_model(detector_file)


@pytest.fixture(scope="session")
def sentences():
    return write_sentences(3000)


@pytest.fixture(scope="session")
def translator_file(sentences, tmp_path_factory):
    """A small Transformer that has learned all but the first 50 made-up sentences."""
    model = small_transformer(krt.data.Tokenizer.train(sentences, 400), width=48, dropout=0.0)
    source, target = model.batches(sentences[50:], batch_tokens=10**6)[0]
    model.compile(keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(8e-3, 600)))
    model.fit(source, target, batch_size=50, epochs=10, verbose=0)
    path = tmp_path_factory.mktemp("translator") / "sentences.keras"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def translator(translator_file):
    return keras.saving.load_model(translator_file)
