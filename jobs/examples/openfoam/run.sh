#!/usr/bin/env bash
# Solves the cylinder with OpenFOAM, imports it, and compares it with the built-in solver's flow.
#
#   jobs/examples/openfoam/run.sh FOLDER       # a new folder for all that this writes
set -euo pipefail
example=$(cd "$(dirname "$0")" && pwd)
folder=${1:?Name a new folder to work in.}

command -v simpleFoam >/dev/null || {
    echo "OpenFOAM is needed. Load its module, or run: apt-get install openfoam" >&2
    exit 2
}
export WM_PROJECT_DIR=${WM_PROJECT_DIR:-/usr/share/openfoam}  # Debian's package leaves it unset.

mkdir "$folder"
cd "$folder"
cp -r "$example/cylinder" .
for program in blockMesh simpleFoam "foamToVTK -latestTime"; do
    log=cylinder/log.${program%% *}
    $program -case cylinder >"$log" 2>&1 || { tail "$log" >&2; exit 1; }
done
grep "solution converged" cylinder/log.simpleFoam || {
    echo "simpleFoam did not converge. See $folder/cylinder/log.simpleFoam." >&2
    exit 1
}

hpc-train import cylinder imported --format vtk --grid 128x128
hpc-train generate ours --geometry imported/shot_cylinder.h5 --reynolds 20 --train 1 --val 0 --test 0
python "$example/compare.py" imported/shot_cylinder.h5 ours/train/shot000000.h5 --plot comparison.png
