"""Every tutorial runs, and prints what it shows."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TUTORIALS = sorted((HERE.parents[1] / "docs/tutorials").glob("*.md"))


def run(page, folder):
    return subprocess.run([sys.executable, HERE / "run_tutorial.py", page], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_runs(page, tmp_path):
    if "target/capi" in page.read_text() and not (HERE.parents[1] / "target/capi/lib").exists():
        pytest.skip("run `make install-capi PREFIX=target/capi`")
    result = run(page, tmp_path)
    if "DownloadError" in result.stderr:
        pytest.skip("its model cannot be downloaded here")
    assert result.returncode == 0, result.stderr


def test_a_wrong_output_is_noticed(tmp_path):
    (tmp_path / "page.md").write_text("```python\nprint(1 + 1)\n```\n\n```text\n3\n```\n")
    assert "expected\n3\nbut got\n2" in run("page.md", tmp_path).stderr
