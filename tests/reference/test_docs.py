import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.reference
ROOT = Path(__file__).parents[2]
EXAMPLES = {
    f"{page.name}, example {number}": code
    for page in sorted((ROOT / "docs").glob("*.md"))
    if page.name != "extending.md"  # Each backend's own tests run those.
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1
    )
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_builds_a_model(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    exec(EXAMPLES[name], names)
    assert names["model"].count_params() > 0
