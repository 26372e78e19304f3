"""Imports a pretrained Transformer from ONNX, and fine-tunes it to classify sentences.

By default it downloads MiniLM through huggingface_hub, and learns which of Python's modules a docstring is from.
"""

import argparse
import inspect
import pkgutil
import random
import re
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

MODULES = "datetime", "logging", "tarfile", "turtle"
LENGTH = 24
BATCH = 16


def docstrings(name: str) -> list[str]:
    """The first line that describes each function, class and method of a module."""
    members = [member for _, member in inspect.getmembers(pkgutil.resolve_name(name), callable)]
    members += [method for owner in members if inspect.isclass(owner) for method in vars(owner).values()]
    described = [member.__doc__ for member in members if callable(member) and member.__doc__]
    return sorted({text.strip().partition("\n")[0] for text in described})


def tokenize(text: str, vocabulary: dict[str, int]) -> list[int]:
    """WordPiece for an uncased model: each word is cut into the longest pieces that the vocabulary has."""
    tokens = []
    for word in re.findall(r"[^\W_]+|\S", text.lower()):
        prefix = ""
        while word:
            end = next((end for end in range(len(word), 0, -1) if prefix + word[:end] in vocabulary), None)
            tokens.append(prefix + word[:end] if end else "[UNK]")
            word = word[end:] if end else ""
            prefix = "##"
    tokens = ["[CLS]", *tokens[: LENGTH - 2], "[SEP]"]
    return [vocabulary[token] for token in tokens] + [0] * (LENGTH - len(tokens))


class Classifier(gluon.HybridBlock):
    """Averages what the encoder makes of the tokens, and scores that."""

    def __init__(self, model: Path, classes: int) -> None:
        super().__init__()
        self.input_names = [name for name, *_ in mx.contrib.onnx.get_model_metadata(model)["input_tensor_data"]]
        self.encoder = mx.contrib.onnx.import_to_gluon(model, mx.cpu())
        self.head = gluon.nn.Dense(classes)

    def hybrid_forward(self, F: Any, tokens: Any) -> Any:
        mask = tokens > 0
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": F.zeros_like(tokens)}
        states = self.encoder(*(inputs[name] for name in self.input_names))
        weights = mask.astype("float32").expand_dims(2)
        return self.head(F.broadcast_div(F.broadcast_mul(states, weights).sum(1), weights.sum(1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classes", nargs="*", type=Path, help="for each class, a file with a sentence on each line")
    parser.add_argument("--model", nargs=2, type=Path, metavar=("MODEL.onnx", "VOCAB.txt"), help="a BERT-like encoder")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--rate", type=float, default=5e-5)
    parser.add_argument("--out", type=Path, default=Path("demo-output"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    mx.random.seed(0)
    if args.model is None:
        from huggingface_hub import hf_hub_download

        args.model = [Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", x)) for x in ("onnx/model.onnx", "vocab.txt")]
    model, words = args.model

    vocabulary = {word: number for number, word in enumerate(words.read_text("utf-8").split("\n"))}
    texts = [path.read_text("utf-8").splitlines() for path in args.classes] or list(map(docstrings, MODULES))
    examples = [(np.array(tokenize(x, vocabulary)), label) for label, lines in enumerate(texts) for x in lines if x]
    random.Random(0).shuffle(examples)
    held_out = len(examples) // 5
    test = gluon.data.DataLoader(examples[:held_out], BATCH)
    train = gluon.data.DataLoader(examples[held_out:], BATCH, last_batch="discard")

    net = Classifier(model, len(texts))
    net.head.initialize(mx.init.Xavier())
    # Only the new layer has everything to learn.
    net.head.collect_params().setattr("lr_mult", 20)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": args.rate})
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    for epoch in range(args.epochs):
        for tokens, labels in train:
            with autograd.record():
                loss = loss_of(net(tokens), labels)
            loss.backward()
            trainer.step(BATCH)
        metric = mx.metric.Accuracy()
        for tokens, labels in test:
            metric.update(labels, net(tokens))
        print(f"Epoch {epoch}: held-out accuracy {metric.get()[1]:.3f}")
    net.export(str(args.out / "classifier"))


if __name__ == "__main__":
    main()
