"""The `remx` command. Each module here is one of its commands, with `configure(parser)` and `run(options)`."""

import argparse
import importlib
import os
import sys
from typing import NoReturn

from .. import __remx_version__, __version__
from ..base import MXNetError

_COMMANDS = {
    "inspect": "show what a checkpoint holds, and whether remx can run it",
    "predict": "run a checkpoint on arrays, CSV files or pictures",
    "convert": "write a checkpoint as ONNX or safetensors, or either as a checkpoint",
    "quantize": "turn a checkpoint into int8, and report its size, speed and agreement",
    "im2rec": "list pictures, or pack a list of them into RecordIO",
    "diagnose": "describe this installation and machine, and test them",
    "run": "run a Python program with the names that NumPy and Python have dropped",
    "launch": "run a command on several workers, for the distributed KVStore",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`\n")


def main(argv: list[str] | None = None) -> int:
    """Runs a command line, and gives its exit status. A failure is one line on standard error."""
    argv = sys.argv[1:] if argv is None else argv
    parser = _Parser(prog="remx", description="Tools for MXNet's models and data.")
    parser.add_argument("--version", action="version", version=f"remx {__remx_version__} (MXNet {__version__})")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    name = parser.parse_args(argv[:1]).command
    if name == "run":
        # The program's own failures keep their tracebacks.
        return importlib.import_module(f"{__name__}.run").main(argv[1:])
    try:
        if name == "launch":
            return importlib.import_module("mxnet.kvstore.distributed.launch").main(argv[1:])
        command = importlib.import_module(f"{__name__}.{name}")
        parser = _Parser(prog=f"remx {name}", description=command.__doc__)
        command.configure(parser)
        command.run(parser.parse_intermixed_args(argv[1:]))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough. Python would otherwise complain as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print(f"remx {name}: interrupted", file=sys.stderr)
        return 130
    except (MXNetError, OSError, ValueError, MemoryError) as error:
        print(f"remx {name}:", *str(error).split() or [type(error).__name__], file=sys.stderr)
        return 1
    return 0
