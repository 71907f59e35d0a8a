"""Two machines, as two processes on loopback that share no folder."""

import csv
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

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


@pytest.mark.skipif(sys.platform != "linux", reason="finds a launcher's worker in /proc")
def test_a_worker_that_dies_ends_the_other_and_one_machine_goes_on(machines, sentences, tmp_path):
    write(tmp_path, {"pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in sentences[:15])})
    command = [
        "keras_rcnn_tx",
        "train-translator",
        tmp_path / "pairs.tsv",
        "--out",
        "m.keras",
        "--steps",
        300,
    ]
    first, second = machines(*command)
    while not list(tmp_path.glob("0/m.checkpoints/[!.]*.keras")):
        assert first.poll() is None, (tmp_path / "0/log").read_text()[-3000:]
        time.sleep(0.05)
    children = Path(f"/proc/{second.pid}/task/{second.pid}/children").read_text().split()
    os.kill(int(children[0]) if BACKEND == "torch" else second.pid, 9)
    assert first.wait(60) != 0

    done = subprocess.run(
        [sys.executable, "-m", *map(str, command)],
        cwd=tmp_path / "0",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Resuming from" in done.stderr
    rows = csv.DictReader((tmp_path / "0/m.run/log.csv").read_text().splitlines())
    assert [int(row["step"]) for row in rows] == [1, *range(10, 301, 10)]
