"""The Transformer beside the LSTM at equal training time, and beside torch's `nn.Transformer`.

python tools/benchmark_translation.py [--minutes M]
"""

import argparse
import functools
import statistics
import time

import numpy as np
import torch
from timing import compare, data_folder, in_turns, print_setup
from torch import nn

import keras_rcnn_tx as krt
from keras_rcnn_tx.backend import to_numpy
from keras_rcnn_tx.layers.positions import sinusoids

DEVICE = "cuda" if krt.backend.gpu() else "cpu"
LENGTHS = {"1-9": range(10), "10-14": range(10, 15), "15-19": range(15, 20), "20+": range(20, 999)}


class TorchTransformer(nn.Module):
    """`nn.Transformer` with the sizes and the weights of one of ours."""

    def __init__(self, ours):
        super().__init__()
        sizes = (
            ours.width,
            ours.num_heads,
            ours.encoder_layers,
            ours.decoder_layers,
            ours.ff_width,
        )
        self.core = nn.Transformer(*sizes, dropout=0, batch_first=True, norm_first=True)
        self.table = nn.Parameter(torch.tensor(ours.embedding.get_weights()[0]))
        self.drop = nn.Dropout(ours.embedding_dropout)
        self.register_buffer(
            "positions", torch.tensor(to_numpy(sinusoids(np.arange(512), ours.width)))
        )
        for stack, their_stack in (
            (ours.encoder, self.core.encoder),
            (ours.decoder, self.core.decoder),
        ):
            _copy(stack.norm.get_weights(), their_stack.norm)
            for block, layer in zip(stack.blocks, their_stack.layers, strict=True):
                parts = [(block.add_norm, layer.norm1), (block.feed_forward.expand, layer.linear1)]
                parts += [
                    (block.feed_forward.contract, layer.linear2),
                    (block.attention, layer.self_attn),
                ]
                if stack is ours.decoder:
                    parts += [
                        (block.cross_attention, layer.multihead_attn),
                        (block.cross_norm, layer.norm2),
                    ]
                for part, module in (
                    *parts,
                    (block.feed_forward_norm, getattr(layer, "norm3", layer.norm2)),
                ):
                    _copy(part.get_weights(), module)

    def embed(self, ids):
        return self.drop(
            nn.functional.embedding(ids, self.table) * self.core.d_model**0.5
            + self.positions[: ids.shape[1]]
        )

    def encode(self, source):
        return self.core.encoder(self.embed(source), src_key_padding_mask=source == 0), source == 0

    def decode(self, target, memory, padding):
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1], DEVICE)
        return self.core.decoder(
            self.embed(target), memory, causal, memory_key_padding_mask=padding, tgt_is_causal=True
        )

    def translate(self, ours, lines, batch_size, bfloat16):
        """Greedy search on length-sorted batches, dropping each sentence as it ends."""
        sources, found = ours.encode_sources(lines), {}
        order = sorted(range(len(lines)), key=lambda i: len(sources[i]))
        with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, bfloat16):
            for rows in torch.tensor(order, device=DEVICE).split(batch_size):
                source = nn.utils.rnn.pad_sequence(
                    [torch.tensor(sources[i]) for i in rows], True
                ).to(DEVICE)
                memory, padding = self.eval().encode(source)
                limits = (ours.length_ratio * (source > 0).sum(1)).ceil() + 10
                target = torch.ones_like(source[:, :1])
                while len(rows):
                    token = (self.decode(target, memory, padding)[:, -1] @ self.table.T).argmax(-1)
                    target = torch.cat([target, token[:, None]], 1)
                    ended = (token == ours.end_id) | (target.shape[1] > limits)
                    found.update(zip(rows[ended].tolist(), target[ended, 1:].tolist(), strict=True))
                    rows, target, memory, padding, limits = (
                        x[~ended] for x in (rows, target, memory, padding, limits)
                    )
        return [ours.tokenizer.decode(found[i]) for i in range(len(lines))]


