"""Worker tasks that fetch pretrained weights. `reachable` is quick, and is given seconds only."""

import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infer_bench.config.source import CATALOGUE, Source
from infer_bench.core.errors import unknown_name

_FILE = "model.safetensors"
_TIMEOUT_S = 5


@dataclass(frozen=True)
class Address:
    repository: str | None = None  # on Hugging Face
    url: str | None = None
    files: tuple[str, ...] = (_FILE,)  # the first of these that the repository has is taken


def locate(source: Source) -> Address:
    """This also checks that the library knows this architecture."""
    if source.kind == "torchvision":
        return Address(url=torchvision_weights(source.target).url)
    if source.name in CATALOGUE:  # spares importing timm
        return Address(repository=f"timm/{source.target}")
    import timm

    if not timm.is_model(source.target):
        raise unknown_name("timm model", source.target, timm.list_models())
    try:
        config = timm.models.get_pretrained_cfg(source.target)
    except RuntimeError:
        tagged = timm.list_pretrained(f"{source.target.partition('.')[0]}.*")
        raise unknown_name("timm weights", source.target, tagged) from None
    if not config:
        return Address()
    return Address(config.hf_hub_id or None, files=_safest_first(config.hf_hub_filename or _FILE))


def _safest_first(file: str) -> tuple[str, ...]:
    """Beside a pickle, a repository often has the same as safetensors."""
    if not file.endswith(".bin"):
        return (file,)
    stem = file.removesuffix(".bin")
    return f"{stem.replace('pytorch_', '')}.safetensors", f"{stem}.safetensors", file


def torchvision_weights(architecture: str) -> Any:
    from torchvision import models

    classifiers = models.list_models(module=models)
    if architecture not in classifiers:
        raise unknown_name("torchvision classifier", architecture, classifiers)
    return models.get_model_weights(architecture).DEFAULT


def reachable(address: Address) -> bool:
    if address.url:
        if not _torch_hub_file(address.url).exists():
            urllib.request.urlopen(address.url, timeout=_TIMEOUT_S).close()
    elif address.repository and not _cached(address):
        _published_file(address)
    return bool(address.url or address.repository)


def download(address: Address) -> Path:
    if address.repository:
        import huggingface_hub

        if cached := _cached(address):
            return cached
        return Path(huggingface_hub.hf_hub_download(address.repository, _published_file(address)))
    import torch

    assert address.url
    torch.hub.load_state_dict_from_url(address.url, check_hash=True, weights_only=True)
    return _torch_hub_file(address.url)


def _published_file(address: Address) -> str:
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError

    for file in address.files:
        try:
            url = huggingface_hub.hf_hub_url(address.repository, file)
            huggingface_hub.get_hf_file_metadata(url, timeout=_TIMEOUT_S)
            break
        except EntryNotFoundError:
            if file == address.files[-1]:
                raise
    return file


def _cached(address: Address) -> Path | None:
    import huggingface_hub

    found = (huggingface_hub.try_to_load_from_cache(address.repository, f) for f in address.files)
    return next((Path(each) for each in found if isinstance(each, str)), None)


def _torch_hub_file(url: str) -> Path:
    import torch

    return Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
