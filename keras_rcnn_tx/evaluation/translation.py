"""BLEU and chrF, through sacreBLEU."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from keras_rcnn_tx.evaluation.unseen import unseen
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.fingerprints import of_sentences
from keras_rcnn_tx.runtime.text.lines import nfc

# sacreBLEU's tokenizer for each script that does not set its words apart as English does, and the
# share of a text's letters that shows it. Japanese is mostly Han, so its kana are looked for first.
_SCRIPTS = (
    ("ko-mecab", "[\uac00-\ud7a3]", 0.3),
    ("ja-mecab", "[\u3040-\u30ff]", 0.1),
    ("zh", "[\u4e00-\u9fff]", 0.3),
    (
        "char",
        "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]",
        0.3,
    ),  # Thai, Lao, Tibetan, Burmese, Khmer
)
_EXTRAS = {"ko-mecab": "ko", "ja-mecab": "ja"}


def bleu_tokenizer(references: Sequence[str]) -> str:
    """Return the name of the sacreBLEU tokenizer that suits the script of `references`."""
    text = nfc("".join(references[:2000]))
    letters = max(sum(map(str.isalpha, text)), 1)
    found = (
        name for name, script, share in _SCRIPTS if len(re.findall(script, text)) > share * letters
    )
    return next(found, "13a")


def bleu_metric(tokenizer: str) -> Any:
    """Return sacreBLEU's metric, or say what its `tokenizer` lacks."""
    from sacrebleu import BLEU

    if tokenizer not in BLEU.TOKENIZERS:
        raise InputError(
            f"sacreBLEU has no tokenizer '{tokenizer}'. It has {', '.join(BLEU.TOKENIZERS)}."
        )
    try:
        return BLEU(tokenize=tokenizer)
    except (RuntimeError, ImportError) as error:
        raise InputError(
            f"BLEU for this language needs the tokenizer {tokenizer}: pip install "
            f'"sacrebleu[{_EXTRAS.get(tokenizer, "")}]". Or count characters with --bleu-tokenizer char.'
        ) from error


def reference_sets(references: Sequence[Any], count: int) -> list[list[str]]:
    """Return `references` as sets of one reference for each of `count` sentences."""
    if isinstance(references, str) or not count:
        raise InputError("Scoring needs a list of one or more sentences, and a list of references.")
    nested = [not isinstance(entry, str) for entry in references]
    sets = list(references) if any(nested) else [references]
    if any(
        isinstance(lines, str) or not all(isinstance(line, str) for line in lines) for lines in sets
    ):
        raise InputError("References must be a list of strings, or a list of such lists.")
    if wrong := [len(lines) for lines in sets if len(lines) != count]:
        raise InputError(
            f"There are {count} sentences, but a list of {wrong[0]} references. Give one reference "
            "for each sentence, or several such lists: [first references, second references]."
        )
    return [[nfc(line) for line in lines] for lines in sets]


def score_translations(
    translations: Sequence[str], references: Sequence[Any], tokenizer: str | None = None
) -> dict[str, Any]:
    """Return "bleu" and "chrf", from 0 to 100, with the signatures that make them comparable.

    >>> round(score_translations(["The dog runs home."], ["The dog runs home."])["bleu"])
    100
    """
    from sacrebleu import CHRF

    if isinstance(translations, str) or not all(isinstance(line, str) for line in translations):
        raise InputError("Translations must be a list of strings.")
    sets, lines = (
        reference_sets(references, len(translations)),
        [nfc(line) for line in translations],
    )
    scores: dict[str, Any] = {"sentences": len(lines)}
    for name, metric in (
        ("bleu", bleu_metric(tokenizer or bleu_tokenizer(sets[0]))),
        ("chrf", CHRF()),
    ):
        scores[name] = metric.corpus_score(lines, sets).score
        scores[f"{name}_signature"] = str(metric.get_signature())
    return scores


def evaluate_translator(
    model: Any,
    sources: Iterable[Any],
    references: Sequence[Any] | None = None,
    tokenizer: str | None = None,
    progress: Callable[[Iterable[Any]], Iterable[Any]] = iter,
    **options: Any,
) -> dict[str, Any]:
    """Translate `sources` with `translate`'s `options`, and score them. `sources` may be pairs."""
    sources, sets = sources_and_references(sources, references)
    bleu_metric(tokenizer or bleu_tokenizer(sets[0]))  # A refusal should come before the wait.
    unseen(model, lambda: of_sentences(sources), "sentences", leave_out=False)
    return score_translations(list(progress(model.stream(sources, **options))), sets, tokenizer)


def sources_and_references(
    sources: Iterable[Any], references: Sequence[Any] | None
) -> tuple[list[str], list[list[str]]]:
    lines = list(sources)
    if references is None:
        if any(isinstance(pair, str) for pair in lines):
            raise InputError("Scoring needs references, or (source, reference) pairs.")
        lines, references = [pair[0] for pair in lines], [pair[1] for pair in lines]
    if not all(isinstance(line, str) for line in lines):
        raise InputError("The sentences to score on must be strings, and not ids.")
    return lines, reference_sets(references, len(lines))
