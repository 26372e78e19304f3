"""Runs the code blocks of a tutorial in order, in the current folder: `python run_tutorial.py PAGE`.

- A block whose first line is only a file's name, as in `# train.py` or `// main.c`, is saved as that file.
- Other `python` blocks run in one namespace, and `sh` blocks in a shell, where `$REMX` is the repository.
- A `text` block is what the last block that ran has to print. `...` in it stands for anything.
- A block after the line `<!-- not run: the reason -->` is left out.
"""

import contextlib
import doctest
import io
import os
import re
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"^(<!-- not run: .+? -->\s*)?```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) ([\w-]+\.\w+)\n")
#: The command, also where the package is on the path without being installed.
PRELUDE = 'remx() { python -m mxnet.cli "$@"; }\n'


def run(page):
    os.environ["REMX"] = str(Path(__file__).resolve().parents[2])
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    namespace = {"__name__": "__main__"}
    printed = None
    for is_skipped, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if is_skipped:
            continue
        if language == "text":
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(code, printed, flags), f"expected\n{code}but got\n{printed}"
        elif name := FILE_NAME.match(code):
            Path(name[1]).write_text(code, encoding="utf-8")
        elif language == "sh":
            printed = subprocess.check_output(["bash", "-eo", "pipefail", "-c", PRELUDE + code], text=True)
        else:
            assert language == "python", f"a block of {language} needs a file's name, or a reason not to be run"
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(code, namespace)
            printed = output.getvalue()
    assert printed is not None, "the tutorial has no code that runs"


if __name__ == "__main__":
    run(Path(sys.argv[1]))
