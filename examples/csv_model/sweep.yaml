# Your own model on a table. spirals.csv is made up: three spirals, of which each site sees a part.
name: spirals
data: {name: csv, path: spirals.csv, label: arm, node: site}
model: {name: model.py:make_model, hidden: 32}
loss: cross_entropy
rounds: 300
batch_size: 8
local_steps: [1, 5, 20]
stepsize: [0.03, 0.1, 0.2, 0.3, 0.5, 1, 2]
