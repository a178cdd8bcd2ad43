"""Horovod's source archive: fetching it, verifying it, and the edits that its build needs."""

import hashlib
import os
import re
import subprocess
import sys
import tarfile
from html import unescape
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import HTTPBasicAuthHandler, HTTPPasswordMgrWithPriorAuth, build_opener

from hpc_train.atomic import write_atomic
from hpc_train.errors import InputError, RunError
from hpc_train.install.toolchain import Toolchain

VERSION = "0.28.1"
ARCHIVE = f"horovod-{VERSION}.tar.gz"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
_DOWNLOAD_PAGE = f"https://pypi.org/project/horovod/{VERSION}/#files"


def fetch(cache: Path) -> Path:
    """The archive, from the cache or else from the package index that pip uses."""
    path = cache / ARCHIVE
    if path.is_file() and _digest(path) == SHA256:
        return path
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
    verify(path)
    return path


def verify(archive: Path) -> None:
    if not archive.is_file():
        raise InputError(f"--source: {archive} is not a file. It is {ARCHIVE} that is needed.")
    if (found := _digest(archive)) != SHA256:
        raise InputError(
            f"{archive} is not the published {ARCHIVE}: its SHA-256 hash is {found}, not "
            f"{SHA256}. Download it again from {_DOWNLOAD_PAGE}."
        )


def unpack(archive: Path, folder: Path, toolchain: Toolchain) -> Path:
    """Extract a verified archive and edit it to build against a current torch."""
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    root = folder / f"horovod-{VERSION}"
    for name, old, new in _edits(toolchain):
        text = (root / name).read_text()
        if old not in text:
            raise RunError(f"Horovod's {name} lacks the text {old!r} that the build must change.")
        (root / name).write_text(text.replace(old, new, 1))
    return root


def _edits(toolchain: Toolchain) -> list[tuple[str, str, str]]:
    """Each is a file's name, a text in it, and the text that replaces it."""
    standard = toolchain.cxx_standard
    edits = [
        # torch's headers need C++17 or later, and Gloo must match or its constants do not link.
        ("CMakeLists.txt", "CXX_STANDARD 14", "CXX_STANDARD 17"),
        ("CMakeLists.txt", "_FLAGS} -std=c++11", "_FLAGS} -std=c++17"),
        ("horovod/torch/CMakeLists.txt", "CXX_STANDARD 14", f"CXX_STANDARD {standard}"),
        ("third_party/gloo/CMakeLists.txt", "-std=c++11 -fPIC", "-std=c++17 -fPIC"),
        # From gcc 13 on, other headers no longer bring these in.
        ("horovod/common/common.h", "#include <string>", "#include <stdexcept>\n#include <string>"),
        ("horovod/common/group_table.h", "#include <queue>", "#include <queue>\n#include <string>"),
        # gcc 15 no longer brings in the fixed-width integers, which Gloo uses throughout.
        ("CMakeLists.txt", "-ftree-vectorize", "-ftree-vectorize -include cstdint"),
        # Debug information only slows the build.
        ("setup.py", "'RelWithDebInfo'", "'Release'"),
        ("setup.py", "cmake_args = [", f"cmake_args = {toolchain.cmake_arguments()} + ["),
    ]
    if toolchain.cuda is None:
        # Whatever it is asked, Horovod turns CUDA on wherever CMake or torch finds an nvcc.
        edits += [
            ("CMakeLists.txt", "check_language(CUDA)\nif(NOT CMAKE_CUDA_COMPILER)", "if(FALSE)"),
            ("cmake/Modules/FindPytorch.cmake", "(CUDA_HOME is not None)", "False"),
        ]
    return edits


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _index_url() -> str:
    if url := os.environ.get("PIP_INDEX_URL"):
        return url
    command = [sys.executable, "-m", "pip", "config", "list"]
    settings = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    found = re.search(r"^(?:global|install)\.index-url='(.+)'$", settings, re.MULTILINE)
    return found[1] if found else "https://pypi.org/simple"
