"""What training scripts save beside a state dict."""

import argparse
import collections
import datetime
import pathlib

import numpy as np
import pytest
import torch

import keras_rcnn_tx as krt
from keras_rcnn_tx.weights import torch_file

pytestmark = pytest.mark.reference
WEIGHTS = {"fc.weight": torch.tensor([[1.0, 2.0]]), "fc.bias": torch.tensor([3.0])}
COMPANY = {
    "best": np.float64(0.5),
    "epoch": np.int64(3),
    "curve": np.arange(3.0),
    "args": argparse.Namespace(out=pathlib.Path("runs")),
    "history": collections.defaultdict(list, loss=[np.float32(1)]),
}


def read(state, folder, **options):
    torch.save(state, folder / "m.pth", **options)
    return {k: v.tolist() for k, v in torch_file.read(folder / "m.pth").tensors.items()}


@pytest.mark.parametrize("key", ["model", "state_dict", "net"])
def test_all_but_the_weights_is_passed_over(key, tmp_path):
    more = {
        "when": datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
        "recent": collections.deque([1, 2], 5),
        "on_windows": {pathlib.PureWindowsPath("C:/a"): range(3)},
        "random": (np.random.default_rng(0), np.random.get_state(), torch.get_rng_state()),
        "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}},
        "loss": torch.tensor(1.0),
    }
    found = read({key: WEIGHTS, **COMPANY, **more}, tmp_path)
    assert found == {"fc.weight": [[1, 2]], "fc.bias": [3]}


def test_the_format_from_before_zip_files_gives_the_same_numbers(tmp_path):
    table = torch.arange(12.0).reshape(3, 4)
    weights = {
        "view.weight": table.T[1:3, 1:],
        "whole.weight": torch.nn.Parameter(table),
        "count": torch.tensor(7),
        **{str(kind): table.to(kind) for kind in (torch.bfloat16, torch.float16, torch.float64)},
    }
    found = read({"model": weights, **COMPANY}, tmp_path, _use_new_zipfile_serialization=False)
    assert found == {name: tensor.tolist() for name, tensor in weights.items()}


@pytest.mark.parametrize("zipped", [True, False])
def test_a_function_that_the_file_names_is_not_called(zipped, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    state = {"model": WEIGHTS, "extra": Touch()}
    assert read(state, tmp_path, _use_new_zipfile_serialization=zipped)["fc.bias"] == [3]
    assert not (tmp_path / "ran").exists()


def test_of_two_state_dicts_the_one_left_out_is_named(tmp_path, capsys):
    other = {"fc.weight": torch.zeros(1)}
    assert read({"model_ema": other, "model": WEIGHTS}, tmp_path)["fc.bias"] == [3]
    assert "not model_ema" in capsys.readouterr().err
    with pytest.raises(krt.InputError, match="several state dicts: student, teacher"):
        read({"student": WEIGHTS, "teacher": other}, tmp_path)


def test_a_whole_module_is_refused_by_its_class(tmp_path):
    with pytest.raises(krt.InputError, match=r"no state dict.*torch\.nn\.modules\.linear\.Linear"):
        read(torch.nn.Linear(1, 1), tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_cut_file_is_called_damaged(zipped, tmp_path):
    path = tmp_path / "m.pth"
    torch.save(WEIGHTS, path, _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(krt.InputError, match="is damaged"):
        torch_file.read(path)
