import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (
        blocks := re.findall(
            r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S
        )
    )
}


@pytest.mark.parametrize("page", BLOCKS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_python_blocks_run_without_a_warning(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for block in BLOCKS[page]:
        exec(compile(block, page, "exec"), scope)


def test_the_readme_has_code():
    assert "segment(" in BLOCKS["README.md"][0]
