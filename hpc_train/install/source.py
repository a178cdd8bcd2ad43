"""Horovod's source: fetching and verifying it, and patching it for today's torch and compilers."""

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

from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError, RunError

VERSION = "0.28.1"
ARCHIVE = f"horovod-{VERSION}.tar.gz"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
_DOWNLOAD_PAGE = f"https://pypi.org/project/horovod/{VERSION}/#files"
Edit = tuple[str, str, str]  # A file's name, a text in it, and the text that replaces it.

# Horovod's thread looks for messages once per cycle. Where each core has a rank, those wake-ups
# cost a tenth of the speed. With HPC_TRAIN_HOROVOD_IDLE_MS set, the thread instead sleeps until
# its rank has a message, or for that long at most.
_QUEUE = "horovod/common/tensor_queue"
_WAIT_FOR_TENSOR = """\
  void WaitForTensor(std::chrono::milliseconds longest) {
    std::unique_lock<std::mutex> lock(mutex_);
    tensor_added_.wait_for(lock, longest, [this] { return !tensor_table_.empty(); });
  }

protected:
  std::condition_variable tensor_added_;
"""
_SLEEP_WHILE_IDLE = """\
  static const char* idle_ms = std::getenv("HPC_TRAIN_HOROVOD_IDLE_MS");
  if (idle_ms != nullptr) {
    std::this_thread::yield();
    state.process_set_table.Get(0).tensor_queue.WaitForTensor(
        std::chrono::milliseconds(std::atoi(idle_ms)));
  } else if (sleep_duration >"""
_WAKE_ON_MESSAGE = [
    (f"{_QUEUE}.h", "#include <mutex>", "#include <condition_variable>\n#include <mutex>"),
    (f"{_QUEUE}.h", "protected:", _WAIT_FOR_TENSOR),
    *(
        (f"{_QUEUE}.cc", push, f"{push} tensor_added_.notify_one();")
        for push in ("push(std::move(message));", "push(std::move(messages[i]));")
    ),
    ("horovod/common/operations.cc", "  if (sleep_duration >", _SLEEP_WHILE_IDLE),
]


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


def source_edits(cxx_standard: int, cmake_arguments: list[str], *, with_cuda: bool) -> list[Edit]:
    edits = [
        # torch's headers need C++17 or later, and Gloo must match or its constants do not link.
        ("CMakeLists.txt", "CXX_STANDARD 14", "CXX_STANDARD 17"),
        ("CMakeLists.txt", "_FLAGS} -std=c++11", "_FLAGS} -std=c++17"),
        ("horovod/torch/CMakeLists.txt", "CXX_STANDARD 14", f"CXX_STANDARD {cxx_standard}"),
        ("third_party/gloo/CMakeLists.txt", "-std=c++11 -fPIC", "-std=c++17 -fPIC"),
        # From gcc 13 on, other headers no longer include these.
        ("horovod/common/common.h", "#include <string>", "#include <stdexcept>\n#include <string>"),
        ("horovod/common/group_table.h", "#include <queue>", "#include <queue>\n#include <string>"),
        # gcc 15 no longer includes the fixed-width integers, which Gloo uses throughout.
        ("CMakeLists.txt", "-ftree-vectorize", "-ftree-vectorize -include cstdint"),
        # From gcc 14 on, assigning to this constant is an error even in a template that is unused.
        (
            "third_party/flatbuffers/include/flatbuffers/stl_emulation.h",
            "const size_type count_;",
            "size_type count_;",
        ),
        # Open MPI 5 refuses these flags of horovodrun with one dash. The others take both forms.
        (
            "horovod/runner/mpi_run.py",
            "['-bind-to none', '-map-by slot']",
            "['--bind-to none', '--map-by slot']",
        ),
        # Debug information only slows the build.
        ("setup.py", "'RelWithDebInfo'", "'Release'"),
        ("setup.py", "cmake_args = [", f"cmake_args = {cmake_arguments} + ["),
        *_WAKE_ON_MESSAGE,
    ]
    if not with_cuda:
        # Whatever it is asked, Horovod turns CUDA on wherever CMake or torch finds an nvcc.
        edits += [
            ("CMakeLists.txt", "check_language(CUDA)\nif(NOT CMAKE_CUDA_COMPILER)", "if(FALSE)"),
            ("cmake/Modules/FindPytorch.cmake", "(CUDA_HOME is not None)", "False"),
        ]
    return edits
