"""The networks of timm, torchvision and Transformers that the zoo can build exactly, and what they call their layers.

Weights of the same shapes may belong to another network, so each twin is listed by name, and is changed wherever the
zoo's own model differs from it.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from .. import nn
from .._kinds import classic
from . import vision
from .vision._parts import chain
from .vision.densenet import densenet_spec
from .vision.resnet import resnet_spec
from .vision.vgg import vgg_spec


class Twin(NamedTuple):
    """A network of another library."""

    #: Makes it for a number of `classes`.
    make: Callable[..., Any]
    #: That library's name for each layer that has parameters, in the zoo's order. The last is the head.
    layers: list[str]


class AdaptiveAvgPool2D(nn.HybridBlock):
    """Averages images down to a square of `size` pixels."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._size = size

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.contrib.AdaptiveAvgPooling2D(x, output_size=self._size)


def _replace_last(block: Any, kind: type, replace: Callable[[Any], Any]) -> None:
    name, layer = [(name, layer) for name, layer in block._children.items() if isinstance(layer, kind)][-1]
    block.register_child(replace(layer), name)


def _pooled_globally(make: Callable, part: str, classes: int) -> Any:
    """The zoo's last pool has a fixed size, and so would miss a part of a larger image."""
    net = make(classes=classes)
    _replace_last(getattr(net, part), nn.AvgPool2D, lambda _: nn.GlobalAvgPool2D())
    return net


def _pooled_to(make: Callable, size: int, classes: int) -> Any:
    """torchvision brings the features of any image to the size that the dense layers take."""
    net = make(classes=classes)
    _replace_last(net.features, nn.MaxPool2D, lambda pool: chain(pool, AdaptiveAvgPool2D(size)))
    return net


def _each(prefixes: Iterable[str], endings: str) -> list[str]:
    return [f"{prefix}.{ending}" for prefix in prefixes for ending in endings.split()]


def _resnet(depth: int) -> list[Twin]:
    kind, stages, channels = resnet_spec[depth]
    block, convolutions = (vision.BasicBlockV1, 2) if kind == "basic_block" else (vision.BottleneckV1b, 3)
    plain = ["conv1", "bn1"]
    # Those of Transformers, each of which holds a convolution and its normalisation.
    units = ["resnet.embedder.embedder"]
    for stage, blocks in enumerate(stages):
        for number in range(blocks):
            start, unit = f"layer{stage + 1}.{number}", f"resnet.encoder.stages.{stage}.layers.{number}"
            plain += [f"{start}.{layer}{at + 1}" for at in range(convolutions) for layer in ("conv", "bn")]
            units += [f"{unit}.layer.{at}" for at in range(convolutions)]
            if number == 0 and channels[stage] != channels[stage + 1]:
                plain += _each([start], "downsample.0 downsample.1")
                units.append(f"{unit}.shortcut")
    make = partial(vision.ResNetV1, block, stages, channels)
    return [Twin(make, [*plain, "fc"]), Twin(make, [*_each(units, "convolution normalization"), "classifier.1"])]


def _vgg(depth: int, batch_norm: bool) -> list[Twin]:
    layers = []
    position = 0
    for convolutions in vgg_spec[depth][0]:
        for _ in range(convolutions):
            layers += [f"features.{position + at}" for at in range(1 + batch_norm)]
            position += 2 + batch_norm
        position += 1
    make = partial(vision.get_vgg, depth, batch_norm=batch_norm)
    return [
        Twin(partial(_pooled_to, make, 7), [*layers, *_each(["classifier"], "0 3 6")]),
        Twin(make, [*layers, "pre_logits.fc1", "pre_logits.fc2", "head.fc"]),
    ]


def _densenet(depth: int) -> list[Twin]:
    layers = _each(["features"], "conv0 norm0")
    for stage, count in enumerate(densenet_spec[depth][2], 1):
        units = (f"features.denseblock{stage}.denselayer{number + 1}" for number in range(count))
        layers += _each(units, "norm1 conv1 norm2 conv2")
        layers += _each([f"features.transition{stage}"], "norm conv") if stage < 4 else ["features.norm5", "classifier"]
    return [Twin(partial(_pooled_globally, getattr(vision, f"densenet{depth}"), "features"), layers)]


