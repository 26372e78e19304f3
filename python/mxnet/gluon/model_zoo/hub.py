"""The weights of timm, torchvision and Transformers, from a model hub or a folder, in the zoo's classifiers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import ndarray
from .. import _loading
from ..data.vision import transforms
from ..utils import _brief_print_list
from ._repository import Repository
from ._twins import TWINS, Twin
from .vision.resnet import resnet_spec

__all__ = ["ModelCard", "load"]

#: PyTorch's names for the parameters of BatchNorm, where they differ.
_RENAMED = {"gamma": "weight", "beta": "bias"}
#: The settings of a ResNet of Transformers that its weights do not show, as the zoo needs them.
_USUAL_RESNET = {"hidden_act": "relu", "downsample_in_first_stage": False, "downsample_in_bottleneck": False}
#: The `interpolation` that averages over areas. Like PIL's filters, it lets every pixel count.
_AREA = 3


@dataclass(frozen=True)
class ModelCard:
    """What a network's weights expect of a picture, and what its outputs stand for."""

    #: The side of the square that it takes, in pixels.
    size: int = 224
    #: The share of a picture's shorter side that the square covers.
    crop: float = 0.875
    #: What is subtracted from red, green and blue, which run from 0 to 1.
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    #: What they are then divided by.
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    #: The name of each class, if those are known.
    classes: tuple[str, ...] = ()

    def transform(self) -> transforms.Compose:
        """A block that turns a picture, as `mx.image.imread` gives it, into one example for the network."""
        resize = transforms.Resize(int(self.size / self.crop), keep_ratio=True, interpolation=_AREA)
        normalize = transforms.Normalize(self.mean, self.std)
        return transforms.Compose([resize, transforms.CenterCrop(self.size), transforms.ToTensor(), normalize])


def load(
    source: str | os.PathLike,
    architecture: str | None = None,
    classes: int | None = None,
    ctx: Any = None,
    revision: str | None = None,
    *,
    device: Any = None,
) -> Any:
    """The classifier that computes what a model of timm, torchvision or Transformers does, with its weights.

    Its `card` is a `ModelCard`. If any weight does not fit, the error lists them all.

    Parameters
    ----------
    source
        A name on the Hugging Face Hub, such as `'timm/resnet50.a1_in1k'`, a folder, or a safetensors file.
    architecture
        Its name in timm or torchvision, such as `'resnet50'`. It is needed if there is no `config.json`.
    classes
        If given, the saved head is left out, and the network gets a new one for this many classes.
    ctx, device
        The context, or contexts, for the parameters.
    revision
        A branch, tag or commit on the hub.
    """
    if classes is not None and classes < 1:
        raise ValueError(f"classes is {classes}, but needs to be positive. The network's `features` have no head")
    repository = Repository(source, revision)
    config = repository.settings("config.json")
    architecture = _architecture(repository.name, config, architecture)
    path = repository.weights()
    saved = {name: array for name, array in _loading.read(path).items() if not _is_for_training(name)}
    twin = max(TWINS[architecture], key=lambda twin: sum(f"{layer}.weight" in saved for layer in twin.layers))
    head = f"{twin.layers[-1]}."
    saved_classes = saved[f"{head}weight"].shape[0] if f"{head}weight" in saved else 0
    net = twin.make(classes=classes or saved_classes or 1000)
    params = _parameters(net, twin, _usual_card(architecture).size)
    if classes:
        saved, params = ({name: x for name, x in each.items() if not name.startswith(head)} for each in (saved, params))
    saved = {name: _fitted(array, params.get(name)) for name, array in saved.items()}
    if faults := _faults(params, saved, head):
        raise _loading.CheckpointMismatch("\n  ".join([f"'{path}' does not fit {architecture}:", *faults]))
    net.card = _card(repository, config, architecture, 0 if classes else saved_classes)
    _loading.fill(params, saved, path, ctx or device, False, False, True, "current")
    if classes:
        net.output.initialize(ctx=ctx or device)
    return net


def _is_for_training(name: str) -> bool:
    """BatchNorm's count of batches, and Inception's second head, have no part in the outputs."""
    return name.endswith(".num_batches_tracked") or name.startswith("AuxLogits.")


