# The perceptron of Qin et al.: local steps give a linear speed-up in rounds.
name: perceptron
data: {name: hyperplane, samples: 10000, features: 100}
model: {name: linear, bias: false}
loss: squared_hinge
nodes: 16
partition: slabs  # or even, or single
weights: equal
algorithm: local_sgd
rounds: 1000
batch_size: 1
local_steps: [1, 2, 5, 10, 20]
stepsize: {start: 0.01, stop: 0.50, step: 0.01}
seeds: [0, 1, 2]
