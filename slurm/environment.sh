# Source this from bash to use the checkout's .venv, with an MPI on PATH.
# MPI_MODULE names the module to load where there is no system MPI; the usual names are tried.

hpc_train_has_mpi() { command -v mpirun >/dev/null && command -v mpicxx >/dev/null; }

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

PATH=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv/bin:$PATH
export PATH
