"""Writing a Transformer for CTranslate2. It has our weights, and our ids for its vocabulary."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend.private import all_layers
from keras_rcnn_tx.export.destination import GRAPH_NAME
from keras_rcnn_tx.export.plans import TOLERANCE, Plan
from keras_rcnn_tx.layers.positions import sinusoids
from keras_rcnn_tx.models import Transformer
from keras_rcnn_tx.models.translation.generation import SPARE_TOKENS
from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.engines import SETTINGS_FILE, CTranslate2
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.exports import as_json

ACTIVATIONS = {
    "relu": "RELU",
    "gelu": "GELU",
    "gelu_tanh": "GELUTanh",
    "silu": "SWISH",
    "swish": "SWISH",
}


def write(model: Any, plan: Plan, described: dict[str, Any], path: Path, int8: bool) -> bool:
    """Return whether it gives the model's probabilities. That is tried in float32, where a fault shows."""
    _check_expressible(model)
    pad_id, start_id, end_id = model.special_ids
    positions = max(math.ceil(model.length_ratio * 2 * model.max_source_length) + SPARE_TOKENS, 512)
    rules = {
        name: getattr(model, name) for name in ("length_ratio", "length_penalty", "length_offset")
    }
    rules |= {
        "never": sorted({pad_id, start_id} - {end_id}),
        "spare_tokens": SPARE_TOKENS,
        "positions": positions,
    }
    settings = json.dumps({**described, "search": rules, "mark": GRAPH_NAME}, default=as_json)
    path.mkdir()
    for name, content in {**plan.files, SETTINGS_FILE: settings.encode()}.items():
        (path / name).write_bytes(content)
    _save(model, positions, path, "float32", evened=int8)
    if not _agrees(model, path, TOLERANCE):
        return False
    if int8:
        _save(model, positions, path, "int8_float32", evened=True)
    return not int8 or _agrees(model, path, math.inf)


def _check_expressible(model: Any) -> None:
    if not isinstance(model, Transformer):
        raise InputError(
            f"CTranslate2 runs Transformers, and no {type(model).__name__}. Export a SavedModel."
        )
    kinds = {type(layer) for layer in all_layers(model)}
    faults = [
        f"your own {k.__name__}"
        for k in kinds
        if not k.__module__.startswith(("keras.", "keras_rcnn_tx."))
    ]
    if model.feed_forward.activation not in ACTIVATIONS:
        faults.append(f"the activation {model.feed_forward.activation}")
    if faults:
        raise InputError(
            f"CTranslate2 cannot express {listing(sorted(faults))}. Export a SavedModel."
        )


def _agrees(model: Transformer, path: Path, tolerance: float) -> bool:
    rng, sizes = np.random.default_rng(0), (model.source_size, model.target_size)
    usable = [np.setdiff1d(range(min(size, 1000)), model.special_ids) for size in sizes]
    source, target = ([*rng.choice(ids, 6).tolist(), model.end_id] for ids in usable)
    inputs = {
        "source": np.array([source], "int32"),
        "target": np.array([[model.start_id, *target[:-1]]], "int32"),
    }
    ours = to_numpy(ops.log_softmax(model(inputs, training=False)))[0, range(len(target)), target]
    [theirs] = (
        CTranslate2(path)
        .translator()
        .score_batch([list(map(str, source))], [list(map(str, target[:-1]))])
    )
    return bool(np.abs(theirs.log_probs - ours).max() < tolerance)


