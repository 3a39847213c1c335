# FedAvg on MNIST with two digits a node (Li et al.). It downloads the data once.
name: fedavg-mnist
data: {name: mnist}  # or fashion_mnist
model: linear
loss: cross_entropy
weight_decay: 1e-4
nodes: 100
partition: {name: labels, per_node: 2}
algorithm: {name: fedavg, drawn: 10, scheme: I, decay: round}
rounds: 200
batch_size: 64
local_steps: [5, 50]
stepsize: [0.1, 0.3, 1, 3]
