# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from mxnet._internal.hints import Bool, Float, Floats, Int, Ints, NodeOptions
from mxnet.symbol.symbol import Symbol
from typing import Any, Unpack
def adjust_lighting(data: Symbol | None = ..., alpha: Floats = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Adds ImageNet's principal components of colour to a picture."""
def crop(data: Symbol | None = ..., x: Int = ..., y: Int = ..., width: Int = ..., height: Int = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Cuts a rectangle out of a picture, or out of each in a batch."""
def flip_left_right(data: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Exchanges left and right."""
def flip_top_bottom(data: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Exchanges top and bottom."""
def normalize(data: Symbol | None = ..., mean: Floats = ..., std: Floats = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Computes `(x - mean) / std` for a picture, or a batch, whose one or three channels come before its rows."""
def random_brightness(data: Symbol | None = ..., min_factor: Float = ..., max_factor: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Scales a picture by a random factor."""
def random_color_jitter(data: Symbol | None = ..., brightness: Float = ..., contrast: Float = ..., saturation: Float = ..., hue: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Changes brightness, contrast, saturation and hue by random amounts, in a random order."""
def random_contrast(data: Symbol | None = ..., min_factor: Float = ..., max_factor: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Scales the distance from a picture's mean grey by a random factor."""
def random_crop(data: Symbol | None = ..., xrange: Floats = ..., yrange: Floats = ..., width: Int = ..., height: Int = ..., interp: Any = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Cuts a rectangle out of a picture at a random place, or the same one out of each in a batch. From a smaller picture, a smaller rectangle of the same proportions is enlarged."""
def random_flip_left_right(data: Symbol | None = ..., p: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Exchanges left and right, at random."""
def random_flip_top_bottom(data: Symbol | None = ..., p: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Exchanges top and bottom, at random."""
def random_hue(data: Symbol | None = ..., min_factor: Float = ..., max_factor: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Turns the hue by a random number of whole circles."""
def random_lighting(data: Symbol | None = ..., alpha_std: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Adds random amounts of ImageNet's principal components of colour to a picture."""
def random_resized_crop(data: Symbol | None = ..., width: Int = ..., height: Int = ..., area: Floats = ..., ratio: Floats = ..., interp: Any = ..., max_trial: Int = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Cuts a random rectangle out of a picture, or the same one out of each in a batch, and resizes it."""
def random_saturation(data: Symbol | None = ..., min_factor: Float = ..., max_factor: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Scales each pixel's distance from its own grey by a random factor."""
def resize(data: Symbol | None = ..., size: Ints | None = ..., keep_ratio: Bool = ..., interp: Any = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Resizes a picture, or each in a batch."""
def to_tensor(data: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Puts the channels of a picture before its rows, and divides by 255. The result is float32."""
