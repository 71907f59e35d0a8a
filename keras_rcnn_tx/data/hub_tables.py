"""The rows of Parquet files and of a Hugging Face `Dataset`, a few at a time, through Arrow."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_rcnn_tx.data.detection.splits import splits_named_in
from keras_rcnn_tx.runtime.errors import InputError, import_extra


def is_dataset(source: Any) -> bool:
    if isinstance(source, dict):
        raise InputError(
            f"These are several splits. Pass one of them, such as dataset[{next(iter(source), 'train')!r}]."
        )
    return not isinstance(source, str | os.PathLike) and hasattr(source, "with_format")


def parquet_files(path: str | os.PathLike[str]) -> list[Path]:
    """Return a Parquet file, or those in a folder as the hub lays them out."""
    if not (path := Path(path)).is_dir():
        return [path] if path.suffix.lower() == ".parquet" else []
    near = (sorted(path.glob(pattern)) for pattern in ("*.parquet", "*/*.parquet"))
    return next(filter(None, near), [])


def split_of(file: Path) -> str | None:
    """The hub names a file as in train-00000-of-00004.parquet, or puts it in a folder train/."""
    return next(iter(splits_named_in([file.parent.name, file.stem])), None)


def rows_of(source: Any, at_once: int) -> Iterator[dict[str, Any]]:
    """Yield the rows of a Parquet file or a `Dataset`. Images come as {"bytes", "path"}."""
    if is_dataset(source):
        for table in source.with_format("arrow").iter(at_once):
            yield from table.to_pylist()
        return
    with _opened(source) as file:
        for batch in file.iter_batches(at_once):
            yield from batch.to_pylist()


def features_of(source: Any) -> dict[str, Any]:
    """Return what `datasets` records of each column, such as the names of classes."""
    if is_dataset(source):
        return source.features.to_dict()
    with _opened(source) as file:
        schema = file.schema_arrow
    recorded = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    return dict.fromkeys(schema.names) | recorded.get("features", {})


def identity_of(source: Any) -> Any:
    """Return what `key_of` needs to tell this table from any other."""
    if not is_dataset(source):
        return Path(source)
    # datasets documents this hash of the data and of every change to it. A stream has none.
    return getattr(source, "_fingerprint", None) or uuid.uuid4()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    parquet, arrow = (
        import_extra(name, "parquet", "A Parquet file") for name in ("pyarrow.parquet", "pyarrow")
    )
    try:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            yield file
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is no whole Parquet file: {error}") from error
