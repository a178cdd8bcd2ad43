# Several terms, balanced as the run goes: uncertainty, gradnorm or relobralo.
data_dir: data
run_dir: runs/balanced
losses: {huber: 1, hinged: 1, continuity: 0.1, monotonicity: 0.1}
loss_args: {huber_delta: 0.05}
aggregator: relobralo
aggregator_args: {temperature: 1}
