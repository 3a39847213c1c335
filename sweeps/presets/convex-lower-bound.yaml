# The convex instance on which local steps do not help: at R = 10, f stays above KL/16T = 1/160.
name: convex-lower-bound
problem: {name: convex_lower_bound, horizon: 10}
rounds: 10
local_steps: [1, 2, 5, 10, 20]
stepsize: {start: 0.1, stop: 1.0, step: 0.1}
seeds: [0]
dtype: float64