def _copy(weights, module):
    if isinstance(module, nn.MultiheadAttention):
        weights = [np.concatenate(weights[0:6:2]), np.concatenate(weights[1:6:2]), *weights[6:]]
    for parameter, value in zip(module.parameters(), weights, strict=True):
        parameter.data.copy_(torch.tensor(value))


def usual_batch(model, train):
    """Return a batch from the bucket that holds the most sentences."""
    batches = model.batches(train, training=True, seed=0)
    shape = max(batches.buckets, key=lambda bucket: len(bucket.indices)).shape
    return batches[next(i for i, group in enumerate(batches.plan) if group.shape == shape)]


def ready_to_time(model):
    model.set_precision(krt.devices.fastest_precision())
    model.optimizer.learning_rate = 1e-9


def beside_torch(ours, train, test):
    theirs = TorchTransformer(ours).to(DEVICE)
    agree = np.mean(
        np.equal(ours.translate(test.sources, 1), theirs.translate(ours, test.sources, 128, False))
    )
    print(f"\nWith the same weights, {agree:.1%} of nn.Transformer's translations are ours.")
    assert agree > 0.98
    forms = {"nn.Transformer float32": False, "nn.Transformer bfloat16": True}
    decoders = {
        f"{name}, batch {size}": functools.partial(theirs.translate, ours, test.sources, size, on)
        for name, on in forms.items()
        for size in (64, 256)
    }
    compare(
        f"Greedy decoding, {len(test)} sentences",
        lambda: ours.translate(test.sources, 1),
        decoders,
        2,
    )

    batch, optimizer = (
        usual_batch(ours, train),
        torch.optim.AdamW(theirs.parameters(), 1e-9, fused=True),
    )
    source, target = (torch.tensor(ids, device=DEVICE).long() for ids in batch)

    def their_step(bfloat16):
        with torch.autocast(DEVICE, torch.bfloat16, bfloat16):
            shifted = nn.functional.pad(target, (1, -1), value=1)
            logits = theirs.train().decode(shifted, *theirs.encode(source)) @ theirs.table.T
            loss = nn.functional.cross_entropy(
                logits.flatten(0, 1), target.flatten(), ignore_index=0, label_smoothing=0.1
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    ready_to_time(ours)
    steps = {name: functools.partial(their_step, on) for name, on in forms.items()}
    compare(
        f"Training step, {int((target > 0).sum())} target tokens",
        lambda: ours.train_on_batch(*batch),
        steps,
        15,
    )


def table_row(name, model, train, test):
    found = model.translate(test.sources, 1)
    began = time.perf_counter()
    model.translate(test.sources, 1)
    decoding = sum(map(model.tokenizer.count, found)) / (time.perf_counter() - began)
    scores = []
    for lengths in (range(999), *LENGTHS.values()):
        rows = [i for i, line in enumerate(test.sources) if len(line.split()) in lengths]
        scores.append(
            krt.evaluation.score_translations(
                [found[i] for i in rows], [test.targets[i] for i in rows]
            )["bleu"]
        )
    batch = usual_batch(model, train)
    ready_to_time(model)
    step = statistics.median(in_turns({name: lambda: model.train_on_batch(*batch)}, 15)[name])
    model.set_precision("float32")
    cells = [
        name,
        *(f"{score:.1f}" for score in scores),
        f"{(batch[1] > 0).sum() / step:,.0f}",
        f"{decoding:,.0f}",
    ]
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=2, help="of training for each model")
    minutes, folder = parser.parse_args().minutes, data_folder() / "multi30k"
    train, test = (
        krt.data.load_parallel(folder / f"{n}.en", folder / f"{n}.de")
        for n in ("train", "test_2016_flickr")
    )
    print_setup("torch")
    trained = {
        family: krt.training.train_translator(
            train, budget=krt.training.Budget(minutes), model=family
        )
        for family in ("transformer", "lstm")
    }
    print(
        f"| {minutes:g} minutes | greedy BLEU | {' | '.join(LENGTHS)} words | "
        "training tokens/s | decoding tokens/s |"
    )
    for family, model in trained.items():
        table_row(family, model, train, test)
    beside_torch(trained["transformer"], train, test)


if __name__ == "__main__":
    main()
