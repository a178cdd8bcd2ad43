#!/usr/bin/env bash
# Gets what Horovod's build needs (a C++ compiler, Python's headers, MPI, CMake), or says how to.
# It tries the system's packages, which need root, and then conda-forge, which goes into .venv.
# The arguments are the flags of `hpc-train install-horovod`.
environment=$(dirname "$0")/environment.sh
flags=("$@")

# Sets `tool` to the first one that does not work, or to nothing, and `fault` to the reason.
check() {
    local answer
    source "$environment" || exit 2
    answer=$(python -m hpc_train.install.build_tools "${flags[@]}") || exit 2
    read -r tool fault <<<"$answer"
}

# Prints the command that installs `tool` as root, or nothing.
system_command() {
    local version
    version=$(python -c 'import sysconfig; print(sysconfig.get_python_version())')
    local -A apt=([compiler]=g++ [python-headers]=python$version-dev [cmake]=make
        [mpi]="libopenmpi-dev openmpi-bin")
    local -A dnf=([compiler]=gcc-c++ [python-headers]=python$version-devel [cmake]=make
        [mpi]=openmpi-devel)
    if [[ $(mpirun --version 2>/dev/null) == HYDRA* ]]; then
        # Adding Open MPI would change the MPI of the machine's other programs.
        apt[mpi]=libmpich-dev dnf[mpi]=mpich-devel
    fi
    if command -v apt-get >/dev/null; then
        echo "apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y ${apt[$tool]}"
    elif command -v dnf >/dev/null; then
        echo "dnf install -y ${dnf[$tool]}"
    fi
}

install_from_system() {
    local install
    install=$(system_command)
    if [[ -n $install && $EUID -eq 0 ]]; then
        echo "$fault Running: $install"
        sh -c "$install"
    elif [[ -n $install ]] && sudo -n true 2>/dev/null; then
        echo "$fault Running with sudo: $install"
        sudo -n sh -c "$install"
    fi
}

install_from_conda() {
    local -A packages=([compiler]=cxx-compiler [mpi]=openmpi)
    local conda prefix=$hpc_train_venv/conda/$tool
    conda=$(type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" | head -n 1)
    [[ -n $conda && -n ${packages[$tool]:-} ]] || return
    echo "$fault Installing ${packages[$tool]} from conda-forge into $prefix."
    rm -rf "$prefix"
    if ! "$conda" create --yes --quiet --prefix "$prefix" --override-channels \
        --channel conda-forge "${packages[$tool]}"; then
        rm -rf "$prefix"
    elif [[ $tool == compiler ]]; then
        # What this compiler builds needs its own C++ library, which is newer than the system's.
        # Only these two go on the library path, so that other programs keep their libraries.
        mkdir "$prefix/runtime"
        ln -s ../lib/libstdc++.so.6 ../lib/libgcc_s.so.1 "$prefix/runtime"
    fi
}

refuse() {
    local -A modules=([compiler]=gcc [python-headers]=python [mpi]=mpi [cmake]=make)
    local install remedy
    install=$(system_command)
    if [[ $tool == compiler && -n ${CXX:-} ]]; then
        remedy="unset CXX, or set it to a compiler that works"
    elif [[ $tool == mpi && -n ${MPI_MODULE:-} ]]; then
        remedy="load the compiler that $MPI_MODULE needs, or set MPI_MODULE to another module"
    elif type module &>/dev/null; then
        remedy="load a module that \`module avail ${modules[$tool]}\` lists"
        [[ $tool != python-headers ]] || remedy+=", and delete .venv"
    elif [[ -n $install && $EUID -ne 0 ]]; then
        remedy="have an administrator run \`$install\`"
        [[ $tool != compiler && $tool != mpi ]] || remedy+=" (or install micromamba or conda yourself)"
    elif [[ -n $install ]]; then
        remedy="find out why \`$install\` failed"
    else
        remedy="repair or install that tool"
    fi
    echo "Horovod cannot be built: $fault" >&2
    echo "To add Horovod, $remedy, then run \`make setup\`." >&2
    exit 2
}

# Another installation would not replace a tool that the user chose by name.
is_chosen() { [[ $tool == compiler && -n ${CXX:-} || $tool == mpi && -n ${MPI_MODULE:-} ]]; }

source "$environment" || exit 2
command -v cmake >/dev/null || python -m pip install cmake

check
tried=
while [[ -n $tool ]]; do
    if is_chosen || [[ $tried == *" conda:$tool"* ]]; then
        refuse
    elif [[ $tried == *" system:$tool"* ]]; then
        tried+=" conda:$tool"
        install_from_conda
    else
        tried+=" system:$tool"
        install_from_system
    fi
    check
done
