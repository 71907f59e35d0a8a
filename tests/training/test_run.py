import signal
import time

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.backend import devices, framework
from keras_rcnn_tx.data import DetectionData, Resize, Sample
from keras_rcnn_tx.data.detection.sizing import choose_anchors
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.training import Budget, Run, save_model, train
from keras_rcnn_tx.training.recipes import DetectorRecipe
from keras_rcnn_tx.training.recipes.translator_size import plan_translator
from tests.frameworks import BACKEND, array
from tests.small_models import small_transformer


class Scripted(krt.evaluation.ScoreCallback):
    """Gives the scores it is told to, and remembers the weights that earned them."""

    monitor = "val_score"

    def __init__(self, *values):
        super().__init__()
        self.values, self.seen = iter(values), []

    def scores(self):
        self.seen.append(self.model.get_weights()[0])
        return {"val_score": next(self.values)}


@pytest.fixture
def run(sentences, tmp_path):
    def run(budget, schedule=lambda step, done: 1e-3, score=None):
        model = small_transformer(krt.data.Tokenizer.train(sentences[:40]), width=8)
        model.compile("adamw")
        train(
            model,
            model.batches(sentences[:40], True, 200),
            budget,
            schedule,
            score,
            tmp_path / "m.keras",
        )
        return model

    return run


@pytest.mark.costly
def test_the_best_validated_weights_are_saved(run, tmp_path):
    score = Scripted(0, 1, 5, 2, 2, 2)
    run(Budget(steps=200), score=score)
    saved = keras.saving.load_model(tmp_path / "m.keras").get_weights()[0]
    assert (saved == score.seen[2]).all()
    assert (saved != score.seen[-1]).any()


