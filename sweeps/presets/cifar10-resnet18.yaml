# The ResNet experiment of Qin et al., in full: 456 million node-steps.
name: cifar10-resnet18
data: {name: cifar10}  # or {name: image_folder, path: ...}
model: resnet18
loss: cross_entropy
nodes: 20
partition: {name: shards, rotate: true}
weights: equal
algorithm: local_sgd
rounds: 20000
batch_size: 8
local_steps: [1, 2, 5, 10, 20]
stepsize: {start: 0.01, stop: 0.10, step: 0.01}
seeds: [0, 1, 2]
