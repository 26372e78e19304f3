"""Automatic mixed precision: GEMMs and convolutions run in 16 bits, weights and sensitive operators in float32.

amp.init()
amp.init_trainer(trainer)
with autograd.record(), amp.scale_loss(loss_of(batch), trainer) as scaled:
    autograd.backward(scaled)
trainer.step(batch_size)
"""

from ..._internal import lazy as _lazy
from . import amp, loss_scaler
from ._conversion import convert_bucketing_module, convert_hybrid_block, convert_model, convert_symbol
from ._policy import (
    list_conditional_fp32_ops,
    list_fp32_ops,
    list_loss_output_functions,
    list_lp16_fp32_ops,
    list_lp16_ops,
    list_widest_type_cast,
)
from .amp import init, init_trainer, scale_loss, unscale

__getattr__ = _lazy.submodules(__name__)

# MXNet has them all in that module too.
vars(amp).update({name: value for name, value in globals().items() if name.startswith(("convert_", "list_"))})
