"""Run the notebooks, and store their outputs small, so that they show where nothing can run them.

python -m tools.store_notebooks [NOTEBOOK...]
"""

import base64
import io
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat
from PIL import Image

WIDEST, COLOURS = 800, 128


def small(png):
    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    picture.thumbnail((WIDEST, WIDEST))
    picture.quantize(COLOURS, Image.Quantize.FASTOCTREE).save(
        file := io.BytesIO(), "PNG", optimize=True
    )
    return base64.b64encode(file.getvalue()).decode()


def store(path):
    notebook = nbformat.read(path, 4)
    metadata = nbformat.from_dict(dict(notebook.metadata))
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, record_timing=False, store_widget_state=False)
    notebook.metadata = metadata
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        # Progress and warnings speak of the machine that ran the notebook.
        cell.outputs = [
            output
            for output in cell.outputs
            if output.get("name") != "stderr"
            and "text/html" not in output.get("data", ())
            and not output.get("text", "").startswith("WARNING")
        ]
        for data in (output.get("data", {}) for output in cell.outputs):
            if "image/png" in data:
                data["image/png"] = small(data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb")):
        store(path)
