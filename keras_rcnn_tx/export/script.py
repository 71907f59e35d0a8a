"""The script beside an export: one file that holds the whole of `runtime/`."""

import hashlib
from importlib.resources import files
from pathlib import Path

from keras_rcnn_tx import runtime

HEADER = "# Written by keras-rcnn-tx, which replaces it at the next export."
QUOTES = "'''"


def script_for(graph: str) -> str:
    """Return the source of a script that runs the export at `graph`, relative to itself."""
    root = Path(runtime.__file__).parent
    modules = "".join(
        f"    {path.relative_to(root).as_posix()!r}: r{QUOTES}{path.read_text('utf-8')}{QUOTES},\n"
        for path in sorted(root.rglob("*.py"))
    )
    # The scripts of two versions may meet in one process.
    package = f"keras_rcnn_tx_runtime_{hashlib.sha256(modules.encode()).hexdigest()[:8]}"
    template = (files(__package__) / "script_template.py").read_text("utf-8")
    head, _, tail = template.partition('GRAPH = ""\nPACKAGE = ""\nMODULES: dict[str, str] = {}')
    return (
        f"{HEADER}\n{head}GRAPH = {graph!r}\nPACKAGE = {package!r}\nMODULES = {{\n{modules}}}{tail}"
    )
