"""The same workloads in PyTorch: eager, channels-last, batch norm folded for inference."""

import itertools

import data
import nets
import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, body, skip):
        super().__init__()
        self.body, self.skip = body, skip or nn.Identity()

    def forward(self, x):
        return self.body(x) + self.skip(x)


class Kit:
    residual = Residual

    def __init__(self, fold):
        self.fold = fold

    def chain(self, layers):
        return nn.Sequential(*layers)

    def conv_bn(self, width, out, size, stride, groups=1):
        conv = nn.Conv2d(width, out, size, stride, size // 2, groups=groups, bias=self.fold)
        return conv if self.fold else nn.Sequential(conv, nn.BatchNorm2d(out))

    def relu(self):
        return nn.ReLU(inplace=True)

    def relu6(self):
        return nn.ReLU6(inplace=True)

    def max_pool(self):
        return nn.MaxPool2d(3, 2, 1)

    def classifier(self, width, classes):
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def inference(net, inputs):
    net = net.eval().to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def step():
        return net(channels_last(torch.from_numpy(next(inputs)))).numpy()

    return step


def training(net, batches):
    net = net.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9, fused=True)
    batches = itertools.cycle([(channels_last(torch.tensor(x)), torch.tensor(y)) for x, y in batches])

    def step():
        x, y = next(batches)
        optimizer.zero_grad()
        loss = functional.cross_entropy(net(x).flatten(0, -2), y.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach().numpy()

    return step


def resnet50_infer(run=inference):
    return run(nets.resnet50(Kit(fold=True)), itertools.cycle(data.pictures(1)))


def resnet18_infer_batch16(run=inference):
    return run(nets.resnet18(Kit(fold=True)), itertools.cycle(data.pictures(16)))


def mobilenet_infer(run=inference):
    return run(nets.mobilenet_v2(Kit(fold=True)), itertools.cycle(data.pictures(1)))


def bert_infer(run=inference):
    layers = [nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True) for _ in range(12)]
    tokens = [data.normal(1, 128, 768, seed=seed) for seed in range(3)]
    return run(nn.Sequential(*layers), itertools.cycle(tokens))


def changing_shapes_infer(run=inference):
    return run(nets.resnet18(Kit(fold=True)), data.ever_new_sizes())


class DecoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.project = nn.Linear(512, 1536), nn.Linear(512, 512)
        self.widen, self.narrow = nn.Linear(512, 2048), nn.Linear(2048, 512)
        self.norm1, self.norm2 = nn.LayerNorm(512), nn.LayerNorm(512)

    def forward(self, x, keys, values):
        query, key, value = self.qkv(x).view(3, 1, 8, 1, 64)
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        x = self.norm1(x + self.project(functional.scaled_dot_product_attention(query, keys, values).view(1, 512)))
        return self.norm2(x + self.narrow(self.widen(x).relu_())), keys, values


def transformer_decode():
    embed, score = nn.Embedding(data.VOCABULARY, 512), nn.Linear(512, data.VOCABULARY)
    layers = [DecoderLayer() for _ in range(6)]
    prompt = [torch.tensor(data.normal(1, 8, 32, 64, seed=seed)) for seed in range(12)]

    @torch.inference_mode()
    def step():
        cache = list(prompt)
        for token in data.integers(data.VOCABULARY, 32, 1):
            x = embed(torch.from_numpy(token))
            for at, layer in enumerate(layers):
                x, cache[2 * at], cache[2 * at + 1] = layer(x, *cache[2 * at : 2 * at + 2])
            scores = score(x).numpy()
        return scores

    return step


def resnet18_train(run=training):
    batches = [(x, data.integers(1000, 16, seed=i)) for i, x in enumerate(data.pictures(16, 128))]
    return run(nets.resnet18(Kit(fold=False)), batches)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(data.VOCABULARY, 256), nn.LSTM(256, 256, 2)
        self.decode = nn.Linear(256, data.VOCABULARY)

    def forward(self, words):
        return self.decode(self.lstm(self.embed(words))[0])


def lstm_train():
    text = [data.integers(data.VOCABULARY, 36, 20, seed=seed) for seed in range(3)]
    return training(LanguageModel(), [(words[:-1], words[1:]) for words in text])


def mlp_train_eager():
    net = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10))
    return training(net, [(data.normal(32, 784, seed=i), data.integers(10, 32, seed=i)) for i in range(3)])


def recommender_train():
    tables = nn.ModuleList(nn.Embedding(data.FIELD_SIZE, 16, sparse=True) for _ in range(data.FIELDS))
    wide = nn.EmbeddingBag(data.SPARSE_WIDTH, 16, mode="sum", sparse=True)
    width = 32 + 16 * (data.FIELDS + 1)
    top = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 2))
    optimizers = (
        torch.optim.SparseAdam([*tables.parameters(), *wide.parameters()]),
        torch.optim.Adam(top.parameters(), fused=True),
    )
    batches = itertools.cycle([{k: torch.tensor(v) for k, v in data.clicks(i).items()} for i in range(8)])

    def step():
        batch = next(batches)
        fields = [table(field) for table, field in zip(tables, batch["fields"], strict=True)]
        click, dwell = top(torch.cat([batch["dense"], *fields, wide(batch["columns"])], 1)).split(1, 1)
        loss = functional.binary_cross_entropy_with_logits(click, batch["clicked"])
        (loss + functional.mse_loss(dwell, batch["dwell"])).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return click.detach().cpu().numpy()

    return step


def small_ops_x1000():
    start, scale = torch.tensor(data.normal(16)), torch.tensor(data.normal(16, seed=1) / 8)

    def step():
        x = start
        for _ in range(500):
            x = x * scale + start
        return x.cpu().numpy()

    return step
