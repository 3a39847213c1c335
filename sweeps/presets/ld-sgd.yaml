# LD-SGD: local steps save traffic without a server, and a sparser graph leaves the nodes further apart.
name: ld-sgd
data: {name: hyperplane}
model: {name: linear, bias: false}
loss: squared_hinge
nodes: 16
partition: slabs
weights: equal
algorithm:
  - {name: ld_sgd, graph: ring}
  - {name: ld_sgd, graph: ring, halve_every: 250}
  - {name: ld_sgd, graph: torus}
  - {name: ld_sgd, graph: complete}
rounds: 1000
batch_size: 1
local_steps: [1, 5, 20]
stepsize: {start: 0.01, stop: 0.25, step: 0.01}
evaluate: {drift: true}
