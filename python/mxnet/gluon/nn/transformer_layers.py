"""Attention and RMS normalisation, which MXNet leaves to libraries."""

import functools
from typing import Any

from ... import ndarray
from ...base import MXNetValueError, dtype_name
from .._kinds import classic
from ..block import HybridBlock
from .basic_layers import Dense, Dropout, _weight

__all__ = ["MultiHeadAttention", "RMSNorm"]


class MultiHeadAttention(HybridBlock):
    """Scaled dot-product attention in several heads, with projections of the queries, keys, values and output.

    Call it as `layer(query, key=None, value=None, mask=None, valid_length=None)`. `key` is `query` by default, and
    `value` is `key`. After `hybridize`, the attention is one fused kernel that never stores the scores.

    Parameters
    ----------
    units
        The features of the output, and of all the heads together.
    num_heads
        The number of heads, which has to divide `units`.
    dropout
        The chance that an attention weight is dropped in training.
    causal
        Whether query `i` sees only the keys up to `i`.
    use_bias
        Whether the four projections have biases.
    dtype
        The type of the parameters.
    weight_initializer, bias_initializer
        What fills the parameters of the projections.

    Shapes
    ------
    query
        (batch, queries, any features)
    key, value
        (batch, keys, any features)
    mask
        (batch, queries, keys), where a length of 1 is broadcast. A query sees the keys at which it is not zero.
    valid_length
        (batch,), the number of keys before the padding. A query that sees no key gives the output's bias.
    output
        (batch, queries, units)

    Examples
    --------
    >>> layer = nn.MultiHeadAttention(16, num_heads=4, causal=True)
    >>> layer.initialize()
    >>> layer(nd.ones((2, 5, 8)), valid_length=nd.array([5, 3])).shape
    (2, 5, 16)
    """

    def __init__(
        self,
        units: int,
        num_heads: int,
        dropout: float = 0.0,
        causal: bool = False,
        use_bias: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        if num_heads < 1 or units < 1 or units % num_heads:
            raise ValueError(f"{units} units cannot be shared equally among {num_heads} heads")
        super().__init__(**kwargs)
        self._units = units
        self._num_heads = num_heads
        self._causal = causal
        options = (units, None, use_bias, False, dtype, weight_initializer, bias_initializer)
        with self.name_scope():
            self.query = Dense(*options, prefix="query_")
            self.key = Dense(*options, prefix="key_")
            self.value = Dense(*options, prefix="value_")
            self.output = Dense(*options, prefix="output_")
            self.dropout = Dropout(dropout)

    def __call__(
        self, query: Any, key: Any = None, value: Any = None, mask: Any = None, valid_length: Any = None
    ) -> Any:
        # A compiled graph takes its inputs by position.
        return super().__call__(query, key, value, mask, valid_length)

    def _split_heads(self, x: Any) -> Any:
        """From (batch, tokens, units) to (batch × heads, tokens, width)."""
        return x.reshape((0, 0, self._num_heads, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))

    def _by_head(self, x: Any) -> Any:
        """From (batch × heads, ...) to (batch, heads, ...)."""
        return x.reshape((-4, -1, self._num_heads, 0, 0))

    def _visible(self, F: Any, scores: Any, query: Any, key: Any, mask: Any, valid_length: Any) -> Any:
        """One where a query sees a key, in the shape of the scores; or `None` if all see all."""
        # The compiler computes within the kernel only what is as large as the scores, so each factor is made so.
        factors = []
        if mask is not None:
            given = F.transpose(mask.astype("float32") != 0, (0, 1, 2), name="mask")
            factors.append(F.broadcast_like(given.expand_dims(1), scores))
        if valid_length is not None or self._causal:
            columns = F.broadcast_like(_positions(F, key).reshape((1, 1, 1, -1)), scores)
        if valid_length is not None:
            factors.append(F.broadcast_lesser(columns, valid_length.astype("float32").reshape((-1, 1, 1, 1))))
        if self._causal:
            factors.append(F.broadcast_lesser_equal(columns, _positions(F, query).reshape((1, 1, -1, 1))))
        return functools.reduce(F.elemwise_mul, factors) if factors else None

    @classic
    def hybrid_forward(
        self, F: Any, query: Any, key: Any = None, value: Any = None, mask: Any = None, valid_length: Any = None
    ) -> Any:
        key = query if key is None else key
        value = key if value is None else value
        if F is ndarray:
            for name, x in {"query": query, "key": key, "value": value, "mask": mask}.items():
                if x is not None and x.ndim != 3:
                    raise MXNetValueError(f"the {name} has shape {x.shape}, but needs three axes")
        q = self._split_heads(self.query(query)) * (self._units // self._num_heads) ** -0.5
        k = self._split_heads(self.key(key))
        v = self._split_heads(self.value(value))
        scores = self._by_head(F.batch_dot(q, k, transpose_b=True))
        visible = self._visible(F, scores, query, key, mask, valid_length)
        weights = F.softmax(scores) if visible is None else _softmax_where(F, scores, visible)
        heads = self._by_head(F.batch_dot(self.dropout(weights).reshape((-3, 0, 0)), v))
        return self.output(heads.transpose((0, 2, 1, 3)).reshape((0, 0, -1)))


def _softmax_where(F: Any, scores: Any, visible: Any) -> Any:
    """The softmax over the visible scores, and zero elsewhere. MXNet 1.9.1 could not load `masked_softmax`."""
    zeros = F.zeros_like(scores)
    return F.where(visible, F.softmax(F.where(visible, scores, zeros - 1e30)), zeros)


def _positions(F: Any, sequence: Any) -> Any:
    # float16 cannot count beyond 2048.
    return F.contrib.arange_like(sequence.astype("float32"), axis=1)


class RMSNorm(HybridBlock):
    """Gives `x / sqrt(mean(x²) + epsilon) * gamma`, with the mean over the last axis. The output has the input's shape.

    Parameters
    ----------
    epsilon
        Keeps the divisor away from zero.
    gamma_initializer
        What fills `gamma`, which has one number for each feature.
    in_channels
        The length of the last axis. At 0, the first input tells it.

    Examples
    --------
    >>> layer = nn.RMSNorm()
    >>> layer.initialize()
    >>> layer(nd.array([[1, -7]])).asnumpy().round(2)
    array([[ 0.2, -1.4]], dtype=float32)
    """

    def __init__(
        self, epsilon: float = 1e-6, gamma_initializer: Any = "ones", in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._epsilon = epsilon
        self.gamma = _weight(self, "gamma", (in_channels,), gamma_initializer)

    @classic
    def hybrid_forward(self, F: Any, x: Any, gamma: Any) -> Any:
        # Broadcasting neither tells nor checks the length of gamma, and a sum of equal shapes does both.
        gamma = F.elemwise_add(gamma, F.zeros_like(F.contrib.arange_like(x, axis=-1)), name="gamma_per_feature")
        dtype = dtype_name(self.gamma.dtype)
        is_narrow = dtype in ("float16", "bfloat16")
        wide = x.astype("float32") if is_narrow else x
        y = F.broadcast_mul(wide, F.rsqrt(F.mean(F.square(wide), axis=-1, keepdims=True) + self._epsilon))
        return F.broadcast_mul(y.astype(dtype) if is_narrow else y, gamma, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(eps={self._epsilon}, in_channels={max(self.gamma.shape[0], 0) or None})"
