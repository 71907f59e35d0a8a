"""Files from which this package and a peer load the same weights."""

import base64

import numpy as np
import torch
from torch import nn

import keras_rcnn_tx as krt
from tools.benchmark import peers, tuned_transformer
from tools.benchmark.turns import own_folder


def faster_rcnn(folder):
    """Return a random R50-FPN whose activations have a usual size, and whose scores are spread."""
    path = folder / "r50.pth"
    if not path.exists():
        torch.manual_seed(0)
        model, scenes = peers.new_faster_rcnn(), krt.data.synthetic.draw_scenes(1, (608, 800))
        for name, module in model.named_modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = None
                nn.init.constant_(module.weight, 0.1 if name.endswith("bn3") else 1)
        with torch.no_grad():
            pixels = model.transform([torch.tensor(scenes[0].image).permute(2, 0, 1) / 255])[0]
            model.backbone(pixels.tensors)
            model.roi_heads.box_predictor.cls_score.weight *= 5
        torch.save(model.state_dict(), path)
    if not (ours := own_folder(folder) / "r50.keras").exists():
        krt.pretrained.load(path, image_size=(608, 800)).save(ours)
    return ours, path


def converted(name, folder, precision="float32"):
    path = folder / f"ctranslate2-{precision}"
    if not path.exists():
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(name).convert(str(path), quantization=precision)
    return path


def t5(folder):
    """Return a T5-small with random weights, for ours and for the peer."""
    import transformers

    path = folder / "t5"
    if not path.exists():
        torch.manual_seed(0)
        config = transformers.T5Config(dropout_rate=0.0, decoder_start_token_id=0)
        transformers.T5ForConditionalGeneration(config).save_pretrained(path)
        tokenizer = krt.data.Tokenizer.train(krt.data.synthetic.write_sentences(100))
        (path / "spiece.model").write_bytes(base64.b64decode(tokenizer.model))
    return path, path


def transformer(folder):
    """Return a random Transformer, of the paper's base size on a GPU, for ours and for the peer."""
    paths = own_folder(folder) / "transformer.keras", own_folder(folder) / "transformer.pth"
    if paths[1].exists():
        return paths
    preset = "base" if torch.cuda.is_available() else "tiny"
    ours = krt.models.Transformer(4000, preset=preset, dropout=0, pre_norm=True, seed=0)
    sizes = (4000, ours.width, ours.num_heads, ours.encoder_layers, 0.0)
    theirs = tuned_transformer.Translator(*sizes)
    theirs.table.data.copy_(torch.tensor(ours.embedding.get_weights()[0]))
    for stack, their_stack in (
        (ours.encoder, theirs.core.encoder),
        (ours.decoder, theirs.core.decoder),
    ):
        _copy(stack.norm, their_stack.norm)
        for block, layer in zip(stack.blocks, their_stack.layers, strict=True):
            _copy(block.attention, layer.self_attn)
            _copy(block.add_norm, layer.norm1)
            _copy(block.feed_forward.expand, layer.linear1)
            _copy(block.feed_forward.contract, layer.linear2)
            _copy(block.feed_forward_norm, getattr(layer, "norm3", layer.norm2))
            if stack is ours.decoder:
                _copy(block.cross_attention, layer.multihead_attn)
                _copy(block.cross_norm, layer.norm2)
    ours.save(paths[0])
    torch.save((sizes, theirs.state_dict()), paths[1])
    return paths


def _copy(layer, module):
    weights = layer.get_weights()
    if isinstance(module, nn.MultiheadAttention):
        weights = [np.concatenate(weights[0:6:2]), np.concatenate(weights[1:6:2]), *weights[6:]]
    for parameter, value in zip(module.parameters(), weights, strict=True):
        parameter.data.copy_(torch.tensor(value))
