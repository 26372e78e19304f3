"""Runs the README's example and a checkpoint of MXNet 0.11 on the remx that is installed. It needs no test tools."""

import argparse
import json
import re
import site
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


def train_the_example() -> None:
    import numpy as np

    [example, *_] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    names: dict[str, Any] = {}
    exec(example, names)
    np.testing.assert_allclose(names["net"].weight.data().asnumpy(), [[1, 1, 1]], atol=0.05)


def run_a_checkpoint(folder: Path) -> None:
    import mxnet as mx
    import numpy as np

    case = json.loads((folder / "case.json").read_text())
    expected = np.load(folder / "expected.npz")
    data = expected["input/data"]
    module = mx.mod.Module.load(str(folder / "model"), 1, label_names=case["labels"])
    module.bind([("data", data.shape)], for_training=False)
    module.forward(mx.io.DataBatch([mx.nd.array(data)]))
    np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), expected["output/0"], rtol=1e-4, atol=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", help="a folder that `pip install --target` has filled")
    parser.add_argument("--simd", help="the instruction set that has to be in use")
    args = parser.parse_args()
    if args.site:
        site.addsitedir(args.site)
    import mxnet as mx

    simd, _ = mx._core.processor()
    if args.simd not in (None, simd):
        raise SystemExit(f"the kernels are for {simd}, not {args.simd}")
    train_the_example()
    run_a_checkpoint(ROOT / "tests/checkpoints/0.11.0/module_conv")
    print(f"{Path(mx.__file__).parent} works, on {simd} kernels")


if __name__ == "__main__":
    main()
