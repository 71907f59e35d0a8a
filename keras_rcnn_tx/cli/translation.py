"""The commands for translators."""

import contextlib
import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli.models import model_to_train, on_all_devices, open_model
from keras_rcnn_tx.cli.output import print_json
from keras_rcnn_tx.console import say, tracked
from keras_rcnn_tx.data import ParallelText, load_parallel
from keras_rcnn_tx.data.text.corpus import read_pairs
from keras_rcnn_tx.evaluation import evaluate_translator
from keras_rcnn_tx.evaluation.unseen import unseen
from keras_rcnn_tx.runtime.documents import is_document
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.fingerprints import of_sentences
from keras_rcnn_tx.runtime.text.lines import ArrivingLines, read_lines

T5_LANGUAGES = {".de": "German", ".fr": "French", ".ro": "Romanian"}


@on_all_devices
def train(args: Namespace) -> None:
    """Train a translator on pairs of sentences."""
    budget = krt.training.Budget(args.minutes, args.epochs, args.steps, args.started)

    def corpus(source: str, target: str | None = None, *more: str) -> ParallelText:
        if more:
            raise InputError("--val takes one tab-separated file, or a source and a target file.")
        pairs = load_parallel(source, target, args.columns)
        return pairs.swapped() if args.swap else pairs

    if not args.start and args.target:
        _suggest_t5(*(args.source, args.target)[:: -1 if args.swap else 1])
    krt.training.train_translator(
        corpus(args.source, args.target),
        corpus(*args.val) if args.val else None,
        args.out,
        budget,
        model=model_to_train(args, "translate", "transformer"),
        prefix=args.prefix,
        preset=args.preset,
        vocab_size=args.vocab_size,
        batch_tokens=args.batch_size,
        accumulate=args.accumulate,
        learning_rate=args.lr,
        bleu_tokenizer=args.bleu_tokenizer,
        precision=args.precision,
        seed=args.seed,
    )


def _suggest_t5(source: str, target: str) -> None:
    """Say so if the files' names, such as train.en and train.de, are of languages that T5 knows."""
    if Path(source).suffix == ".en" and (language := T5_LANGUAGES.get(Path(target).suffix)):
        say(
            f"note: T5 already translates English to {language}. With little text it is the better "
            f'start: add --from google-t5/t5-small --prefix "translate English to {language}: "'
        )


def translate(args: Namespace) -> None:
    """Translate a document, or each line of a file or of standard input."""
    glossary = _read_glossary(args.glossary) if args.glossary else None
    model = open_model(args, "translate")
    given = {
        name: getattr(args, name)
        for name in ("n_best", "temperature", "top_k", "seed", "length_penalty")
    }
    options = {name: value for name, value in given.items() if value is not None}
    options["glossary"] = glossary
    if args.file and is_document(args.file):
        text = model.translate_document(
            args.file, beam_size=args.beam, prefix=args.prefix, **options
        )
        sys.stdout.buffer.write(text.encode())  # with its own line ends
        return
    with contextlib.ExitStack() as stack:
        lines: Iterable[str]
        if args.file in (None, "-"):
            lines = ArrivingLines(sys.stdin.buffer, "standard input")
        elif Path(args.file).is_fifo():
            lines = ArrivingLines(stack.enter_context(Path(args.file).open("rb")), args.file)
        else:
            lines = read_lines(args.file)
        for found in model.stream(lines, args.beam, args.prefix, **options):
            print(
                json.dumps([h._asdict() for h in found], ensure_ascii=False)
                if args.n_best
                else found,
                flush=True,
            )


def _read_glossary(path: str) -> dict[str, str]:
    terms: dict[str, str] = {}
    for source, target in read_pairs(path):
        source, target = source.strip(), target.strip()
        if not (source and target):
            raise InputError(
                f"{path}: '{source or target}' lacks its other half. Give each term a translation."
            )
        if terms.setdefault(source, target) != target:
            raise InputError(
                f"{path}: '{source}' is both '{terms[source]}' and '{target}'. Keep one."
            )
    return terms


def evaluate(args: Namespace, model: Any) -> None:
    pairs = [
        pair[::-1] if args.swap else pair
        for pair in read_pairs(args.data, args.reference, args.columns)
    ]
    rest = unseen(model, lambda: of_sentences(source for source, _ in pairs), "sentences")
    if rest is not None:
        pairs = [pairs[index] for index in rest]
    model.trained_on = None  # It has been said, and this copy is never saved.
    scores = evaluate_translator(
        model,
        pairs,
        tokenizer=args.bleu_tokenizer,
        progress=lambda found: tracked(found, len(pairs), "translating"),
        beam_size=args.beam,
        prefix=args.prefix,
    )
    if args.json:
        return print_json(scores)
    print(
        "{sentences} sentences\nBLEU {bleu:.2f}  {bleu_signature}\nchrF {chrf:.2f}  {chrf_signature}".format(
            **scores
        )
    )
