"""The table of layers that `Block.summary` shows: as text, or in a notebook as HTML."""

import contextlib
import sys
from typing import Any, NamedTuple

from ... import autograd
from .nesting import leaves
from .trace import building, setting

_ROW = "{:>20}  {:>42} {:>15}"
_HEADING = ("Layer (type)", "Output Shape", "Param #")


class Call(NamedTuple):
    """One call of a block, and the shapes of its outputs."""

    block: Any
    shapes: str


def _shapes(values: Any) -> str:
    return ", ".join(str(getattr(value, "shape", value)) for value in leaves(values))


def calls(network: Any, inputs: tuple) -> list[Call]:
    """Runs a network uncompiled, whether it is hybridized or not, and gives its calls in the order that they return."""
    found: list[Call] = []

    def note(block: Any, _: Any, outputs: Any) -> None:
        found.append(Call(block, _shapes(outputs)))

    with contextlib.ExitStack() as stack:
        for block in dict.fromkeys(block for _, block in network._walk()):
            stack.enter_context(block.register_forward_hook(note))
        with setting(building, "rehearsing", True), autograd.pause(autograd.is_training()):
            network(*inputs)
    return found


def _tabulate(network: Any, inputs: tuple) -> tuple[list[tuple], list[str]]:
    """A row for each call of a layer, and the totals of their parameters."""
    rows: list[tuple] = [("Input", _shapes(inputs), 0)]
    used: list[tuple[Any, int]] = []
    for block, shapes in calls(network, inputs):
        if getattr(block, "_is_chain", False):
            continue
        sizes = {param: param._data[0].size for param in block.params.values() if param._data}
        used.extend(sizes.items())
        rows.append((f"{type(block).__name__}-{len(rows)}", shapes, sum(sizes.values())))
    total = sum(size for _, size in used)
    unique = sum(dict(used).values())
    trainable = sum(size for param, size in used if param.grad_req != "null")
    return rows, [
        f"Total params: {total}",
        f"Trainable params: {trainable}",
        f"Non-trainable params: {total - trainable}",
        f"Shared params, counted again above: {total - unique}",
        f"Unique params: {unique}",
    ]


def _as_text(rows: list[tuple], totals: list[str]) -> str:
    lines = [_ROW.format(*row) for row in rows]
    return "\n".join(["-" * 80, _ROW.format(*_HEADING), "=" * 80, *lines, "=" * 80, *totals, "-" * 80])


def _as_html(rows: list[tuple], totals: list[str]) -> str:
    # Its table of entities takes half a megabyte, and every program that uses Gluon imports this module.
    import html

    def line(tag: str, cells: tuple) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', _HEADING)}</thead><tbody>{body}</tbody></table><p>{'<br>'.join(totals)}</p>"


def _prints_to_notebook() -> bool:
    """Whether `print` writes to a cell, and has not been redirected by a program that wants the text."""
    return type(sys.stdout).__module__.startswith("ipykernel.")


def show(network: Any, inputs: tuple) -> None:
    """Prints the table, or displays it in the notebook."""
    table = _tabulate(network, inputs)
    if not _prints_to_notebook():
        print(_as_text(*table))
        return
    from IPython.display import display

    display({"text/plain": _as_text(*table), "text/html": _as_html(*table)}, raw=True)
