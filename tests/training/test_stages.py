import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.training import Budget, Run
from keras_rcnn_tx.training.recipes import FasterRCNNRecipe, RCNNRecipe
from tests.label_files import write_scenes
from tests.small_models import SCENE, small_detector, small_forerunner

PARTS = ("backbone", "pyramid", "rpn", "box_head")


@pytest.mark.costly
def test_which_weights_move_in_each_of_the_four_steps(scenes, tmp_path):
    model, starts = small_detector(), []
    model.compile()

    def weights():
        return {part: getattr(model, part).get_weights() for part in PARTS}

    def moved(before, after):
        return {p for p in PARTS if not all(map(np.array_equal, before[p], after[p], strict=True))}

    class Noting(FasterRCNNRecipe):
        def optimizer(self, view):
            starts.append(weights())
            return keras.optimizers.AdamW()

        def schedule(self):
            return lambda step, done: 4e-3

    recipe = Noting(Budget(steps=60), batch_size=4)
    with Run(model, recipe.budget, tmp_path / "m.keras") as run:
        ends = [weights() for _ in recipe.alternately(run, model, draw_scenes(120, SCENE))]
    assert list(map(moved, starts, ends, strict=True)) == [
        {"backbone", "pyramid", "rpn"},
        {"backbone", "pyramid", "box_head"},
        {"rpn"},
        {"box_head"},
    ]
    assert moved(starts[0], starts[1]) == {"rpn"}  # The second step starts from the first weights.
    assert not moved(ends[1], starts[2]) | moved(ends[2], starts[3])

    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert type(loaded) is krt.models.FasterRCNN
    assert len(loaded.trainable_weights) == len(small_detector().trainable_weights)
    assert krt.evaluation.evaluate_detector(loaded, scenes)["ap50"] > 0.2


@pytest.mark.costly
def test_one_call_searches_trains_fits_the_svms_and_saves(scenes, tmp_path, capsys):
    model = small_forerunner(krt.models.RCNN)
    krt.training.train_detector(
        scenes, out=tmp_path / "m.keras", budget=Budget(steps=3), model=model
    )
    assert keras.saving.load_model(tmp_path / "m.keras").box_head.one_versus_rest
    assert "recall by proposals" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.keras", "m.run"]


@pytest.mark.costly
def test_more_minutes_buy_more_proposals_and_larger_warps(scenes):
    short, long = (
        RCNNRecipe(Budget(minutes), weights=None).new_model(scenes.subset(scenes.samples * 20))
        for minutes in (1e-3, 1e4)
    )
    assert (short.warp_size, short.proposer.count) == (48, 128)
    assert (long.warp_size, long.proposer.count) == (224, 2000)


@pytest.mark.costly
def test_alternating_training_outlives_a_truncated_image(scenes, tmp_path):
    data = krt.data.load_detection(write_scenes(tmp_path, scenes.subset(scenes.samples[:6])))
    (tmp_path / "03.png").write_bytes((tmp_path / "03.png").read_bytes()[:300])
    out, model = tmp_path / "m.keras", small_detector(data.class_names)
    krt.training.train_detector(data, scenes, out, Budget(steps=1), model=model, alternating=True)
    assert out.exists()
