"""Sockeye: its own commands train a Transformer to copy digits, and translate with it, as on MXNet."""

import json
import sys
import tempfile
import zlib
from pathlib import Path

import mxnet as mx
import numpy as np
import sockeye.quantize
import sockeye.train
import sockeye.translate
from harness import IS_REMX, check


def from_numpy(self, name, array):
    """Stands in for the random initializer, with values that depend only on a weight's name and shape."""
    array[:] = np.random.RandomState(zlib.crc32(name.encode())).normal(size=array.shape) / array.shape[-1] ** 0.5


def run(command, arguments):
    sys.argv[1:] = arguments.split()
    command.main()


def main(folder):
    random = np.random.RandomState(0)
    for name, count in (("train", 320), ("dev", 8)):
        lines = (" ".join(map(str, random.randint(5, size=random.randint(2, 5)))) for _ in range(count))
        (folder / name).write_text("\n".join(lines) + "\n")
    run(
        sockeye.train,
        f"""--source {folder}/train --target {folder}/train --validation-source {folder}/dev
        --validation-target {folder}/dev --output {folder}/model --use-cpu --quiet --max-seq-len 4
        --num-layers 1 --transformer-model-size 16 --transformer-attention-heads 2
        --transformer-feed-forward-num-hidden 32 --transformer-dropout-attention 0 --transformer-dropout-act 0
        --transformer-dropout-prepost 0 --batch-type sentence --batch-size 16 --initial-learning-rate 0.005
        --max-updates 60 --checkpoint-interval 20 --decode-and-evaluate 0""",
    )
    checkpoints = sockeye.utils.read_metrics_file(str(folder / "model" / "metrics"))
    check("Sockeye", [each[key] for each in checkpoints for key in ("perplexity-train", "perplexity-val")])
    run(
        sockeye.translate,
        f"""--models {folder}/model --input {folder}/dev --output {folder}/copies --use-cpu --quiet --beam-size 2
        --batch-size 4 --output-type json""",
    )
    copies = [json.loads(line) for line in (folder / "copies").read_text().splitlines()]
    check("Sockeye's translations", [int(word) for copy in copies for word in [*copy["translation"].split(), -1]])
    check("Sockeye's scores", [copy["score"] for copy in copies])
    if IS_REMX:
        check_int8(folder, copies)


def check_int8(folder, exact):
    """MXNet's wheels have no intgemm, so the translations with `--dtype int8` are compared with those in float32."""
    for annotate in (False, True):
        if annotate:
            run(sockeye.quantize, f"--model {folder}/model")
        run(
            sockeye.translate,
            f"""--models {folder}/model --input {folder}/dev --output {folder}/int8 --use-cpu --quiet --beam-size 2
            --batch-size 4 --output-type json --dtype int8""",
        )
        found = [json.loads(line) for line in (folder / "int8").read_text().splitlines()]
        pairs = list(zip(found, exact, strict=True))
        same = sum(ours["translation"] == theirs["translation"] for ours, theirs in pairs)
        difference = max(abs(ours["score"] - theirs["score"]) for ours, theirs in pairs)
        print(f"Sockeye in int8: {same} of {len(pairs)} translations are the same, with scores within {difference:.4f}")
        # The two best translations of one sentence score within 0.002 of each other.
        assert same >= len(pairs) - 1 and 0 < difference < 0.03


if __name__ == "__main__":
    mx.init.Xavier._init_weight = from_numpy
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
