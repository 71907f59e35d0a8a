"""A real training process is killed at several moments, and run again.

Run as a module, this file is that process: the command, with a SIGKILL waiting at one moment.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.training import supervisor
from tests.label_files import write
from tests.small_models import small_transformer

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
STEPS, CHECKPOINT_EVERY = 20, 4


def arm(patch, moment, number=signal.SIGKILL):
    """Take a checkpoint every few steps, and send a signal at the step or the save `moment`."""
    begin, save = supervisor.Supervisor.on_train_batch_begin, keras.Model.save
    steps = []

    def on_train_batch_begin(self, batch, logs=None):
        steps.append(self.progress.step + 1)
        if moment == f"step {steps[-1]}":
            os.kill(os.getpid(), number)
        self.next_checkpoint = np.inf if steps[-1] % CHECKPOINT_EVERY else 0
        begin(self, batch)

    def save_half(self, path, *more):
        save(self, path, *more)
        if moment == f"save at {steps[-1]}":
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), number)

    patch.setattr(supervisor.Supervisor, "on_train_batch_begin", on_train_batch_begin)
    patch.setattr(keras.Model, "save", save_half)


@pytest.fixture
def command(sentences, tmp_path):
    write(tmp_path, {"pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in sentences[:19])})
    small_transformer(krt.data.Tokenizer.train(sentences[:19]), width=8).save(tmp_path / "m.keras")
    (tmp_path / "start.keras").write_bytes((tmp_path / "m.keras").read_bytes())

    def command(out="m.keras", *more):
        files = [
            tmp_path / "pairs.tsv",
            "--from",
            tmp_path / "start.keras",
            "--out",
            tmp_path / out,
        ]
        return list(
            map(str, ["train-translator", *files, "--steps", STEPS, "--batch-size", 100, *more])
        )

    return command


@pytest.mark.costly
def test_each_kill_leaves_loadable_models_and_the_run_ends_as_if_unharmed(
    command, tmp_path, capsys
):
    earlier, resumed_at = (tmp_path / "m.keras").read_bytes(), None
    for moment, kept in (("step 7", 4), ("save at 12", 8), (f"save at {STEPS}", 16)):
        program = [sys.executable, "-m", "tests.training.test_killing", moment, *command()]
        killed = subprocess.run(
            program, capture_output=True, text=True, cwd=Path(__file__).parents[2]
        )
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert resumed_at is None or f"at step {resumed_at}." in killed.stderr
        assert (tmp_path / "m.keras").read_bytes() == earlier
        [checkpoint] = (tmp_path / "m.checkpoints").glob("[!.]*")
        assert int(keras.saving.load_model(checkpoint).optimizer.iterations.numpy()) == kept
        resumed_at = kept

    assert main(command()) == 0
    assert "at step 16." in capsys.readouterr().err
    assert main(command("unharmed.keras")) == 0
    resumed, unharmed = (
        keras.saving.load_model(tmp_path / n) for n in ("m.keras", "unharmed.keras")
    )
    for ours, theirs in zip(resumed.get_weights(), unharmed.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert not [*tmp_path.glob(".partial*"), *tmp_path.glob("*.checkpoints")]


@pytest.mark.costly
def test_sigterm_spares_the_earlier_model_and_other_settings_do_not_resume(
    command, tmp_path, capsys
):
    earlier = (tmp_path / "m.keras").read_bytes()
    with pytest.MonkeyPatch.context() as patch:
        arm(patch, "step 2", signal.SIGTERM)
        assert main(command()) == 130
    assert (tmp_path / "m.keras").read_bytes() == earlier
    assert keras.saving.load_model(tmp_path / "m.unfinished.keras").width == 8

    assert main(command("m.keras", "--lr", 0.01)) == 0
    printed = capsys.readouterr().err
    assert "from other data or settings" in printed
    assert "Resuming" not in printed
    assert len(list((tmp_path / "m.checkpoints").iterdir())) == 1


if __name__ == "__main__":
    arm(pytest.MonkeyPatch(), sys.argv[1])
    sys.exit(main(sys.argv[2:]))
