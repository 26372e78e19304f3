# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from mxnet._internal.hints import Bool, Float, Floats, Int, Ints
from mxnet.ndarray.ndarray import NDArray
from typing import Any
def adjust_lighting(data: NDArray | None = ..., alpha: Floats = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Adds ImageNet's principal components of colour to a picture."""
def crop(data: NDArray | None = ..., x: Int = ..., y: Int = ..., width: Int = ..., height: Int = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Cuts a rectangle out of a picture, or out of each in a batch."""
def flip_left_right(data: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Exchanges left and right."""
def flip_top_bottom(data: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Exchanges top and bottom."""
def normalize(data: NDArray | None = ..., mean: Floats = ..., std: Floats = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Computes `(x - mean) / std` for a picture, or a batch, whose one or three channels come before its rows."""
def random_brightness(data: NDArray | None = ..., min_factor: Float = ..., max_factor: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Scales a picture by a random factor."""
def random_color_jitter(data: NDArray | None = ..., brightness: Float = ..., contrast: Float = ..., saturation: Float = ..., hue: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Changes brightness, contrast, saturation and hue by random amounts, in a random order."""
def random_contrast(data: NDArray | None = ..., min_factor: Float = ..., max_factor: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Scales the distance from a picture's mean grey by a random factor."""
def random_crop(data: NDArray | None = ..., xrange: Floats = ..., yrange: Floats = ..., width: Int = ..., height: Int = ..., interp: Any = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Cuts a rectangle out of a picture at a random place, or the same one out of each in a batch. From a smaller picture, a smaller rectangle of the same proportions is enlarged."""
def random_flip_left_right(data: NDArray | None = ..., p: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Exchanges left and right, at random."""
def random_flip_top_bottom(data: NDArray | None = ..., p: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Exchanges top and bottom, at random."""
def random_hue(data: NDArray | None = ..., min_factor: Float = ..., max_factor: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Turns the hue by a random number of whole circles."""
def random_lighting(data: NDArray | None = ..., alpha_std: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Adds random amounts of ImageNet's principal components of colour to a picture."""
def random_resized_crop(data: NDArray | None = ..., width: Int = ..., height: Int = ..., area: Floats = ..., ratio: Floats = ..., interp: Any = ..., max_trial: Int = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Cuts a random rectangle out of a picture, or the same one out of each in a batch, and resizes it."""
def random_saturation(data: NDArray | None = ..., min_factor: Float = ..., max_factor: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Scales each pixel's distance from its own grey by a random factor."""
def resize(data: NDArray | None = ..., size: Ints | None = ..., keep_ratio: Bool = ..., interp: Any = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Resizes a picture, or each in a batch."""
def to_tensor(data: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Puts the channels of a picture before its rows, and divides by 255. The result is float32."""
