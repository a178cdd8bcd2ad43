# hpc-train study active jobs/campaign_airfoil.yaml --study_dir studies/airfoil
# It needs OpenFOAM. openfoam/README.md describes these airfoils.
cases:
  Re: {low: 20, high: 400, log: true}
  alpha: {low: -4, high: 12}
  thickness: {low: 0.08, high: 0.2}
  camber: {low: 0, high: 0.06}
solver:
  prepare: [python3, openfoam/prepare_case.py, airfoil]
  run: [simpleFoam]
  format: openfoam
  timeout: "00:05:00"
initial_cases: 16
cases_per_round: 8
max_cases: 48
time_budget: 30    # Of each round's training.