def _architecture(name: str, config: dict[str, Any], given: str | None) -> str:
    """The key of the twins. It fails for settings that would make another network of the same weights."""
    stated = config.get("architecture", config.get("model_type"))
    unusual = {"model_args": config["model_args"]} if config.get("model_args") else {}
    usual: dict[str, Any] = {"global_pool": "avg"}
    if config.get("model_type") == "resnet":
        usual = _USUAL_RESNET
        kind = "basic_block" if config.get("layer_type") == "basic" else "bottle_neck"
        depths = [depth for depth, spec in resnet_spec.items() if spec[:2] == (kind, config.get("depths"))]
        stated = f"resnet{depths[0]}" if depths else f"ResNet of depths {config.get('depths')}"
    unusual |= {key: config[key] for key, value in usual.items() if config.get(key, value) != value}
    if stated is None and given is None:
        raise ValueError(
            f"'{name}' has no config.json that names its architecture, and the shapes of weights do not tell. "
            f"Give architecture= one of {', '.join(TWINS)}"
        )
    if stated and given and TWINS.get(str(stated), stated) != TWINS.get(given, given):
        raise ValueError(f"architecture is {given!r}, but the config.json of '{name}' says {stated!r}")
    found = str(given or stated)
    if found not in TWINS:
        raise ValueError(
            f"'{name}' is a {found}, which no model of the zoo computes. Import its ONNX file instead. "
            f"The zoo has {', '.join(TWINS)}"
        )
    if unusual:
        raise ValueError(f"'{name}' is a {found} with {unusual}, which the zoo's model does not have")
    return found


def _parameters(net: Any, twin: Twin, size: int) -> dict[str, Any]:
    """The parameters by the other library's names, with their whole shapes."""
    net.infer_shape(ndarray.zeros((1, 3, size, size)))
    layers = [block for _, block in net._walk() if block._reg_params]
    return {
        f"{path}.{_RENAMED.get(name, name)}": param
        for path, layer in zip(twin.layers, layers, strict=True)
        for name, param in layer._reg_params.items()
    }


def _fitted(array: Any, param: Any) -> Any:
    """One library's dense layer may be another's convolution that covers its whole input."""
    if param is None or {array.ndim, len(param.shape)} != {2, 4} or not array.size:
        return array
    reshaped = array.flatten() if array.ndim == 4 else array.reshape((*array.shape, 1, 1))
    return reshaped if reshaped.shape == param.shape else array


def _faults(params: dict[str, Any], saved: dict[str, Any], head: str) -> list[str]:
    faults = []
    if missing := [name for name in params if name not in saved]:
        advice = " (classes= makes a new head)" if all(name.startswith(head) for name in missing) else ""
        faults.append(f"missing: {_brief_print_list(missing, 20)}{advice}")
    if extra := [name for name in saved if name not in params]:
        faults.append(f"extra: {_brief_print_list(extra, 20)}")
    misfits = {name: param._misfit(saved[name], None, True) for name, param in params.items() if name in saved}
    return faults + [f"'{name}' {misfit}" for name, misfit in misfits.items() if misfit]


def _usual_card(architecture: str) -> ModelCard:
    # torchvision's Inception takes ImageNet's statistics out of its input again, and puts these in.
    return ModelCard(299, 299 / 342, (0.5,) * 3, (0.5,) * 3) if architecture == "inception_v3" else ModelCard()


def _card(repository: Repository, config: dict[str, Any], architecture: str, classes: int) -> ModelCard:
    usual = _usual_card(architecture)
    processor = repository.settings("preprocessor_config.json") if "model_type" in config else {}
    try:
        stated = {key.removeprefix("image_"): value for key, value in processor.items()}
        stated |= config.get("pretrained_cfg", {})
        size = stated["input_size"][-1] if "input_size" in stated else stated.get("size", usual.size)
        names = _class_names(config, classes)
        card = ModelCard(
            int(size["shortest_edge"] if isinstance(size, dict) else size),
            float(stated.get("crop_pct") or usual.crop),
            tuple(map(float, stated.get("mean", usual.mean))),
            tuple(map(float, stated.get("std", usual.std))),
            tuple(map(str, names)) if len(names) == classes else (),
        )
        if not (card.size > 0 and 0 < card.crop <= 1 and len(card.mean) == len(card.std) == 3 and min(card.std) > 0):
            raise ValueError(f"size {card.size}, crop {card.crop}, mean {card.mean} and std {card.std}")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"the settings of '{repository.name}' do not describe its pictures and classes: {error}"
        ) from None
    return card


def _class_names(config: dict[str, Any], classes: int) -> list[str]:
    if labels := config.get("id2label"):
        return [labels[str(number)] for number in range(len(labels))]
    if labels := config.get("label_names"):
        return [config.get("label_descriptions", {}).get(label, label) for label in labels]
    # timm lists no names for ImageNet, and ends a tag with the data of the last training.
    if classes == 1000 and "in1k" in (config.get("pretrained_cfg", {}).get("tag") or ""):
        lines = Path(__file__).with_name("imagenet_classes.txt").read_text(encoding="utf-8").splitlines()
        return [line for line in lines if not line.startswith("#")]
    return []
