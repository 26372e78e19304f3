"""Each example learns what it sets out to."""

import re
import subprocess
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from PIL import Image


def figures(example, *arguments):
    """The numbers with a decimal point that an example prints."""
    script = Path(__file__).parents[1] / "examples" / f"{example}.py"
    printed = subprocess.check_output([sys.executable, script, *map(str, arguments)], text=True)
    return [float(number) for number in re.findall(r"\d+\.\d+", printed)]


def test_the_recommender_learns_both_heads():
    # Guessing gives 0.5 and about 0.7.
    click_accuracy, dwell_error = figures("recommender")
    assert click_accuracy > 0.85 and dwell_error < 0.35


def test_the_language_model_beats_the_frequencies_of_letters():
    *_, perplexity, by_frequency = figures("language_model", "--epochs", 1, "--characters", 60_000)
    assert perplexity < 0.7 * by_frequency


def test_fine_tuning_tells_colours_apart(tmp_path):
    rng = np.random.RandomState(0)
    for name, colour in zip("rgb", np.eye(3), strict=True):
        (tmp_path / "pictures" / name).mkdir(parents=True)
        for number in range(40):
            pixels = (rng.rand(40, 48, 3) * 100 + colour * 150).astype("uint8")
            Image.fromarray(pixels).save(tmp_path / "pictures" / name / f"{number}.jpg")
    mx.random.seed(0)
    net = mx.gluon.model_zoo.vision.mobilenet0_25()
    net.initialize(mx.init.Xavier())
    net(mx.nd.ones((1, 3, 32, 32)))
    net.save_parameters(tmp_path / "start.params")
    options = "--model", "mobilenet0.25", "--weights", tmp_path / "start.params", "--side", 64, "--epochs", 24
    assert figures("fine_tune", tmp_path / "pictures", *options, "--out", tmp_path)[-1] > 0.9
    tuned = mx.gluon.SymbolBlock.imports(tmp_path / "tuned-symbol.json", "data", tmp_path / "tuned-0000.params")
    assert tuned(mx.nd.ones((1, 3, 64, 64))).shape == (1, 3)


def test_an_imported_transformer_learns_to_tell_words_apart(tmp_path):
    letters = "abcdefghijklmnop"
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters]))
    (tmp_path / "model.onnx").write_bytes(pytest.importorskip("deploy.onnx_models").transformer().SerializeToString())
    rng = np.random.RandomState(0)
    for first in range(4):
        lines = [" ".join(rng.choice(list(letters[first::4]), rng.randint(1, 6))) for _ in range(60)]
        (tmp_path / f"class{first}.txt").write_text("\n".join(lines))
    options = "--model", tmp_path / "model.onnx", tmp_path / "vocab.txt", "--rate", 0.01, "--epochs", 8
    assert figures("fine_tune_onnx", *sorted(tmp_path.glob("class*")), *options, "--out", tmp_path)[-1] > 0.95
    files = tmp_path / "classifier-symbol.json", "data", tmp_path / "classifier-0000.params"
    tokens = mx.nd.array([[2, 4 + first, 8 + first, 3] for first in range(4)], dtype="int64")
    assert mx.gluon.SymbolBlock.imports(*files)(tokens).argmax(1).asnumpy().tolist() == [0, 1, 2, 3]
