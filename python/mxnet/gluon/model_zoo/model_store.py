"""The files of published weights. They have MXNet's names and places, so its cache is remx's too."""

import os
import tempfile
import zipfile
from pathlib import Path

from ...base import data_dir
from .._download import DownloadError
from ..utils import _get_repo_file_url, check_sha1, download

__all__ = ["get_model_file", "purge"]

_model_sha1 = {
    "alexnet": "44335d1f0046b328243b32a26a4fbd62d9057b45",
    "densenet121": "f27dbf2dbd5ce9a80b102d89c7483342cd33cb31",
    "densenet161": "b6c8a95717e3e761bd88d145f4d0a214aaa515dc",
    "densenet169": "2603f878403c6aa5a71a124c4a3307143d6820e9",
    "densenet201": "1cdbc116bc3a1b65832b18cf53e1cb8e7da017eb",
    "inceptionv3": "ed47ec45a937b656fcc94dabde85495bbef5ba1f",
    "mobilenet0.25": "9f83e440996887baf91a6aff1cccc1c903a64274",
    "mobilenet0.5": "8e9d539cc66aa5efa71c4b6af983b936ab8701c3",
    "mobilenet0.75": "529b2c7f4934e6cb851155b22c96c9ab0a7c4dc2",
    "mobilenet1.0": "6b8c5106c730e8750bcd82ceb75220a3351157cd",
    "mobilenetv2_0.25": "ae8f9392789b04822cbb1d98c27283fc5f8aa0a7",
    "mobilenetv2_0.5": "aabd26cd335379fcb72ae6c8fac45a70eab11785",
    "mobilenetv2_0.75": "e2be7b72a79fe4a750d1dd415afedf01c3ea818d",
    "mobilenetv2_1.0": "36da4ff1867abccd32b29592d79fc753bca5a215",
    "resnet101_v1": "d988c13d6159779e907140a638c56f229634cb02",
    "resnet101_v2": "18e93e4f48947e002547f50eabbcc9c83e516aa6",
    "resnet152_v1": "671c637a14387ab9e2654eafd0d493d86b1c8579",
    "resnet152_v2": "f2695542de38cf7e71ed58f02893d82bb409415e",
    "resnet18_v1": "a0666292f0a30ff61f857b0b66efc0228eb6a54b",
    "resnet18_v2": "a81db45fd7b7a2d12ab97cd88ef0a5ac48b8f657",
    "resnet34_v1": "48216ba99a8b1005d75c0f3a0c422301a0473233",
    "resnet34_v2": "9d6b80bbc35169de6b6edecffdd6047c56fdd322",
    "resnet50_v1": "0aee57f96768c0a2d5b23a6ec91eb08dfb0a45ce",
    "resnet50_v2": "ecdde35339c1aadbec4f547857078e734a76fb49",
    "squeezenet1.0": "264ba4970a0cc87a4f15c96e25246a1307caf523",
    "squeezenet1.1": "33ba0f93753c83d86e1eb397f38a667eaf2e9376",
    "vgg11": "dd221b160977f36a53f464cb54648d227c707a05",
    "vgg11_bn": "ee79a8098a91fbe05b7a973fed2017a6117723a8",
    "vgg13": "6bc5de58a05a5e2e7f493e2d75a580d83efde38c",
    "vgg13_bn": "7d97a06c3c7a1aecc88b6e7385c2b373a249e95e",
    "vgg16": "e660d4569ccb679ec68f1fd3cce07a387252a90a",
    "vgg16_bn": "7f01cf050d357127a73826045c245041b0df7363",
    "vgg19": "ad2f660d101905472b83590b59708b71ea22b2e5",
    "vgg19_bn": "f360b758e856f1074a85abd5fd873ed1d98297c3",
}


def short_hash(name: str) -> str:
    """The part of a model's hash that is in the name of its file."""
    if name not in _model_sha1:
        raise ValueError(f"no weights are published for {name}, only for {', '.join(_model_sha1)}")
    return _model_sha1[name][:8]


def _folder(root: str | os.PathLike | None) -> Path:
    return (Path(data_dir(), "models") if root is None else Path(root)).expanduser()


def get_model_file(name: str, root: str | os.PathLike | None = None) -> str:
    """The path of a model's weights in `root`, by default `$MXNET_HOME/models`. They are downloaded if need be."""
    stem = f"{name}-{short_hash(name)}"
    path = _folder(root) / f"{stem}.params"
    if path.exists() and check_sha1(path, _model_sha1[name]):
        return str(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    url = _get_repo_file_url("gluon/models", f"{stem}.zip")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        try:
            with zipfile.ZipFile(download(url, scratch)) as archive:
                fetched = archive.extract(path.name, scratch)
        except DownloadError as error:
            advice = f"Fetch it in another way, and put the {path.name} that it holds in '{path.parent}'"
            raise DownloadError(f"cannot download {url}: {error.__cause__}. {advice}") from error.__cause__
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{url} is not an archive of {path.name}: {error}") from None
        if not check_sha1(fetched, _model_sha1[name]):
            raise ValueError(f"the weights in {url} do not have the hash of the published ones")
        os.replace(fetched, path)
    return str(path)


def purge(root: str | os.PathLike | None = None) -> None:
    """Deletes the downloaded weights in `root`, by default `$MXNET_HOME/models`."""
    for path in _folder(root).glob("*.params"):
        path.unlink()
