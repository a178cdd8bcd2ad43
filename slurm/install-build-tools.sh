#!/usr/bin/env bash
# Gets what Horovod's build needs (MPI, a C++ compiler, CMake), or says how to.
source "$(dirname "$0")/environment.sh" || exit 2
set -eu

command -v cmake >/dev/null || python -m pip install cmake
if hpc_train_has_mpi && command -v c++ >/dev/null; then
    exit 0
fi

if command -v apt-get >/dev/null; then
    install="apt-get update && apt-get install -y g++ libopenmpi-dev openmpi-bin"
elif command -v dnf >/dev/null; then
    install="dnf install -y gcc-c++ openmpi-devel"
else
    install=
fi

export DEBIAN_FRONTEND=noninteractive
if [[ -n $install && $EUID -eq 0 ]]; then
    echo "Installing MPI: $install"
    exec sh -c "$install"
elif [[ -n $install ]] && sudo -n true 2>/dev/null; then
    echo "Installing MPI with sudo: $install"
    exec sudo -n sh -c "$install"
fi

{
    echo "Horovod needs MPI (mpirun, mpicxx) and a C++ compiler, and installing them needs root."
    echo "Do one of these, then run make again:"
    echo "  On a cluster:  module avail mpi, then: export MPI_MODULE=<its name>"
    [[ -z $install ]] || echo "  With sudo:     sudo sh -c '$install'"
    echo "  Without root:  conda install -c conda-forge openmpi cxx-compiler"
    echo "Or go without Horovod: .venv/bin/hpc-train demo"
} >&2
exit 2
