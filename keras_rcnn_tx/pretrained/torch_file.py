"""State dicts in torch's own file format."""

import argparse
import pickle
from pathlib import Path

from keras_rcnn_tx.errors import InputError
from keras_rcnn_tx.models.checkpoint import Checkpoint


def read(path: Path) -> Checkpoint:
    """Return the tensors of a state dict, alone or inside a training checkpoint. No code runs."""
    try:
        import torch
    except ImportError as error:
        raise InputError(
            f"Reading {path} needs the torch extra: pip install torch. Any backend can then use it."
        ) from error
    try:
        # torchvision's training script keeps its arguments beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, LookupError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than tensors, which could run code. Save it with "
            "torch.save(model.state_dict(), path)."
        ) from error
    for key in ("model", "state_dict", "model_state_dict"):
        state = state.get(key, state) if isinstance(state, dict) else state
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise InputError(
            f"{path} holds no state dict. Save it with torch.save(model.state_dict(), path)."
        )
    return Checkpoint(
        {name: tensor.detach().float().numpy() for name, tensor in state.items()}, path
    )
