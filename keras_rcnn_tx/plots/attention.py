"""Pictures of attention and of the positional encoding, as Matplotlib figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.layers.positions import sinusoids
from keras_rcnn_tx.models import Transformer
from keras_rcnn_tx.plots.figures import name_ticks, new_figure, panels
from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.errors import InputError


def plot_attention(weights: Any, queries: Sequence[str], keys: Sequence[str]) -> Any:
    """Return a figure with one panel for each head of `weights` [heads, queries, keys]."""
    weights = to_numpy(weights)
    if weights.shape[1:] != (len(queries), len(keys)):
        raise InputError(
            f"Expected weights [heads, {len(queries)}, {len(keys)}], but got {weights.shape}."
        )
    titles = [f"head {head + 1}" for head in range(len(weights))]
    figure, heads = panels(titles, (1.2 + 0.2 * len(keys), 1.4 + 0.2 * len(queries)))
    for axes, panel in zip(heads, weights, strict=True):
        axes.imshow(panel, vmin=0, vmax=1, cmap="Blues")
        name_ticks(axes.xaxis, keys, rotation=90, fontsize=8)
        name_ticks(axes.yaxis, queries, fontsize=8)
    return figure


def plot_translation(
    model: Transformer, sentence: str, kind: str = "cross", layer: int = -1
) -> Any:
    """Translate `sentence`, and plot one layer's "encoder", "decoder" or "cross" attention."""
    [source] = model.encode_sources([sentence])
    target = model.generate([source])[0].tolist()
    maps = model.attention_maps([source], [[model.start_id, *target[:-1]]])
    if kind not in maps:
        raise InputError(f"kind is one of {', '.join(maps)}, not {kind!r}.")
    tokenizer = model.checked_tokenizer
    read, written = tokenizer.labels(source), tokenizer.labels(target, target=True)
    keys = ["<s>", *written[:-1]] if kind == "decoder" else read
    return plot_attention(maps[kind][layer, 0], read if kind == "encoder" else written, keys)


def plot_positional_encoding(length: int = 100, width: int = 128) -> Any:
    """Return a figure of what `PositionalEncoding` adds at each position."""
    figure = new_figure(7, 4)
    axes = figure.add_subplot(xlabel="channel", ylabel="position")
    table = to_numpy(sinusoids(np.arange(length), width))
    figure.colorbar(axes.imshow(table, vmin=-1, vmax=1, cmap="RdBu", aspect="auto"))
    return figure
