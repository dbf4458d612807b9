"""The published weights and tokenizer of Hugging Face's DistilGPT2 (Apache-2.0)."""

import hashlib
import math
import os
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from layerbook.i18n import _

_MODEL, _REVISION = "distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa"
_WEIGHTS, _TOKENIZER = "model.safetensors", "tokenizer.json"
_SHA256 = {
    _WEIGHTS: "e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b",
    _TOKENIZER: "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
}
_MEGABYTES = {_WEIGHTS: 353, _TOKENIZER: 1}
_LIBRARIES = ("huggingface_hub", "safetensors", "tokenizers")
_TIMEOUT_SECONDS = 15


def distilgpt2(
    folder: str | os.PathLike[str] | None = None, *, mirror: str | None = None
) -> tuple[dict[str, Tensor], Any]:
    """Return (weights, tokenizer). The first call downloads 354 MB; later ones need no network.

    The two files are stored in `folder`, or else in the hub's cache. `mirror` is a URL to download
    from instead of the hub. Changing one call's result never changes another's.
    """
    weights_path, tokenizer_path = fetch(folder, mirror)
    tokenizer = _load_tokenizer(tokenizer_path)
    # A copy-on-write clone, since a cell that is run again would otherwise hold the weights twice.
    weights = _load_weights(weights_path)
    return {name: torch._lazy_clone(tensor) for name, tensor in weights.items()}, tokenizer


def fetch(directory: str | os.PathLike[str] | None = None, mirror: str | None = None) -> list[Path]:
    """Return the paths of the two files in `directory`, downloading missing ones from `mirror`."""
    if missing := [name for name in _LIBRARIES if not find_spec(name)]:
        message = _(
            "This lesson needs more libraries. Run `%pip install {names}` in a cell.",
            names=" ".join(missing),
        )
        raise ModuleNotFoundError(message)
    destination = None if directory is None else Path(directory).expanduser().absolute()
    paths = {name: _find_local_file(name, destination) for name in _SHA256}
    if missing_files := [name for name, path in paths.items() if not path]:
        paths |= _download(missing_files, destination, mirror and mirror.rstrip("/"))
    return [*filter(None, paths.values())]


def _find_local_file(name: str, directory: Path | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = (
        directory / name if directory else try_to_load_from_cache(_MODEL, name, revision=_REVISION)
    )
    return Path(path) if isinstance(path, str | Path) and os.path.isfile(path) else None


def _download(names: list[str], directory: Path | None, mirror: str | None) -> dict[str, Path]:
    import huggingface_hub as hub

    source, destination = mirror or hub.constants.ENDPOINT, directory or hub.constants.HF_HUB_CACHE
    notice = _(
        "Downloading {size} MB of {model} (Hugging Face, Apache-2.0) "
        "from {source} to {destination}.",
        size=sum(_MEGABYTES[name] for name in names),
        model=_MODEL,
        source=source,
        destination=destination,
    )
    print(notice, flush=True)
    options: dict[str, Any] = {"revision": _REVISION, "endpoint": mirror}
    try:
        # Probe first, since behind a firewall the download would retry for minutes.
        # No token, so that a learner's own never reaches a mirror.
        url = hub.hf_hub_url(_MODEL, names[0], **options)
        hub.get_hf_file_metadata(url, token=False, timeout=_TIMEOUT_SECONDS, endpoint=mirror)
        return {
            name: Path(
                hub.hf_hub_download(_MODEL, name, local_dir=directory, token=False, **options)
            )
            for name in names
        }
    except Exception as error:  # the client's errors differ between its releases
        raise OSError(_describe_download_error(source, destination, error)) from None


def _describe_download_error(source: str, destination: Path | str, error: Exception) -> str:
    return _(
        "The model could not be downloaded from {source} to {destination}.\n{cause}\n"
        "There are three options:\n"
        "1. Check the network and the disk, and try again. Or use a mirror of the hub: "
        'distilgpt2(mirror="https://...")\n'
        "2. On another computer, get model.safetensors and tokenizer.json from {page}. "
        'Put them in a folder here: distilgpt2(folder="...")\n'
        "3. Read the lesson's saved outputs or its web page. The exercises need no download.",
        source=source,
        destination=destination,
        cause=f"{type(error).__name__}: {error}".splitlines()[0],
        page=f"https://huggingface.co/{_MODEL}/tree/{_REVISION}",
    )


def _verify_digest(path: Path) -> None:
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != _SHA256[path.name]:
            message = _(
                "{path} is not the published file: it is truncated, damaged or from another "
                "model. Delete it, and try again.",
                path=path.resolve(),
            )
            raise OSError(message)


def _load_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    _verify_digest(path)
    tokenizer = Tokenizer.from_file(str(path))
    # From tokenizers 1.0, only the compiled tokenizer can encode.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@lru_cache(1)
def _load_weights(path: Path) -> dict[str, Tensor]:
    from safetensors import safe_open

    _verify_digest(path)
    # Not mapped into memory, since this file's numbers start at an odd address. `_lazy_clone` needs
    # storage from torch's allocator, and cloning the largest tensor first keeps the peak low.
    with safe_open(path, "pt", backend="pread") as file:
        names = list(file.keys())
        by_size = sorted(names, key=lambda name: -math.prod(file.get_slice(name).get_shape()))
        tensors = {name: file.get_tensor(name).clone() for name in by_size}
    return {name: tensors[name] for name in names}