def _squeezenet(make: Callable, positions: list[int]) -> list[Twin]:
    modules = _each((f"features.{position}" for position in positions), "squeeze expand1x1 expand3x3")
    return [Twin(partial(_pooled_globally, make, "output"), ["features.0", *modules, "classifier.1"])]


def _inception() -> list[Twin]:
    branches = {
        "5b 5c 5d": "1x1 5x5_1 5x5_2 3x3dbl_1 3x3dbl_2 3x3dbl_3 _pool",
        "6a": "3x3 3x3dbl_1 3x3dbl_2 3x3dbl_3",
        "6b 6c 6d 6e": "1x1 7x7_1 7x7_2 7x7_3 7x7dbl_1 7x7dbl_2 7x7dbl_3 7x7dbl_4 7x7dbl_5 _pool",
        "7a": "3x3_1 3x3_2 7x7x3_1 7x7x3_2 7x7x3_3 7x7x3_4",
        "7b 7c": "1x1 3x3_1 3x3_2a 3x3_2b 3x3dbl_1 3x3dbl_2 3x3dbl_3a 3x3dbl_3b _pool",
    }
    units = [f"Conv2d_{name}" for name in ("1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3")]
    for modules, names in branches.items():
        units += [f"Mixed_{module}.branch{name}" for module in modules.split() for name in names.split()]
    return [Twin(partial(_pooled_globally, vision.inception_v3, "features"), [*_each(units, "conv bn"), "fc"])]


def _usual_mobilenet_v2(classes: int) -> Any:
    """Other libraries leave out the first bottleneck's convolution that widens nothing, and give the head a bias."""
    net = vision.mobilenet_v2_1_0(classes=classes)
    net.features[3].out = net.features[3].out[3:]
    with net.output.name_scope():
        _replace_last(net.output, nn.Conv2D, lambda _: nn.Conv2D(classes, 1, prefix="pred_"))
    return net


def _mobilenet_v2() -> list[Twin]:
    numbered = _each(["features"], "0.0 0.1 1.conv.0.0 1.conv.0.1 1.conv.1 1.conv.2")
    numbered += _each((f"features.{number}.conv" for number in range(2, 18)), "0.0 0.1 1.0 1.1 2 3")
    blocks = (f"blocks.{stage}.{at}" for stage, count in enumerate((2, 3, 4, 3, 3, 1), 1) for at in range(count))
    named = ["conv_stem", "bn1", *_each(["blocks.0.0"], "conv_dw bn1 conv_pw bn2")]
    named += _each(blocks, "conv_pw bn1 conv_dw bn2 conv_pwl bn3")
    return [
        Twin(_usual_mobilenet_v2, [*numbered, "features.18.0", "features.18.1", "classifier.1"]),
        Twin(_usual_mobilenet_v2, [*named, "conv_head", "bn2", "classifier"]),
    ]


_ALEXNET = [*_each(["features"], "0 3 6 8 10"), *_each(["classifier"], "1 4 6")]

#: For each architecture, by its name in timm or torchvision, the ways in which its layers may be named.
TWINS: dict[str, list[Twin]] = {
    "alexnet": [Twin(partial(_pooled_to, vision.alexnet, 6), _ALEXNET)],
    **{f"densenet{depth}": _densenet(depth) for depth in densenet_spec},
    "inception_v3": _inception(),
    **dict.fromkeys(["mobilenet_v2", "mobilenetv2_100"], _mobilenet_v2()),
    **{f"resnet{depth}": _resnet(depth) for depth in resnet_spec},
    "squeezenet1_0": _squeezenet(vision.squeezenet1_0, [3, 4, 5, 7, 8, 9, 10, 12]),
    "squeezenet1_1": _squeezenet(vision.squeezenet1_1, [3, 4, 6, 7, 9, 10, 11, 12]),
    **{f"vgg{depth}": _vgg(depth, False) for depth in vgg_spec},
    **{f"vgg{depth}_bn": _vgg(depth, True) for depth in vgg_spec},
}
