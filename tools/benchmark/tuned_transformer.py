"""The `nn.Transformer` recipe that does best in ten minutes on a CPU, of those that were tried."""

import io
import random
import time

import sentencepiece
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PAD, START, END = 0, 1, 2


class Translator(nn.Module):
    """Pre-norm blocks around one tied embedding, with dropout on the embeddings alone."""

    def __init__(self, vocab_size=4000, width=128, heads=4, depth=3, dropout=0.1):
        super().__init__()
        self.core = nn.Transformer(
            width, heads, depth, depth, 4 * width, 0, batch_first=True, norm_first=True
        )
        self.table = nn.Parameter(torch.randn(vocab_size, width) * width**-0.5)
        self.drop = nn.Dropout(dropout)
        angles = torch.arange(512)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))

    def embed(self, ids, first=0):
        rows = nn.functional.embedding(ids, self.table) * self.core.d_model**0.5
        return self.drop(rows + self.positions[first : first + ids.shape[1]])

    def encode(self, source):
        padding = source == PAD
        return self.core.encoder(self.embed(source), src_key_padding_mask=padding), padding

    def decode(self, target, memory, padding):
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1], DEVICE)
        return self.core.decoder(
            self.embed(target), memory, causal, memory_key_padding_mask=padding, tgt_is_causal=True
        )

    def step(self, optimizer, source, target, bfloat16):
        with torch.autocast(DEVICE, torch.bfloat16, bfloat16):
            shifted = nn.functional.pad(target, (1, -1), value=START)
            logits = self.train().decode(shifted, *self.encode(source)) @ self.table.T
            loss = nn.functional.cross_entropy(
                logits.flatten(0, 1), target.flatten(), ignore_index=PAD, label_smoothing=0.1
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def heads(self, x, attention, parts):
        """Project `x` [B, T, D] to these `parts` of query, key and value, each [B, H, T, d]."""
        rows = slice(parts.start * x.shape[-1], parts.stop * x.shape[-1])
        x = nn.functional.linear(x, attention.in_proj_weight[rows], attention.in_proj_bias[rows])
        return x.unflatten(-1, (len(parts), attention.num_heads, -1)).permute(2, 0, 3, 1, 4)

    def next_logits(self, target, caches, memories, padding):
        """`nn.Transformer` has no key/value cache, so this runs its layers with one."""

        def attend(attention, *heads):
            joined = nn.functional.scaled_dot_product_attention(*heads)
            return attention.out_proj(joined.transpose(1, 2).flatten(2))

        step = target.shape[1] - 1
        x, is_seen = self.embed(target[:, -1:], step), ~padding[:, None, None]
        for layer, cache, memory in zip(self.core.decoder.layers, caches, memories, strict=True):
            own = self.heads(layer.norm1(x), layer.self_attn, range(3))
            cache[:, :, :, step] = own[1:, :, :, 0]
            x = x + attend(layer.self_attn, own[0], *cache[:, :, :, : step + 1])
            [query] = self.heads(layer.norm2(x), layer.multihead_attn, range(1))
            x = x + attend(layer.multihead_attn, query, *memory, is_seen)
            x = x + layer.linear2(layer.linear1(layer.norm3(x)).relu())
        return self.core.decoder.norm(x)[:, 0] @ self.table.T

    def generate(self, sources, batch_size=128, bfloat16=False, max_length=None):
        """Greedy search on length-sorted batches, dropping each sentence as it ends."""
        order, found = sorted(range(len(sources)), key=lambda i: len(sources[i])), {}
        with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, bfloat16):
            for rows in torch.tensor(order, device=DEVICE).split(batch_size):
                source = padded([sources[i] for i in rows.tolist()])
                memory, padding = self.eval().encode(source)
                limits = (2 * (source != PAD).sum(1) + 10).clamp(max=max_length or 511)
                target = torch.full_like(source[:, :1], START)
                layers = self.core.decoder.layers
                memories = [self.heads(memory, x.multihead_attn, range(1, 3)) for x in layers]
                caches = [x.new_empty(*x.shape[:3], limits.max(), x.shape[4]) for x in memories]
                while len(rows):
                    logits = self.next_logits(target, caches, memories, padding)
                    token = logits[:, END:].argmax(-1) + END
                    target = torch.cat([target, token[:, None]], 1)
                    if not (ended := (token == END) | (target.shape[1] > limits)).any():
                        continue
                    found.update(zip(rows[ended].tolist(), target[ended, 1:].tolist(), strict=True))
                    rows, target, padding, limits = (
                        x[~ended] for x in (rows, target, padding, limits)
                    )
                    caches, memories = ([x[:, ~ended] for x in own] for own in (caches, memories))
        return [found[i] for i in range(len(sources))]


def padded(rows):
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True).to(DEVICE)


def epoch(pairs, rng, tokens=1500):
    """Return batches of pairs of like length, in random order."""
    batches = [[]]
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), rng.random())):
        if (len(batches[-1]) + 1) * max(map(len, pair)) > tokens:
            batches.append([])
        batches[-1].append(pair)
    return rng.sample(batches, len(batches))


def train_and_translate(sources, targets, minutes, lines):
    """Train for `minutes`, not counting start-up. Return the steps and `lines`, translated."""
    torch.manual_seed(0)
    proto, rng = io.BytesIO(), random.Random(0)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sources + targets),
        model_writer=proto,
        vocab_size=4000,
        model_type="bpe",
        character_coverage=1.0,
        **{"pad_id": PAD, "bos_id": START, "eos_id": END, "unk_id": 3, "minloglevel": 2},
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue(), add_eos=True)
    pairs = list(zip(pieces.encode(sources), pieces.encode(targets), strict=True))
    model = Translator().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 0, (0.9, 0.98), fused=True)

    def learn(batch, bfloat16):
        began = time.monotonic()
        model.step(optimizer, *map(padded, zip(*batch, strict=True)), bfloat16)
        return time.monotonic() - began

    trial = epoch(pairs, rng)[:8]
    bfloat16 = min(
        (False, True), key=lambda on: sum(min(learn(b, on), learn(b, on)) for b in trial)
    )
    optimizer.state.clear()
    waiting, steps, began = [], 0, time.monotonic()
    while (done := (time.monotonic() - began) / (60 * minutes)) < 1:
        optimizer.param_groups[0]["lr"] = 3e-3 * min(done / 0.1, (1 - done) / 0.9)
        waiting = waiting or epoch(pairs, rng)
        learn(waiting.pop(), bfloat16)
        steps += 1
    return steps, pieces.decode(model.generate(pieces.encode(lines)))
