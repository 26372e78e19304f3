"""ResNet (He and others, 2015), and its second version, which normalises before each convolution (2016)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ... import nn
from ..._kinds import classic
from ._parts import Classifier, build, chain, conv, relu, stem, variant

__all__ = [
    "BasicBlockV1", "BasicBlockV2", "BottleneckV1", "BottleneckV1b", "BottleneckV2", "ResNetV1", "ResNetV2",
    "get_resnet", "resnet18_v1", "resnet18_v2", "resnet34_v1", "resnet34_v2", "resnet50_v1", "resnet50_v2",
    "resnet101_v1", "resnet101_v2", "resnet152_v1", "resnet152_v2",
]  # fmt: skip

_NARROW, _WIDE = [64, 64, 128, 256, 512], [64, 256, 512, 1024, 2048]
#: The kind of block, how many each stage has, and the channels before the first stage and after each.
resnet_spec = {
    18: ("basic_block", [2, 2, 2, 2], _NARROW),
    34: ("basic_block", [3, 4, 6, 3], _NARROW),
    50: ("bottle_neck", [3, 4, 6, 3], _WIDE),
    101: ("bottle_neck", [3, 4, 23, 3], _WIDE),
    152: ("bottle_neck", [3, 8, 36, 3], _WIDE),
}


@classic
def _rectified(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="relu")


class _Residual(nn.HybridBlock):
    """Adds its input to the result of some convolutions. With `downsample`, one more gives the input that shape."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._make_body(self._convolutions(channels, stride))
        shortcut = conv(channels, 1, stride, in_channels=in_channels) if downsample else None
        self.downsample = shortcut and self._wrap_shortcut(shortcut)

    def _convolutions(self, channels: int, stride: int) -> list[tuple]:
        """The arguments of `conv` for each convolution of the body."""
        return [(channels, 3, stride), (channels, 3)]

    def _make_body(self, convolutions: list[tuple]) -> None:
        raise NotImplementedError

    def _wrap_shortcut(self, shortcut: nn.Conv2D) -> Any:
        return shortcut


class BasicBlockV1(_Residual):
    """Two convolutions of size 3, each followed by BatchNorm."""

    def _make_body(self, convolutions: list[tuple]) -> None:
        self.body = chain()
        for number, shape in enumerate(convolutions):
            self.body.add(*[relu()] if number else [], conv(*shape), nn.BatchNorm())

    def _wrap_shortcut(self, shortcut: nn.Conv2D) -> Any:
        return chain(shortcut, nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return _rectified(F, self.body(x) + (x if self.downsample is None else self.downsample(x)))


class BottleneckV1(BasicBlockV1):
    """A convolution of size 3 on a quarter of the channels, between two of size 1."""

    def _convolutions(self, channels: int, stride: int) -> list[tuple]:
        # The published weights have biases in the outer two, although BatchNorm cancels them.
        return [(channels // 4, 1, stride, True), (channels // 4, 3), (channels, 1, 1, True)]


class BottleneckV1b(BasicBlockV1):
    """`BottleneckV1` as torchvision and timm have it: with the stride on the convolution of size 3, and no biases."""

    def _convolutions(self, channels: int, stride: int) -> list[tuple]:
        return [(channels // 4, 1), (channels // 4, 3, stride), (channels, 1)]


class BasicBlockV2(_Residual):
    """Two convolutions of size 3, each after BatchNorm and ReLU."""

    def _make_body(self, convolutions: list[tuple]) -> None:
        for number, shape in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", conv(*shape))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = x
        number = 1
        while norm := self._children.get(f"bn{number}"):
            y = _rectified(F, norm(y))
            x = self.downsample(y) if number == 1 and self.downsample is not None else x
            y = self._children[f"conv{number}"](y)
            number = number + 1
        return y + x


class BottleneckV2(BasicBlockV2):
    """A convolution of size 3 on a quarter of the channels, between two of size 1."""

    def _convolutions(self, channels: int, stride: int) -> list[tuple]:
        return [(channels // 4, 1), (channels // 4, 3, stride), (channels, 1)]


class _ResNet(Classifier):
    _normalizes_first: bool

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(*[nn.BatchNorm(scale=False, center=False)] if self._normalizes_first else [])
            self.features.add(*[conv(channels[0], 3)] if thumbnail else stem(channels[0]))
            if len(channels) != len(layers) + 1:
                raise ValueError(f"{len(layers)} stages need {len(layers) + 1} channels, not {channels}")
            for number, (depth, before, width) in enumerate(zip(layers, channels[:-1], channels[1:], strict=True), 1):
                self.features.add(stage := chain(prefix=f"stage{number}_"))
                with stage.name_scope():
                    stage.add(block(width, min(number, 2), width != before, in_channels=before, prefix=""))
                    stage.add(*(block(width, 1, False, in_channels=width, prefix="") for _ in range(1, depth)))
            if self._normalizes_first:
                self.features.add(nn.BatchNorm(), relu(), nn.GlobalAvgPool2D(), nn.Flatten())
            else:
                self.features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])


class ResNetV1(_ResNet):
    """Stages of `layers[i]` blocks with `channels[i + 1]` channels. `thumbnail` suits small images."""

    _normalizes_first = False


class ResNetV2(_ResNet):
    """`ResNetV1`, for blocks of the second version."""

    _normalizes_first = True


resnet_net_versions: list[Any] = [ResNetV1, ResNetV2]
resnet_block_versions: list[dict[str, Any]] = [
    dict(zip(("basic_block", "bottle_neck"), blocks, strict=True))
    for blocks in ((BasicBlockV1, BottleneckV1), (BasicBlockV2, BottleneckV2))
]


def get_resnet(version: int, num_layers: int, *args: Any, **kwargs: Any) -> Any:
    """A ResNet of version 1 or 2. It also takes `pretrained`, `ctx` and `root`."""
    if version not in (1, 2) or num_layers not in resnet_spec:
        raise AssertionError(f"there is no resnet{num_layers}_v{version}. The depths are {list(resnet_spec)}")
    kind, *sizes = resnet_spec[num_layers]
    network = partial(resnet_net_versions[version - 1], resnet_block_versions[version - 1][kind], *sizes)
    return build(network, f"resnet{num_layers}_v{version}", *args, **kwargs)


resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = (variant(get_resnet, 1, n) for n in resnet_spec)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = (variant(get_resnet, 2, n) for n in resnet_spec)
