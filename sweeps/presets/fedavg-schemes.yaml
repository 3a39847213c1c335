# FedAvg's five ways to draw and average nodes, where node sizes differ widely (Li et al.).
name: fedavg-schemes
data: {name: synthetic, alpha: 1, beta: 1}
model: linear
loss: cross_entropy
weight_decay: 1e-4
algorithm:
  - {name: fedavg, drawn: 10, decay: round, scheme: I}
  - {name: fedavg, drawn: 10, decay: round, scheme: II}
  - {name: fedavg, drawn: 10, decay: round, scheme: transformed_II}
  - {name: fedavg, drawn: 10, decay: round, scheme: original}
  - {name: fedavg, drawn: 10, decay: round, scheme: renormalized}
rounds: 200
batch_size: 24
local_steps: [20]
target_loss: 1.3
stepsize: [0.01, 0.03, 0.1, 0.3, 1, 3, 10]
