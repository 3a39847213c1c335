# The ResNet experiment, cut to about an hour on 2 cores: 1,000 images and an eighth of the width.
name: cifar10-small
data: {name: cifar10, samples: 1000, test_samples: 1000}  # or {name: image_folder, path: ..., samples: ...}
model: {name: resnet18, width: 8}
loss: cross_entropy
nodes: 20
partition: {name: shards, rotate: true}
weights: equal
rounds: 3000
batch_size: 8
local_steps: [1, 2, 5, 10, 20]
stepsize: 0.02  # The best over all K of 0.02, 0.05, 0.1 and 0.2, after 150 rounds.
seeds: [0, 1, 2]
