"""Horovod's source archive: fetching, verifying and unpacking it."""

import hashlib
import os
import re
import subprocess
import sys
import tarfile
from contextlib import suppress
from html import unescape
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import HTTPBasicAuthHandler, HTTPPasswordMgrWithPriorAuth, build_opener

from hpc_train.install.patches import Edit
from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError, RunError

VERSION = "0.28.1"
ARCHIVE = f"horovod-{VERSION}.tar.gz"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
_DOWNLOAD_PAGE = f"https://pypi.org/project/horovod/{VERSION}/#files"


def fetch(cache: Path) -> Path:
    """The archive, from the cache or else from the package index that pip uses."""
    path = cache / ARCHIVE
    with suppress(InputError):
        return verified(path)
    # `pip download` would run Horovod's setup script, in an environment without torch.
    index = urlsplit(_index_url())
    page = index._replace(netloc=index.netloc.rpartition("@")[2]).geturl().rstrip("/") + "/horovod/"
    passwords = HTTPPasswordMgrWithPriorAuth()
    if index.username:
        user, password = unquote(index.username), unquote(index.password or "")
        passwords.add_password(None, urljoin(page, "/"), user, password, is_authenticated=True)
    opener = build_opener(HTTPBasicAuthHandler(passwords))
    try:
        with opener.open(page, timeout=60) as listing:
            link = re.search(f'href="([^"#]*{re.escape(ARCHIVE)}[^"#]*)', listing.read().decode())
        if link is None:
            raise OSError("the index does not list it")
        with opener.open(urljoin(page, unescape(link[1])), timeout=60) as download:
            write_atomic(path, download.read())
    except OSError as error:
        raise RunError(
            f"Cannot fetch {ARCHIVE} from {page}: {error}. Download it on another machine from "
            f"{_DOWNLOAD_PAGE} and pass it with --source."
        ) from error
    return verified(path)


def verified(archive: Path) -> Path:
    if not archive.is_file():
        raise InputError(f"--source: {archive} is not a file. Give the path of {ARCHIVE}.")
    if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != SHA256:
        raise InputError(
            f"{archive} is not the published {ARCHIVE}: its SHA-256 hash is {found}, not "
            f"{SHA256}. Download it again from {_DOWNLOAD_PAGE}."
        )
    return archive


def unpack(archive: Path, folder: Path, edits: list[Edit]) -> Path:
    """Extract a verified archive and edit it to build against a current torch."""
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    root = folder / f"horovod-{VERSION}"
    for name, old, new in edits:
        text = (root / name).read_text()
        if old not in text:
            raise RunError(f"Horovod's {name} lacks the text {old!r} that the build must change.")
        (root / name).write_text(text.replace(old, new, 1))
    return root


def _index_url() -> str:
    if url := os.environ.get("PIP_INDEX_URL"):
        return url
    command = [sys.executable, "-m", "pip", "config", "list"]
    settings = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    found = re.search(r"^(?:global|install)\.index-url='(.+)'$", settings, re.MULTILINE)
    return found[1] if found else "https://pypi.org/simple"
