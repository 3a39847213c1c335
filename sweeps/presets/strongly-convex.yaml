# The strongly convex perceptron at the theorem's stepsize 1/L: the error falls as exp(-T), under its bound.
name: strongly-convex
problem: {name: strongly_convex_perceptron, mu: 0.1}
data: {name: hyperplane, margin: 0.1}  # Without a margin the optimum is so long that mu's term hides the loss.
nodes: 16
partition: slabs
weights: equal
rounds: 1000
batch_size: 1
local_steps: [1, 2, 5, 10, 20]
stepsize: {theorem: strongly_convex}
dtype: float64
