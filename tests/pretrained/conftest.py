import base64
import json

import numpy as np
import pytest
import safetensors.numpy

import keras_rcnn_tx as krt


@pytest.fixture
def t5_folder(sentences, tmp_path):
    """Return a function that writes a T5 of one block a side, with these tensors changed."""
    tensors = {"shared.weight": (400, 8)}
    for side, kinds in (("encoder", ["Self"]), ("decoder", ["Self", "EncDec"])):
        at = f"{side}.block.0.layer"
        tensors |= {
            f"{at}.{i}.{kind}Attention.{p}.weight": (8, 8)
            for i, kind in enumerate(kinds)
            for p in "qkvo"
        }
        tensors |= {f"{at}.{len(kinds)}.DenseReluDense.{p}.weight": (8, 8) for p in ("wi", "wo")}
        tensors |= {f"{at}.{i}.layer_norm.weight": (8,) for i in range(len(kinds) + 1)}
        tensors |= {
            f"{at}.0.SelfAttention.relative_attention_bias.weight": (32, 2),
            f"{side}.final_layer_norm.weight": (8,),
        }
    config = {
        "model_type": "t5",
        "d_model": 8,
        "d_kv": 4,
        "d_ff": 8,
        "num_heads": 2,
        "num_layers": 1,
        "vocab_size": 400,
    }

    def write(changes, **settings):
        rng, shapes = np.random.default_rng(0), {**tensors, **changes}
        values = {
            name: rng.standard_normal(shape, "float32") for name, shape in shapes.items() if shape
        }
        safetensors.numpy.save_file(values, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps({**config, **settings}))
        (tmp_path / "spiece.model").write_bytes(
            base64.b64decode(krt.data.Tokenizer.train(sentences[:99], 400).model)
        )
        return tmp_path

    return write
