# A campaign on a family with a small, hard region. Its solver needs nothing but Python.
#   hpc-train study active jobs/two_cylinders/campaign.yaml --study_dir runs/cylinders
# The cylinders come closer than a quarter of a diameter in 2% of these ranges.
cases:
  stagger: {low: -3, high: 3}
  clearance: {low: 0.05, high: 1.5}
  diameter: {low: 0.5, high: 1}
solver:
  prepare: [python3, solver.py, prepare]
  run: [python3, solver.py, run]
  format: points
initial_cases: 12
validation_cases: 4
cases_per_round: 8
max_cases: 40
max_steps: 600
batch_size: 8
