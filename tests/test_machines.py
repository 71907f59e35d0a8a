"""Two machines, as two processes on loopback that share no folder."""

import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from tests.frameworks import BACKEND, close
from tests.label_files import write
from tests.test_devices import outcome

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(BACKEND == "tensorflow", reason="TensorFlow keeps to one machine"),
]


@pytest.fixture
def machines(tmp_path):
    """A function that starts a module on each of two machines, whose folders are 0/ and 1/."""
    started = []

    def start(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        for rank in range(2):
            (folder := tmp_path / str(rank)).mkdir(exist_ok=True)
            node = [
                "--nnodes=2",
                f"--node-rank={rank}",
                "--master-addr=127.0.0.1",
                f"--master-port={port}",
            ]
            launcher = ["-m", "torch.distributed.run", *node] * (BACKEND == "torch")
            settings = {
                "JOB_ADDRESSES": f"127.0.0.1:{port}",
                "NUM_PROCESSES": "2",
                "PROCESS_ID": str(rank),
            }
            environment = {
                f"KERAS_DISTRIBUTION_{k}": v for k, v in settings.items() if BACKEND == "jax"
            }
            environment |= {
                "PYTHONPATH": str(Path(__file__).parents[1]),
                "CUDA_VISIBLE_DEVICES": "",
                "JAX_PLATFORMS": "cpu",
            }
            with (folder / "log").open("w") as log:
                program = [sys.executable, *launcher, "-m", *map(str, arguments)]
                started.append(
                    subprocess.Popen(
                        program, cwd=folder, env=os.environ | environment, stderr=log, stdout=log
                    )
                )
        return started[-2:]

    yield start
    for process in started:
        process.terminate()


def test_two_machines_learn_the_weights_that_one_does(machines, tmp_path):
    statuses = [
        process.wait(300) for process in machines("tests.test_devices", tmp_path, "translator")
    ]
    assert statuses == [0, 0], (tmp_path / "0/log").read_text()[-3000:]
    close(np.load(tmp_path / "moves.npy"), outcome("translator")[1], 2e-5)


def test_a_worker_that_dies_ends_the_other_and_one_machine_goes_on(machines, sentences, tmp_path):
    write(tmp_path, {"pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in sentences[:15])})
    command = ["train-translator", tmp_path / "pairs.tsv", "--out", "m.keras", "--steps", 20]
    first, second = machines("tests.test_machines", *command)
    assert second.wait(400) != 0
    assert first.wait(60) != 0

    program = [sys.executable, "-m", "keras_rcnn_tx", *map(str, command)]
    done = subprocess.run(program, cwd=tmp_path / "0", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "at step 4." in done.stderr, (tmp_path / "0/log").read_text()[-3000:]
    rows = csv.DictReader((tmp_path / "0/m.run/log.csv").read_text().splitlines())
    assert [int(row["step"]) for row in rows] == [1, 10, 20]


if __name__ == "__main__":  # A run with a checkpoint at every step, whose second worker is killed.

    def begin_step(relay, step):
        if step == 4 and not krt.devices.is_first_process():
            os.kill(os.getpid(), 9)

    training = krt.training
    training.supervisor.SECONDS_TO_FIRST_CHECKPOINT = 0
    training.supervisor.CHECKPOINT_SHARE = float("inf")
    training.relay.Relay.begin_step = begin_step
    raise SystemExit(main())
