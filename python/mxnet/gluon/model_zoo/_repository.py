"""Finds the files of a model: in a folder, in `$MXNET_HOME/models`, or on a hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ...base import data_dir
from .._download import DownloadError

#: What may stand before a name, to say that it is no path.
SCHEME = "hf://"
_WEIGHTS = "model.safetensors"
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class Repository:
    """The files that a folder, a file of weights or a name such as `timm/resnet50.a1_in1k` stands for."""

    def __init__(self, source: str | os.PathLike, revision: str | None) -> None:
        self.name = os.fspath(source).removeprefix(SCHEME)
        self._revision = revision
        path = Path(source).expanduser()
        self._file = path if path.is_file() else None
        self._is_local = path.exists()
        if self._is_local:
            if revision is not None:
                raise ValueError(f"'{source}' is on this machine, so it has no revision {revision!r}")
            self._folder = path.parent if self._file else path
        elif isinstance(source, str) and _NAME.fullmatch(self.name) and not source.endswith(".safetensors"):
            self._folder = Path(data_dir(), "models", self.name + (f"@{revision}" if revision else "")).expanduser()
            self._is_local = any(self._folder.glob("*.safetensors"))
        else:
            raise FileNotFoundError(f"'{source}' is no file or folder, nor a name such as 'timm/resnet50.a1_in1k'")

    def settings(self, filename: str) -> dict[str, Any]:
        """The contents of a JSON file, which are empty if there is none."""
        # Those beside a file of another name may describe another model.
        if self._file and not self._file.name.startswith(_WEIGHTS):
            return {}
        path = self._folder / filename if self._is_local else self._download(filename)
        if path is None or not path.is_file():
            return {}
        try:
            found = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"'{path}' is not JSON: {error}") from None
        if not isinstance(found, dict):
            raise ValueError(f"'{path}' needs to hold an object, not a {type(found).__name__}")
        return found

    def weights(self) -> Path:
        """The safetensors file, or the index of its shards."""
        if self._file:
            return self._file
        if not self._is_local:
            found = [path] if (path := self._download(_WEIGHTS)) else []
        else:
            usual = [self._folder / _WEIGHTS, self._folder / f"{_WEIGHTS}.index.json"]
            found = [path for path in usual if path.is_file()][:1] or sorted(self._folder.glob("*.safetensors"))
        if len(found) > 1:
            raise ValueError(f"'{self.name}' holds {', '.join(path.name for path in found)}. Give the path of one")
        if not found:
            raise FileNotFoundError(f"'{self.name}' has no {_WEIGHTS}. PyTorch's pickles (.bin, .pth) are not read")
        return found[0]

    def _download(self, filename: str) -> Path | None:
        """The cached copy of a file, or `None` if the hub says that there is no such file."""
        by_hand = f"put the model's {_WEIGHTS} and .json files in '{self._folder}'"
        try:
            import huggingface_hub
            from huggingface_hub import errors
        except ImportError:
            raise ImportError(f"fetching '{self.name}' needs `pip install 'remx[hub]'`. Or {by_hand}") from None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, filename, revision=self._revision))
        except errors.LocalEntryNotFoundError as error:
            message = f"'{self.name}' is not cached, and the hub cannot be reached. Try again, or {by_hand}"
            raise DownloadError(message) from error
        except errors.EntryNotFoundError:
            return None
        # Which classes its HTTP client raises depends on the release.
        except Exception as error:
            reason = " ".join(str(error).split())
            raise DownloadError(f"cannot fetch '{self.name}' ({reason}). Check its name, or {by_hand}") from error
