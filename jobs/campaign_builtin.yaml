# hpc-train study active jobs/campaign_builtin.yaml --study_dir studies/builtin
# Without a `solver` section, the built-in solver computes flows round NACA sections on a grid.
cases:
  Re: {low: 5, high: 40, log: true}
  alpha: {low: -10, high: 20}
  thickness: {low: 0.12, high: 0.3}
max_cases: 32
time_budget: 20
