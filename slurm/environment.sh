# Source this from bash to use the checkout's .venv, with an MPI on PATH.
# MPI_MODULE names the module to load where there is no system MPI; the usual names are tried.

hpc_train_venv=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv

hpc_train_has_mpi() {
    command -v mpirun >/dev/null && command -v mpicxx >/dev/null && return
    # Cray's compilers link MPI themselves, and it has no mpirun.
    [[ -n ${CRAYPE_VERSION:-} ]] && command -v CC >/dev/null
}

# What install-build-tools.sh got from conda, because the machine's own tools did not work.
if [[ -d $hpc_train_venv/conda/compiler/bin ]]; then
    PATH=$hpc_train_venv/conda/compiler/bin:$PATH
    export LD_LIBRARY_PATH=$hpc_train_venv/conda/compiler/runtime${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi
if [[ -d $hpc_train_venv/conda/mpi/bin && -z ${MPI_MODULE:-} ]]; then
    PATH=$hpc_train_venv/conda/mpi/bin:$PATH
fi

if [[ -n ${MPI_MODULE:-} ]] || ! hpc_train_has_mpi; then
    if ! type module &>/dev/null; then
        for hpc_train_init in "${MODULESHOME:-}/init/bash" /etc/profile.d/{modules,lmod}.sh; do
            [[ -r $hpc_train_init ]] && source "$hpc_train_init" && break
        done
    fi
    if type module &>/dev/null; then
        if [[ -n ${MPI_MODULE:-} ]]; then
            module load "$MPI_MODULE" || return
        else
            for hpc_train_module in openmpi OpenMPI mpi/openmpi mpi mpich; do
                module load "$hpc_train_module" &>/dev/null && hpc_train_has_mpi && break
            done
        fi
    fi
fi
# Fedora and its relatives keep Open MPI off PATH.
if ! hpc_train_has_mpi && [[ -x /usr/lib64/openmpi/bin/mpicxx ]]; then
    PATH=/usr/lib64/openmpi/bin:$PATH
    export LD_LIBRARY_PATH=/usr/lib64/openmpi/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi

# conda's MPI is on PATH but not on the library path, so mpi4py would load the system's instead.
# A value from an earlier use of this script may name another MPI; one of the user's own is kept.
[[ ${MPI4PY_LIBMPI:-} != "${HPC_TRAIN_LIBMPI:-}" ]] || unset MPI4PY_LIBMPI HPC_TRAIN_LIBMPI
if [[ -z ${MPI4PY_LIBMPI:-} ]] &&
    hpc_train_prefix=$(command -v mpirun) && hpc_train_prefix=${hpc_train_prefix%/bin/mpirun} &&
    [[ -d $hpc_train_prefix/conda-meta && -e $hpc_train_prefix/lib/libmpi.so ]]; then
    export {MPI4PY,HPC_TRAIN}_LIBMPI=$hpc_train_prefix/lib/libmpi.so
fi

PATH=$hpc_train_venv/bin:$PATH
export PATH
