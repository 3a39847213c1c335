# The cifar10-resnet18 preset with every node in an actor of its own, pinned to a GPU of its own.
# It needs 20 GPUs. With placement.gpus_per_actor=0.25, four actors share each of five.
name: gpu-per-node
data: {name: cifar10}
model: resnet18
loss: cross_entropy
nodes: 20
partition: {name: shards, rotate: true}
weights: equal
rounds: 20000
batch_size: 8
local_steps: [1, 2, 5, 10, 20]
stepsize: {start: 0.01, stop: 0.10, step: 0.01}
placement: {nodes_per_actor: 1, gpus_per_actor: 1}
