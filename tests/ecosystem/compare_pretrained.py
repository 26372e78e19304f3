"""`model_zoo.hub` gives the outputs of timm, torchvision and Transformers. It needs those, and the network.

Three published models are compared, and a twin of each family with random weights. Arguments choose some by name.
"""

import sys
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
import timm
import torch
import torchvision
import transformers
from mxnet.gluon.model_zoo import hub
from safetensors.torch import save_file

#: With the height and the width of an image, which is not the usual one wherever the library takes others.
TWINS = [
    ("torchvision", "resnet34", 64, 80),
    ("torchvision", "resnet101", 64, 80),
    ("torchvision", "alexnet", 160, 320),
    ("torchvision", "vgg11", 64, 96),
    ("timm", "vgg13_bn", 224, 224),
    ("torchvision", "densenet121", 64, 96),
    ("timm", "densenet161", 64, 96),
    ("torchvision", "squeezenet1_0", 100, 130),
    ("torchvision", "squeezenet1_1", 100, 130),
    ("torchvision", "mobilenet_v2", 64, 96),
    ("timm", "mobilenetv2_100", 64, 96),
    ("torchvision", "inception_v3", 110, 140),
    ("timm", "inception_v3", 110, 140),
]
PUBLISHED = {
    "timm/resnet18.a1_in1k": lambda name: timm.create_model(f"hf-hub:{name}", pretrained=True),
    "timm/resnet50.a1_in1k": lambda name: timm.create_model(f"hf-hub:{name}", pretrained=True),
    "microsoft/resnet-50": transformers.AutoModelForImageClassification.from_pretrained,
}


def compare(name, theirs, ours, height, width):
    images = torch.randn(2, 3, height, width)
    output = theirs.eval()(images)
    expected = getattr(output, "logits", output).numpy()
    error = np.abs(ours(mx.nd.array(images.numpy())).asnumpy() - expected).max()
    # Against what the image contributes, which may be little beside the biases.
    share = error / np.abs(expected[0] - expected[1]).max()
    print(f"{name}: off by {error / np.abs(expected).max():.1e} of the largest output, {share:.1e} of its variation")
    assert share < 1e-2 and error < 1e-3 * np.abs(expected).max()


def random_twin(library, architecture, height, width):
    """A network in which every parameter matters. BatchNorm has the statistics of a batch, as after training."""
    with torch.device("meta"):
        if library == "timm":
            net = timm.create_model(architecture, num_classes=10)
        else:
            options = {"init_weights": False} if architecture == "inception_v3" else {}
            net = torchvision.models.get_model(architecture, num_classes=10, **options)
    net = net.to_empty(device="cpu").eval()
    for parameter in net.parameters():
        reach = (6 / parameter[0].numel()) ** 0.5 if parameter.ndim > 1 else 0.2
        parameter.uniform_(-reach, reach)
    for norm in (layer for layer in net.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
        norm.weight += 0.5
        norm.reset_running_stats()
        norm.train().momentum = 1.0
    net(torch.randn(2, 3, height, width))
    return net


def is_chosen(name):
    return any(word in name for word in sys.argv[1:] or [""])


torch.manual_seed(0)
torch.set_grad_enabled(False)
for name in filter(is_chosen, PUBLISHED):
    compare(name, PUBLISHED[name](name), hub.load(name), 224, 224)
for library, architecture, *size in TWINS:
    if is_chosen(name := f"{library}'s {architecture}"):
        twin = random_twin(library, architecture, *size)
        with tempfile.TemporaryDirectory() as folder:
            save_file(twin.state_dict(), path := Path(folder, "twin.safetensors"))
            compare(name, twin, hub.load(path, architecture), *size)
