# Local SGD beside Minibatch SGD, FedProx, SCAFFOLD and server optimizers, each at its best stepsize.
name: comparison
data: {name: hyperplane}
model: {name: linear, bias: false}
loss: squared_hinge
nodes: 16
partition: slabs
weights: equal
algorithm: [local_sgd, minibatch_sgd, fedprox, scaffold, server_momentum, server_nesterov, server_adam]
rounds: 500
batch_size: 1
local_steps: [1, 5, 20]
stepsize: [0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2]
