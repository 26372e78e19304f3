"""Exports pretrained models of the Hugging Face hub to ONNX with PyTorch, for `bench/imported.py`.

    python bench/export_to_onnx.py FOLDER [MODEL...]

It needs torch, transformers, onnx and onnxscript. The batch and the length of a text are dynamic.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

PICTURES = {"pixel_values": torch.zeros(2, 3, 224, 224)}
TEXTS = {"input_ids": torch.ones(2, 9, dtype=torch.int64), "attention_mask": torch.tensor([[1] * 9, [1] * 7 + [0] * 2])}
SOUNDS = {"input_features": torch.zeros(2, 80, 3000)}

#: The hub's name, the class that loads it, and inputs to trace it with.
MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", TEXTS),
    "whisper": ("openai/whisper-tiny", "AutoModel", SOUNDS),
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification", PICTURES),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", TEXTS),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification", PICTURES),
    "bert": ("google-bert/bert-base-uncased", "AutoModel", TEXTS),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(name: str, folder: Path, dynamo: bool) -> None:
    repository, loader, inputs = MODELS[name]
    model = getattr(transformers, loader).from_pretrained(repository)
    model.config.use_cache = False
    net = FirstOutput(model.encoder if name == "whisper" else model, list(inputs)).eval()
    axes = {0: "batch", 1: "length"} if inputs is TEXTS else {0: "batch"}
    if dynamo:
        dynamic: dict[str, Any] = {"dynamic_shapes": ((axes,) * len(inputs),)}
    else:
        dynamic = {"dynamic_axes": dict.fromkeys(inputs, axes)}
    path = folder / f"{name}.onnx"
    torch.onnx.export(net, tuple(inputs.values()), path, input_names=list(inputs), dynamo=dynamo, **dynamic)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--torchscript", action="store_true", help="use PyTorch's older exporter")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        export(name, options.folder, not options.torchscript)