def _save(model: Transformer, positions: int, path: Path, precision: str, evened: bool) -> None:
    from ctranslate2 import specs

    is_relative = isinstance(model.positions, layers.RelativePositionBias)
    spec = specs.TransformerSpec.from_config(
        (model.encoder.depth, model.decoder.depth),
        model.attention.num_heads,
        pre_norm=model.add_norm.pre_norm,
        activation=specs.Activation[ACTIVATIONS[model.feed_forward.activation]],
        relative_attention_bias=is_relative,
        ffn_glu=model.feed_forward.gated,
        rms_norm=model.add_norm.rms,
    )
    sides = (
        (spec.encoder, spec.encoder.embeddings[0], model.encoder, model.source_embedding),
        (spec.decoder, spec.decoder.embeddings, model.decoder, model.target_embedding),
    )
    for side, table, stack, embedding in sides:
        table.weight, side.scale_embeddings = (
            embedding.table.kernel.numpy(),
            np.float32(embedding.scale),
        )
        if not is_relative:
            waves = sinusoids(
                ops.arange(positions),
                embedding.width,
                getattr(model.positions, "interleaved", True),
            )
            side.position_encodings.encodings = to_numpy(waves) * bool(model.positions)
        if stack.final_norm:
            _fill_norm(side.layer_norm, stack.norm)
        for own, block in zip(side.layer, stack.blocks, strict=True):
            _fill_block(own, block, stack.relative_bias)
    _fill_linear(spec.decoder.projection, model.embedding.table)
    if model.embedding.logit_scale != 1:  # It scales after the bias, so a bias must be scaled back.
        spec.decoder.scale_outputs = np.float32(model.embedding.logit_scale)
        if model.embedding.use_bias:
            spec.decoder.projection.bias /= spec.decoder.scale_outputs
    if evened:
        decoder = spec.decoder
        last = decoder if model.decoder.final_norm else decoder.layer[-1].ffn
        _even_out(decoder.projection, last.layer_norm, model.add_norm.rms)

    spec.register_source_vocabulary(list(map(str, range(model.source_size))))
    spec.register_target_vocabulary(list(map(str, range(model.target_size))))
    config, (pad, start, end) = spec.config, map(str, model.special_ids)
    config.unk_token, config.bos_token, config.decoder_start_token, config.eos_token = (
        pad,
        start,
        start,
        end,
    )
    config.layer_norm_epsilon = model.add_norm.epsilon
    spec.validate()
    spec.optimize(quantization=precision)
    spec.save(str(path))


def _even_out(projection: Any, norm: Any, rms: bool) -> None:
    """Move the size of each of the output layer's columns into the norm before it.

    The product stays the same. But a row is rounded in steps that suit its largest weight, and T5 has
    a few columns so large that the others would keep only a few bits.
    """
    peaks = np.maximum(np.abs(projection.weight).max(axis=0), 1e-6)
    projection.weight, norm.gamma = projection.weight / peaks, norm.gamma * peaks
    if not rms:
        norm.beta = norm.beta * peaks


def _fill_block(own: Any, block: Any, bias: Any) -> None:
    attention, network = block.attention, block.feed_forward
    _fill_attention(own.self_attention, attention, block.add_norm, [("query", "key", "value")])
    if bias:
        own.self_attention.relative_attention_bias = bias.embeddings.numpy()
        own.self_attention.relative_attention_max_distance = np.int32(bias.max_distance)
    if isinstance(block, layers.DecoderBlock):
        _fill_attention(
            own.attention, block.cross_attention, block.cross_norm, [("query",), ("key", "value")]
        )
    _fill_norm(own.ffn.layer_norm, block.feed_forward_norm.norm)
    _fill_linear(own.ffn.linear_0, network.expand)
    _fill_linear(own.ffn.linear_1, network.contract)
    if network.gated:
        _fill_linear(own.ffn.linear_0_noact, network.gate)


def _fill_attention(own: Any, attention: Any, add_norm: Any, fused: list[tuple[str, ...]]) -> None:
    own.queries_scale = np.float32(
        attention.head_dim**-0.5 if attention.scale is None else attention.scale
    )
    for linear, names in zip(own.linear, [*fused, ("output",)], strict=True):
        _fill_linear(linear, *(getattr(attention, f"to_{name}") for name in names))
    _fill_norm(own.layer_norm, add_norm.norm)


def _fill_linear(own: Any, *parts: Any) -> None:
    own.weight = np.concatenate([part.kernel.numpy() for part in parts])
    if parts[0].use_bias:
        own.bias = np.concatenate([part.bias.numpy() for part in parts])


def _fill_norm(own: Any, norm: Any) -> None:
    own.gamma = norm.gamma.numpy()
    if not norm.rms:
        own.beta = norm.beta.numpy()
