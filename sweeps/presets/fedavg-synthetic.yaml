# FedAvg on synthetic(1, 1): rounds to a target loss first fall and then rise with K (Li et al.).
name: fedavg-synthetic
data: {name: synthetic, alpha: 1, beta: 1}
model: linear
loss: cross_entropy
weight_decay: 1e-4
algorithm: {name: fedavg, drawn: 10, scheme: I, decay: round}
rounds: 200
batch_size: 24
local_steps: [1, 5, 20, 50, 200]
target_loss: 1.0
stepsize: [0.03, 0.1, 0.3, 1, 3, 10]
