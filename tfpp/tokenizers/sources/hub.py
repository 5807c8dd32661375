"""Models on the Hugging Face hub, named hf://owner/name[@revision][/path].

Which files a model has decides its ids, and a cache may hold only some of them. So files are chosen
from the repository's listing, which is kept beside the cache.

Every host of a run must get the same files, though their caches differ. So only the hub may say
which commit a branch or a tag means, unless the user has set HF_HUB_OFFLINE.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import json
import os
import posixpath
import re
import threading
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any, Callable, NamedTuple, Optional

from tfpp_registry import ConfigError

PREFIX = "hf://"
_NAME = re.compile(r"hf://(?P<repo>[^/@]+(?:/[^/@]+)?)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_COMMIT = re.compile("[0-9a-f]{40}")
_RETRIED_STATUSES = (429, 500, 502, 503, 504)
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"

# Picks from the paths under a folder, given the name of the file in it that the user named, if any.
Wanted = Callable[[list[str], Optional[str]], Iterable[str]]

_recordings: contextvars.ContextVar[tuple[dict[str, str], ...]] = contextvars.ContextVar(
    "tfpp_hub_commits", default=()
)
_asking = threading.Lock()


class _Listing(NamedTuple):
    commit: str
    paths: list[str]


@contextlib.contextmanager
def recording_commits() -> Iterator[dict[str, str]]:
    """Notes the commit of every hub model that this thread loads within the block.

    Yields:
        A dict that gains an entry for each repository and revision that is used, such as
        `{"openai-community/gpt2@main": "607a30d783dfa663caf39e06633721c8d4cfcd7e"}`.
    """
    commits: dict[str, str] = {}
    token = _recordings.set((*_recordings.get(), commits))
    try:
        yield commits
    finally:
        _recordings.reset(token)


def download(model: str, wanted: Wanted) -> str:
    """Returns the local path of a file or a folder, once every wanted file is there."""
    repo, (commit, paths), path = _locate(model)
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


def _locate(model: str) -> tuple[str, _Listing, str]:
    """Returns the repository, the listing of its commit, and the path that `model` names."""
    parts = _NAME.fullmatch(model)
    if parts is None:
        raise ConfigError(f"{model!r} is not of the form hf://owner/name[@revision][/path].")
    repo, path = parts["repo"], [part for part in (parts["path"] or "").split("/") if part]
    start = urllib.parse.unquote(parts["revision"] or "main")
    # A revision may hold slashes. Git allows no branch that is the start of another.
    cuts = range(len(path) + 1 if parts["revision"] else 1)
    readings = {"/".join([start, *path[:cut]]): "/".join(path[cut:]) for cut in cuts}
    lacking = "the list of its files"
    for revision, rest in readings.items():
        try:
            listing = _list(repo, revision)
        except Exception as error:
            cached = next(filter(None, (_cached(repo, name) for name in readings)), None)
            raise _explained(model, repo, error, lacking, cached) from error
        if listing:
            for commits in _recordings.get():
                commits[f"{repo}@{revision}"] = listing.commit
            return repo, listing, rest
    if _hub().constants.HF_HUB_OFFLINE:
        raise _explained(model, repo, None, lacking)
    raise ConfigError(
        f"{model}: {repo} has no revision {start!r}. Name a branch, a tag or a commit after the @."
    )


def _hub() -> Any:
    # Slow to import, and only hub models need it.
    import huggingface_hub.constants
    import huggingface_hub.utils

    return huggingface_hub


def _list(repo: str, revision: str) -> _Listing | None:
    """Returns the listing of a revision, or None if there is no such revision."""
    _hub().utils.validate_repo_id(repo)
    if _hub().constants.HF_HUB_OFFLINE:
        return _cached(repo, revision)
    if _COMMIT.fullmatch(revision) and (listing := _cached(repo, revision)):
        return listing
    with _asking:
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


def _cached(repo: str, revision: str) -> _Listing | None:
    """Returns the listing that the cache holds for a revision, if any."""
    ours, theirs = _listing_path(repo, revision), os.path.join(_cache_of(repo), "refs", revision)
    # The hub's client notes a branch's commit too, as in `hf download`. The later note counts.
    if os.path.isfile(theirs) and (
        not os.path.exists(ours) or os.path.getmtime(theirs) > os.path.getmtime(ours)
    ):
        with open(theirs) as stream:
            revision = stream.read().strip()
    with contextlib.suppress(OSError, ValueError), open(_listing_path(repo, revision)) as stream:
        return _Listing(*json.load(stream))
    with contextlib.suppress(Exception):  # Only recent clients keep listings.
        files = _hub().get_cached_repo_tree(repo, revision=revision)
        return _Listing(revision, [file.path for file in files])
    return None


def _cache_of(repo: str) -> str:
    return os.path.join(_hub().constants.HF_HUB_CACHE, "--".join(["models", *repo.split("/")]))


def _listing_path(repo: str, revision: str) -> str:
    return os.path.join(_cache_of(repo), "tfpp", urllib.parse.quote(revision, safe="") + ".json")


def _explained(
    model: str, repo: str, error: BaseException | None, lacking: str, cached: _Listing | None = None
) -> ConfigError:
    """Returns the error for a failed request. `cached` is a listing that may be out of date."""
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
        f"{model} cannot be loaded: {cause}, and the cache lacks {lacking}. "
        f"{fix}, or name a folder that holds all of the tokenizer's files."
    )
