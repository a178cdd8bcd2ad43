"""The patches that Horovod's source needs for today's torch, compilers and MPI libraries."""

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
