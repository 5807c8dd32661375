"""Models on the Hugging Face hub, named hf://owner/name[@revision][/path].

Which files a model has decides its ids, and a cache may hold only some of them. So files are chosen
from the repository's listing, which is kept beside the cache for when the hub is out of reach.
"""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterable
from typing import Any, Callable, Optional

from tfpp_registry import ConfigError

PREFIX = "hf://"
_NAME = re.compile(r"hf://(?P<repo>[^/@]+(?:/[^/@]+)?)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


# Picks from the paths under a folder, given the name of the file in it that the user named, if any.
Wanted = Callable[[list[str], Optional[str]], Iterable[str]]


def download(model: str, wanted: Wanted) -> str:
    """Returns the local path of a file or a folder, once every wanted file is there."""
    repo, commit, paths, path = _locate(model)
    folder, name = posixpath.split(path) if path in paths else (path, None)
    start = posixpath.join(folder, "")
    inside = [file[len(start) :] for file in paths if file.startswith(start)]
    if not inside:
        raise ConfigError(f"{model}: {repo} has no file or folder {path!r}.")
    chosen = [*([name] if name else []), *wanted(inside, name)]
    if not chosen:
        raise ConfigError(f"{model} is a folder with no file that tfpp reads; name the file in it.")
    for file in chosen:
        try:
            local = _hub().hf_hub_download(repo, start + file, revision=commit)
        except Exception as error:  # Each version of the client has its own HTTP library.
            raise _explained(model, repo, error, lacking=file) from error
    return os.path.normpath(os.path.join(local[: -len(file)], name or ""))


def _locate(model: str) -> tuple[str, str, list[str], str]:
    """Returns the repository, its commit, that commit's files, and the path that `model` names."""
    parts = _NAME.fullmatch(model)
    if parts is None:
        raise ConfigError(f"{model!r} is not of the form hf://owner/name[@revision][/path].")
    repo, path = parts["repo"], [part for part in (parts["path"] or "").split("/") if part]
    revision = urllib.parse.unquote(parts["revision"] or "main")
    # A revision may hold slashes. Git allows no branch that is the start of another.
    cuts = range(len(path) + 1 if parts["revision"] else 1)
    readings = {"/".join([revision, *path[:cut]]): "/".join(path[cut:]) for cut in cuts}
    failure = None
    for revision, rest in readings.items():
        try:
            return (repo, *_list(repo, revision), rest)
        except Exception as error:
            failure = error
            if not isinstance(error, _hub().utils.RevisionNotFoundError):
                break
    else:
        raise ConfigError(
            f"{model}: {repo} has no revision {next(iter(readings))!r}. "
            "Name a branch, a tag or a commit after the @."
        ) from failure
    for revision, rest in readings.items():
        if known := _listed_before(repo, revision):
            return (repo, *known, rest)
    raise _explained(model, repo, failure, lacking="the list of its files") from failure


def _hub() -> Any:
    # Slow to import, and only hub models need it.
    import huggingface_hub.constants
    import huggingface_hub.utils

    return huggingface_hub


def _list(repo: str, revision: str) -> tuple[str, list[str]]:
    if re.fullmatch("[0-9a-f]{40}", revision) and (known := _listed_before(repo, revision)):
        return known
    info = (
        _hub()
        .HfApi()
        .model_info(repo, revision=revision, timeout=_hub().constants.HF_HUB_ETAG_TIMEOUT)
    )
    listing = info.sha, [file.rfilename for file in info.siblings]
    for name in {revision, info.sha}:
        path = _listing_path(repo, name)
        with contextlib.suppress(OSError):  # A cache may be read-only.
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(f"{path}.{os.getpid()}", "w") as stream:
                json.dump(listing, stream)
            os.replace(stream.name, path)
    return listing


def _listed_before(repo: str, revision: str) -> tuple[str, list[str]] | None:
    with contextlib.suppress(OSError, ValueError), open(_listing_path(repo, revision)) as stream:
        commit, paths = json.load(stream)
        return commit, paths
    # Recent clients keep a listing of their own, as after `hf download`.
    with contextlib.suppress(Exception):
        files = _hub().get_cached_repo_tree(repo, revision=revision)
        return revision, [file.path for file in files]
    return None


def _cache_of(repo: str) -> str:
    return os.path.join(_hub().constants.HF_HUB_CACHE, "--".join(["models", *repo.split("/")]))


def _listing_path(repo: str, revision: str) -> str:
    return os.path.join(_cache_of(repo), "tfpp", urllib.parse.quote(revision, safe="") + ".json")


def _explained(model: str, repo: str, error: BaseException, lacking: str) -> ConfigError:
    errors = _hub().utils
    if isinstance(error, errors.GatedRepoError):
        page = f"{_hub().constants.ENDPOINT}/{repo}"
        return ConfigError(f"{model} is gated. Accept its terms at {page}, then {_LOG_IN}.")
    if isinstance(error, errors.HFValidationError):
        return ConfigError(f"{model!r} is not of the form hf://owner/name: {error}")
    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403, 404):
        return ConfigError(
            f"{model} does not exist, or you have no access to it. Check the name; "
            f"if the repository is private, {_LOG_IN}."
        )
    if _hub().constants.HF_HUB_OFFLINE:
        cause, fix = "HF_HUB_OFFLINE is set", "Load it once without that"
    elif status:
        cause, fix = f"the hub answered with status {status}", "Try again later"
    else:
        detail = f"{type(error).__name__}: {error}".partition("\n")[0]
        cause, fix = f"the download failed ({detail})", "Check the network and try again"
    return ConfigError(
        f"{model} cannot be loaded: {cause}, and the cache lacks {lacking}. "
        f"{fix}, or name a folder that holds all of the tokenizer's files."
    )
