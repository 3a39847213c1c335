# Your own algorithm beside Local SGD, each at its best stepsize.
name: momentum
data: hyperplane
model: {name: linear, bias: false}
loss: squared_hinge
nodes: 16
partition: slabs
algorithm: [local_sgd, {name: momentum.py:LocalMomentum, beta: 0.5}]
rounds: 300
batch_size: 4
local_steps: [1, 5]
stepsize: {start: 0.05, stop: 1.5, step: 0.05}
