# The perceptron at the convex theorem's stepsize 1/2L: the weighted average iterate stays under its bound.
name: convex-bound
data: {name: hyperplane, margin: 0.1}
model: {name: linear, bias: false}
loss: squared_hinge
nodes: 16
partition: even
weights: equal
rounds: 2000
batch_size: 1
local_steps: [2, 5, 10, 20]
stepsize: {theorem: convex}
