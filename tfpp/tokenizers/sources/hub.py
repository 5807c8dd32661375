"""Downloads models from the Hugging Face hub, which are named hf://owner/name[@revision][/path].

Which files a model has decides its ids, and a cache may hold only some of them. So files are chosen
from the repository's listing, of which tfpp keeps a copy in the cache.

Every host of a run must get the same files, though their caches differ. So only the hub may say
which commit a branch or a tag means, unless the user has set HF_HUB_OFFLINE.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import posixpath
import re
import threading
import urllib.parse
from collections.abc import Iterable
from typing import Any, Callable, NamedTuple, Optional

from tfpp.tokenizers.sources.bundles import current_access
from tfpp_registry import ConfigError

PREFIX = "hf://"
_NAME = re.compile(r"hf://(?P<repo>[^/@]+(?:/[^/@]+)?)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_COMMIT = re.compile("[0-9a-f]{40}")
_RETRIED_STATUSES = (429, 500, 502, 503, 504)
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"

# Chooses the files to download. It gets the paths under a folder, and the name of the file in that
# folder that the user named, if any.
FileChooser = Callable[[list[str], Optional[str]], Iterable[str]]

# Without this, threads that load one model at once would each ask the hub.
_listing_lock = threading.Lock()


class _Listing(NamedTuple):
    commit: str
    paths: list[str]


def download(model: str, choose_files: FileChooser) -> str:
    """Downloads the chosen files of an hf:// name, and returns its local file or folder."""
    repo, (commit, paths), path = _resolve_name(model)
    folder, name = posixpath.split(path) if path in paths else (path, None)
    start = posixpath.join(folder, "")
    inside = [file[len(start) :] for file in paths if file.startswith(start)]
    if not inside:
        raise ConfigError(f"{model}: {repo} has no file or folder {path!r}.")
    chosen = [*([name] if name else []), *choose_files(inside, name)]
    if not chosen:
        raise ConfigError(f"{model} is a folder with no file that tfpp reads; name the file in it.")
    for file in chosen:
        try:
            local = _hub().hf_hub_download(repo, start + file, revision=commit)
        except Exception as error:  # Each version of the client has its own HTTP library.
            raise _explain_failure(model, repo, error, missing=file) from error
    return os.path.normpath(os.path.join(local[: -len(file)], name or ""))


def _resolve_name(model: str) -> tuple[str, _Listing, str]:
    """Returns the repository, the listing of its commit, and the path that `model` names."""
    parts = _NAME.fullmatch(model)
    if parts is None:
        raise ConfigError(f"{model!r} is not of the form hf://owner/name[@revision][/path].")
    repo, path = parts["repo"], [part for part in (parts["path"] or "").split("/") if part]
    start = urllib.parse.unquote(parts["revision"] or "main")
    # A revision may hold slashes, so try each place at which it could end and the path begin. At
    # most one fits, because Git allows no branch that is the start of another.
    cuts = range(len(path) + 1 if parts["revision"] else 1)
    candidates = {"/".join([start, *path[:cut]]): "/".join(path[cut:]) for cut in cuts}
    missing = "the list of its files"
    for revision, rest in candidates.items():
        try:
            listing = _get_listing(repo, revision)
        except Exception as error:
            cached = next(
                filter(None, (_read_cached_listing(repo, name) for name in candidates)), None
            )
            raise _explain_failure(model, repo, error, missing, cached) from error
        if listing:
            current_access().note_commit(f"{repo}@{revision}", listing.commit)
            return repo, listing, rest
    if _hub().constants.HF_HUB_OFFLINE:
        raise _explain_failure(model, repo, None, missing)
    raise ConfigError(
        f"{model}: {repo} has no revision {start!r}. Name a branch, a tag or a commit after the @."
    )


def _hub() -> Any:
    # The client is slow to import, and only hub models need it.
    import huggingface_hub.constants
    import huggingface_hub.utils

    return huggingface_hub


def _get_listing(repo: str, revision: str) -> _Listing | None:
    """Returns the listing of a revision, or None if there is no such revision."""
    _hub().utils.validate_repo_id(repo)
    if _hub().constants.HF_HUB_OFFLINE:
        return _read_cached_listing(repo, revision)
    if _COMMIT.fullmatch(revision) and (listing := _read_cached_listing(repo, revision)):
        return listing
    with _listing_lock:
        return _ask_hub(repo, revision)


# A process asks once, so all of its pipelines get the same commit even if the branch moves.
@functools.cache
def _ask_hub(repo: str, revision: str) -> _Listing | None:
    constants, utils = _hub().constants, _hub().utils
    # The client's `model_info` makes the same request, but gives up at the first rate limit.
    response = utils.http_backoff(
        "GET",
        f"{constants.ENDPOINT}/api/models/{repo}/revision/{urllib.parse.quote(revision, safe='')}",
        retry_on_status_codes=_RETRIED_STATUSES,
        headers=utils.build_hf_headers(),
        timeout=constants.HF_HUB_ETAG_TIMEOUT,
    )
    try:
        utils.hf_raise_for_status(response)
    except utils.RevisionNotFoundError:
        return None
    info = response.json()
    listing = _Listing(info["sha"], [file["rfilename"] for file in info["siblings"]])
    for name in {revision, listing.commit}:
        path = _listing_path(repo, name)
        with contextlib.suppress(OSError):  # A cache may be read-only.
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(f"{path}.{os.getpid()}", "w") as stream:
                json.dump(listing, stream)
            os.replace(stream.name, path)
    return listing


def _read_cached_listing(repo: str, revision: str) -> _Listing | None:
    """Returns the listing that the cache holds for a revision, if any."""
    ours, theirs = (
        _listing_path(repo, revision),
        os.path.join(_cache_folder(repo), "refs", revision),
    )
    # The hub's client records a branch's commit too, as in `hf download`. The newer record wins.
    if os.path.isfile(theirs) and (
        not os.path.exists(ours) or os.path.getmtime(theirs) > os.path.getmtime(ours)
    ):
        with open(theirs) as stream:
            revision = stream.read().strip()
    with contextlib.suppress(OSError, ValueError), open(_listing_path(repo, revision)) as stream:
        return _Listing(*json.load(stream))
    with contextlib.suppress(Exception):  # Clients before version 1.23 keep no listings.
        files = _hub().get_cached_repo_tree(repo, revision=revision)
        return _Listing(revision, [file.path for file in files])
    return None


def _cache_folder(repo: str) -> str:
    return os.path.join(_hub().constants.HF_HUB_CACHE, "--".join(["models", *repo.split("/")]))


def _listing_path(repo: str, revision: str) -> str:
    return os.path.join(
        _cache_folder(repo), "tfpp", urllib.parse.quote(revision, safe="") + ".json"
    )


def _explain_failure(
    model: str, repo: str, error: BaseException | None, missing: str, cached: _Listing | None = None
) -> ConfigError:
    """Returns the error for a failed request.

    Args:
        model: The name as the user wrote it.
        repo: Its owner/name.
        error: What the hub's client raised, if it made a request.
        missing: What the cache would need for the load to work without the hub.
        cached: A listing in the cache that may be out of date.
    """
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
    if cached:
        return ConfigError(
            f"{model} cannot be loaded: {cause}, and this host's cache may be older than those of "
            f"other hosts. {fix}, or name the cached commit as hf://{repo}@{cached.commit}. "
            "HF_HUB_OFFLINE=1 takes whatever is cached."
        )
    return ConfigError(
        f"{model} cannot be loaded: {cause}, and the cache lacks {missing}. "
        f"{fix}, or name a folder that holds all of the tokenizer's files."
    )
