# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from . import amp as amp, attribute as attribute, autograd as autograd, base as base, callback as callback, cli as cli, context as context, contrib as contrib, engine as engine, error as error, executor as executor, executor_manager as executor_manager, gluon as gluon, image as image, initializer as initializer, io as io, kvstore as kvstore, libinfo as libinfo, log as log, lr_scheduler as lr_scheduler, metric as metric, model as model, module as module, monitor as monitor, name as name, ndarray as ndarray, notebook as notebook, numpy as numpy, numpy_dispatch_protocol as numpy_dispatch_protocol, numpy_extension as numpy_extension, numpy_op_signature as numpy_op_signature, old_names as old_names, onnx as onnx, operator as operator, optimizer as optimizer, profiler as profiler, random as random, recordio as recordio, registry as registry, rnn as rnn, rtc as rtc, runtime as runtime, symbol as symbol, test_utils as test_utils, util as util, visualization as visualization
from mxnet._internal.defaults import DefaultsWarning as DefaultsWarning, set_defaults as set_defaults
from mxnet.attribute import AttrScope as AttrScope
from mxnet.base import MXNetError as MXNetError
from mxnet.context import Context as Context, cpu as cpu, cpu_pinned as cpu_pinned, current_context as current_context, gpu as gpu, num_gpus as num_gpus
from mxnet.util import is_np_array as is_np_array, is_np_default_dtype as is_np_default_dtype, is_np_shape as is_np_shape, np_array as np_array, np_default_dtype as np_default_dtype, np_shape as np_shape, set_np_shape as set_np_shape, use_np as use_np, use_np_array as use_np_array, use_np_default_dtype as use_np_default_dtype, use_np_shape as use_np_shape
from typing import Any
device = context
img = image
init = initializer
kv = kvstore
mod = module
mon = monitor
nd = ndarray
np = numpy
npx = numpy_extension
rnd = random
sym = symbol
viz = visualization
Device = Context
__remx_version__: str
__version__: str
current_device = current_context
