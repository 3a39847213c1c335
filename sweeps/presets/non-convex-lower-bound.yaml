# The non-convex instance on which no stepsize from 2/LK to 1/L converges.
name: non-convex-lower-bound
problem: non_convex_lower_bound
rounds: 100
local_steps: [2, 5, 10, 20]
stepsize: {start: 0.01, stop: 1.0, step: 0.01}
seeds: [0]
dtype: float64
