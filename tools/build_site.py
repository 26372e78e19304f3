"""Builds the documentation site with Sphinx, into the folder that is given. Any warning fails it.

The pages are the README, all that is in `docs`, the files that those link to, and the API reference.
"""

import re
import sys
import tempfile
from pathlib import Path

from reference import Reference
from sphinx.cmd.build import build_main

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")

SETTINGS = """
project = html_title = "remx"
extensions = ["myst_parser"]
myst_enable_extensions = ["deflist"]
myst_heading_anchors = 4
html_theme = "furo"
html_copy_source = html_show_copyright = add_module_names = smartquotes = False
toc_object_entries_show_parents = "hide"
"""


def linked_files() -> list[Path]:
    """The README, the pages and what they link to, in the order of the README's links."""
    readme = ROOT / "README.md"
    table = readme.read_text(encoding="utf-8").partition("## Documentation")[2]
    files = [readme, *(ROOT / link for link in LINK.findall(table)), *sorted((ROOT / "docs").rglob("*.md"))]
    files = list(dict.fromkeys(files))
    for file in files:
        if file.suffix == ".md" and file.is_file():
            targets = ((file.parent / link).resolve() for link in LINK.findall(file.read_text(encoding="utf-8")))
            files += [target for target in dict.fromkeys(targets) if target not in files]
    # Sphinx warns about a link to what is not there.
    return [file.relative_to(ROOT) for file in files if file.is_file()]


def contents(pages: list[Path]) -> str:
    """The sidebar, for the end of the first page."""
    groups: dict[str, list[str]] = {"Tutorials": [], "Manual": [], "Reference": ["reference/index.md"], "Project": []}
    for page in pages:
        group = {"docs": "Manual", "docs/tutorials": "Tutorials"}.get(page.parent.as_posix(), "Project")
        groups[group].append(page.as_posix())
    trees = (["```{toctree}", ":hidden:", f":caption: {name}", "", *paths, "```"] for name, paths in groups.items())
    return "\n".join(line for tree in trees for line in ["", *tree])


def main(destination: str) -> int:
    """Builds the site, and gives Sphinx's exit status."""
    readme, *files = linked_files()
    sources = {file: (ROOT / file).read_bytes().replace(b"](../README.md", b"](../index.md") for file in files}
    pages = [file for file in files if file.suffix == ".md"]
    sources[Path("index.md")] = (ROOT / readme).read_bytes() + contents(pages).encode()
    sources[Path("conf.py")] = SETTINGS.encode()
    sources |= {Path("reference", name): text.encode() for name, text in Reference().pages().items()}
    with tempfile.TemporaryDirectory() as scratch:
        for file, data in sources.items():
            Path(scratch, file).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, file).write_bytes(data)
        status = build_main(["--quiet", "--fail-on-warning", "-d", f"{scratch}/.doctrees", scratch, destination])
    print(f"Open {Path(destination, 'index.html').resolve()}")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