@pytest.mark.long
def test_the_schedule_reaches_the_optimizer_and_a_seed_repeats_the_run(run):
    stopped = run(Budget(steps=9), lambda step, done: 1e-3 * (step <= 3))
    for ours, theirs in zip(stopped.get_weights(), run(Budget(steps=3)).get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.costly
def test_the_schedule_fits_itself_to_the_clock(run, monkeypatch):
    now, shares = [0.0], []

    def schedule(step, done):
        now[0] += 1
        shares.append(done)
        return 1e-3

    monkeypatch.setattr(
        krt.training.budget, "time", type("Clock", (), {"monotonic": lambda: now[0]})
    )
    run(Budget(minutes=1, started=0), schedule)
    assert 45 < now[0] < 60
    assert shares[:-1] == sorted(shares[:-1])
    assert shares[-2] > 0.95


@pytest.mark.costly
def test_a_signal_saves_the_model_and_ends_the_run(run, tmp_path):
    def schedule(step, done):
        if step == 3 and done < 0.5:
            signal.raise_signal(signal.SIGTERM)
        return 1e-3

    with pytest.raises(KeyboardInterrupt):
        run(Budget(minutes=60, started=time.monotonic()), schedule)
    assert keras.saving.load_model(tmp_path / "m.keras").width == 8


@pytest.mark.costly
def test_an_error_after_a_signal_keeps_the_checkpoint(sentences, tmp_path):
    model = small_transformer(krt.data.Tokenizer.train(sentences[:40]), width=8)
    model.compile("adamw")
    with (
        pytest.raises(OSError, match="full"),
        Run(model, Budget(steps=2), tmp_path / "m.keras") as run,
    ):
        run.fit(model, model.batches(sentences[:40], True), lambda step, done: 1e-3, until=0.5)
        signal.raise_signal(signal.SIGTERM)
        raise OSError("The disk is full.")
    assert len(list(tmp_path.glob("m.checkpoints/*.keras"))) == 1


@pytest.mark.costly
def test_a_loss_that_is_not_finite_names_its_batch_and_spares_the_earlier_model(run, tmp_path):
    (tmp_path / "m.keras").write_text("earlier")
    with pytest.raises(krt.InputError, match=r"not finite at step 2, on '.*ha"):
        run(Budget(steps=9), lambda step, done: float("nan"))
    assert (tmp_path / "m.keras").read_text() == "earlier"


@pytest.mark.costly
def test_a_loss_that_is_not_finite_keeps_the_last_good_weights(run, tmp_path):
    with pytest.raises(krt.InputError, match="not finite at step 6"):
        run(Budget(steps=9), lambda step, done: float("nan") if step == 5 else 1e-3)
    saved = keras.saving.load_model(tmp_path / "m.keras").get_weights()
    assert all(np.isfinite(weight).all() for weight in saved)


@pytest.mark.costly
def test_the_last_checkpoints_are_averaged(sentences):
    def weights(steps, average_at=()):
        model = small_transformer(krt.data.Tokenizer.train(sentences[:40]), width=8)
        model.compile("adamw")
        batches = model.batches(sentences[:40], True, 200)
        train(model, batches, Budget(steps=steps), lambda *_: 0.01, average_at=average_at)
        return model.get_weights()[0]

    np.testing.assert_allclose(weights(4, (0.5, 1)), (weights(2) + weights(4)) / 2, atol=1e-6)


def test_a_failed_save_spares_the_earlier_model(tmp_path):
    class Failing:
        def save(self, path):
            path.write_text("half")
            raise OSError("disk full")

    (tmp_path / "m.keras").write_text("earlier")
    with pytest.raises(OSError, match="disk full"):
        save_model(Failing(), tmp_path / "m.keras")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def boxes_of(width, height):
    boxes = np.array([[0, 0, width * k, height * k] for k in (1, 1.2, 2)], "float32")
    return DetectionData(
        [Sample(None, (600, 800), boxes, np.zeros(3, int), np.zeros(3, bool))], ["a"]
    )


def test_smaller_objects_get_larger_images():
    sizes = [
        DetectorRecipe(Budget()).affordable_size(boxes_of(side, side))[0] for side in (20, 200)
    ]
    assert sizes[0] > sizes[1]


def test_anchors_take_the_shape_of_long_thin_boxes():
    data = boxes_of(200, 20)
    sizes, ratios = choose_anchors(data, Resize(600, 800), (8, 16, 32))
    shapes = krt.ops.cell_anchors(np.ravel(sizes), ratios)
    centred = data[0].boxes - np.tile(data[0].boxes[:, 2:] / 2, 2)
    assert array(krt.ops.pairwise_iou(centred, shapes)).max(axis=1).min() > 0.6


def test_more_time_buys_width_on_a_large_corpus_and_dropout_on_a_small_one(sentences):
    large = krt.data.ParallelText(sentences.sources * 100, sentences.targets * 100)

    def planned(pairs, epochs):
        return plan_translator(pairs, Budget(epochs=epochs)).architecture

    assert (
        planned(large, 20)["width"] > planned(large, 1)["width"] == planned(sentences, 100)["width"]
    )
    assert planned(sentences, 100)["dropout"] > planned(sentences, 5)["dropout"]


def test_an_unused_card_is_reported(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho NVIDIA T4\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(krt.backend, "gpu", lambda: None)
    monkeypatch.setattr(devices, "_cudnn_packages", lambda: ["nvidia-cudnn-cu13"])
    assert "NVIDIA T4 is present" in devices.unused_gpu_notice()
    monkeypatch.setattr(
        devices, "_cudnn_packages", lambda: ["nvidia-cudnn-cu12", "nvidia-cudnn-cu13"]
    )
    assert "overwritten each other's files" in devices.unused_gpu_notice()
    monkeypatch.setattr(devices.platform, "system", lambda: "Windows")
    assert ("WSL2" in devices.unused_gpu_notice()) == (BACKEND != "torch")


@pytest.mark.skipif(BACKEND != "torch", reason="Only torch computes on a Mac's GPU.")
def test_a_macs_gpu_is_named_and_is_not_planned_for_as_a_card(monkeypatch):
    import torch

    monkeypatch.delenv("KERAS_TORCH_DEVICE", raising=False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 11 << 30)
    monkeypatch.setattr(framework, "find_gpu", framework.find_gpu.__wrapped__)
    assert devices.describe() == "Apple GPU (MPS)"
    assert (devices.has_card(), devices.fastest_precision()) == (False, "float32")


def test_one_strip_among_photos_does_not_set_their_size():
    photos = draw_scenes(9, (64, 96))
    box, label = np.array([[9, 0, 60, 3]], "float32"), np.zeros(1, "int32")
    strip = krt.data.Sample(np.zeros((3, 20000, 3), "uint8"), (3, 20000), box, label, label > 0)
    short, long = DetectorRecipe(Budget()).affordable_size(photos.subset([*photos, strip]))
    assert long <= 2 * short
