"""Downloads that show their progress, are checked, and appear only once they are whole."""

import hashlib
import os
import time
import warnings
from pathlib import Path

_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"
#: How long a server may stay silent, in seconds.
_PATIENCE = 60
#: The pause before the second attempt, in seconds. Each later one is twice as long, up to `_PATIENCE`.
_FIRST_PAUSE = 0.5


def _get_repo_url() -> str:
    return os.environ.get("MXNET_GLUON_REPO", _REPOSITORY).rstrip("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"


def check_sha1(filename: str | os.PathLike, sha1_hash: str) -> bool:
    """Whether a file has this SHA-1 hash, in hexadecimal."""
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash.lower()


def replace_file(src: str | os.PathLike, dst: str | os.PathLike) -> None:
    """Moves a file over another, in one step."""
    os.replace(src, dst)


def _fetch(url: str, target: Path, sha1_hash: str | None, verify_ssl: bool) -> None:
    import requests
    from tqdm import tqdm

    partial = target.with_name(f".{os.urandom(16).hex()}.part")
    try:
        with requests.get(url, stream=True, verify=verify_ssl, timeout=_PATIENCE) as reply, partial.open("wb") as file:
            reply.raise_for_status()
            size = int(reply.headers.get("Content-Length", 0))
            with tqdm(desc=target.name, total=size or None, unit="B", unit_scale=True) as progress:
                for chunk in reply.iter_content(1 << 16):
                    progress.update(file.write(chunk))
            if file.tell() < size and "Content-Encoding" not in reply.headers:
                raise OSError(f"the server sent only {file.tell()} of {size} bytes")
            file.flush()
            os.fsync(file.fileno())
        if sha1_hash and not check_sha1(partial, sha1_hash):
            raise OSError(f"what the server sent does not have the SHA-1 hash {sha1_hash}")
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def download(
    url: str,
    path: str | os.PathLike | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetches a URL to a file, or into a folder, and returns the file's path. It makes up to `retries` attempts.

    A file that is already there is kept, unless `overwrite` or it lacks `sha1_hash`. A failure leaves it untouched.
    """
    target = Path(path or ".").expanduser()
    if target.is_dir():
        if url.endswith("/"):
            raise AssertionError(f"{url} does not end in the name of a file. Give one as path")
        target /= url.rpartition("/")[2]
    if retries < 0:
        raise AssertionError(f"retries is {retries}, but cannot be negative")
    if not verify_ssl:
        warnings.warn("Unverified HTTPS request: anyone on the way could change this download", stacklevel=2)
    if target.exists() and not overwrite and (not sha1_hash or check_sha1(target, sha1_hash)):
        return str(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    pause = _FIRST_PAUSE
    for left in reversed(range(max(retries, 1))):
        try:
            _fetch(url, Path(os.path.realpath(target)), sha1_hash, verify_ssl)
            break
        except OSError as error:
            refused = getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404)
            if refused or not left:
                raise DownloadError(f"cannot download {url} to '{target}': {error}") from error
        time.sleep(pause)
        pause = min(2 * pause, _PATIENCE)
    return str(target)


class DownloadError(OSError, RuntimeError):
    """A file that could not be fetched whole."""
