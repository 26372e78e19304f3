"""Runs a Python program, as `python` does, after `import mxnet.old_names`."""

import argparse
import importlib
import importlib.util
import os
import runpy
import sys

from . import _Parser


def main(argv: list[str]) -> int:
    """Runs the program with the arguments that follow it. Its exceptions and its exit status are its own."""
    parser = _Parser(prog="remx run", description=__doc__, usage="%(prog)s [-h] [-m] PROGRAM [ARGUMENT ...]")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM", help="a script, and its own arguments")
    options = parser.parse_args(argv)
    if not options.command:
        parser.error("a program is needed")
    program = options.command[0]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if options.is_module else os.path.dirname(os.path.realpath(program))
    if options.is_module and not (program[:1].isidentifier() and importlib.util.find_spec(program.split(".")[0])):
        parser.error(f"there is no module '{program}'")
    if not options.is_module and not os.path.exists(program):
        parser.error(f"there is no file '{program}'")
    sys.argv[:] = options.command
    importlib.import_module("mxnet.old_names")
    if options.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")
    return 0
