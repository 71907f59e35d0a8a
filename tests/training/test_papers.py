"""The papers' recipes. Counts are worked out from the architectures."""

import itertools

import keras
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.training import Budget
from keras_rcnn_tx.training.recipes.papers import PAPERS


def conv(inputs, outputs, side=1):
    return (side * side * inputs + 1) * outputs


def built(name, classes):
    return PAPERS[name].build([str(k) for k in range(classes)], None)


@pytest.mark.costly
def test_vgg16_on_voc07_has_137_million_weights():
    widths = [3, 64, 64, 128, 128, *[256] * 3, *[512] * 6]
    trunk = sum(conv(a, b, 3) for a, b in itertools.pairwise(widths))
    rpn = conv(512, 512, 3) + conv(512, 9 * 6)
    head = conv(512, 4096, 7) + conv(4096, 4096) + conv(4096, 21 + 4 * 20)
    assert built("voc07-vgg16", 20).count_params() == trunk + rpn + head


@pytest.mark.costly
def test_r50_fpn_on_coco_has_42_million_weights():
    trunk = 23_508_032 + 53_120  # ResNet-50 less its classifier, and batch norm's statistics
    pyramid = sum(conv(c, 256) + conv(256, 256, 3) for c in (256, 512, 1024, 2048))
    rpn = conv(256, 256, 3) + conv(256, 3 * 6)
    head = conv(256, 1024, 7) + conv(1024, 1024) + conv(1024, 81 + 4 * 80)
    assert built("coco-r50-fpn", 80).count_params() == trunk + pyramid + rpn + head


@pytest.mark.costly
def test_transformer_base_has_63_million_weights():
    attention, network, norm = 4 * conv(512, 512), conv(512, 2048) + conv(2048, 512), 2 * 512
    blocks = 6 * (attention + network + 2 * norm) + 6 * (2 * attention + network + 3 * norm)
    assert krt.models.Transformer(37_000, preset="base").count_params() == blocks + 37_000 * 512


def test_the_1x_schedule_warms_up_and_drops_twice():
    rate = PAPERS["coco-r50-fpn"].schedule(0.02)
    rates = [rate(0, update / 90_000) for update in (0, 500, 59_000, 61_000, 81_000)]
    assert rates == pytest.approx([2e-5, 0.01001, 0.02, 0.002, 0.0002])


def test_accumulated_batches_give_the_update_of_one_large_batch():
    weight, optimizer = keras.Variable([1.0]), PAPERS["coco-r50-fpn"].optimizer(0.1, 2)
    for gradient in (1.0, 3.0):
        optimizer.apply([keras.ops.array([gradient])], [weight])
    assert weight.numpy().item() == pytest.approx(1 - 0.1 * (2 + 1e-4), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("preset", [*PAPERS, "base"])
def test_a_recipe_lowers_its_loss_on_real_data(preset, real_data, monkeypatch):
    """Four images or forty sentences, small and without validation, so that it takes a minute."""
    losses, end = [], krt.training.supervisor.Supervisor.on_train_batch_end
    monkeypatch.setattr(krt.training.supervisor, "LOSS_WINDOW", 4)
    monkeypatch.setattr(
        krt.training.supervisor.Supervisor,
        "on_train_batch_end",
        lambda self, batch, logs: losses.append(float(logs["loss"])) or end(self, batch, logs),
    )
    if preset == "base":
        pairs = krt.data.load_parallel(*(real_data / f"multi30k/val.{x}" for x in ("en", "de")))
        options = {"budget": Budget(steps=24), "accumulate": 2, "learning_rate": 0.02}
        krt.training.train_translator(pairs[:19], preset=preset, **options)
    else:
        data = krt.data.load_detection(real_data / ("voc100" if "voc" in preset else "coco"))
        data = data.subset(data.samples[:4])
        options = {"budget": Budget(steps=24), "image_size": 224, "batch_size": 1, "accumulate": 1}
        rate = PAPERS[preset].learning_rate / PAPERS[preset].images
        krt.training.train_detector(data, preset=preset, learning_rate=rate, **options)
    print(f"{preset}: loss {losses[3]:.2f} to {losses[-1]:.2f}")
    assert losses[-1] < 0.9 * losses[3]
