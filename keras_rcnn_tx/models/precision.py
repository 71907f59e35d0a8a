"""The precision that each layer of a model computes in."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_rcnn_tx.layers.stacks import Decoder, Encoder
from keras_rcnn_tx.runtime.errors import InputError, listing

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def checked_policy(policy: Any) -> str:
    """Return the name of the policy that computes as `policy` does, with weights in float32."""
    policy = keras.dtype_policies.get(policy)
    if policy.quantization_mode or policy.compute_dtype not in POLICIES:
        raise InputError(
            f"These models cannot compute under the policy '{policy.name}'. Choose from "
            f"{listing(list(POLICIES.values()))}."
        )
    return POLICIES[policy.compute_dtype]


def set_policy(layers: Sequence[keras.layers.Layer], policy: Any) -> None:
    """Set the policy of `layers`, which must include all that lie inside them."""
    name = checked_policy(policy)
    for layer in layers:
        layer.dtype_policy = name
    for layer in layers:
        if isinstance(layer, Encoder | Decoder):
            layer.keep_sum_in_float32(name == "mixed_float16")
