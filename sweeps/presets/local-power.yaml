# LocalPower: K local steps cut the rounds of distributed PCA down to an error floor, which decay removes.
name: local-power
problem: {name: pca, components: 5}
data: {name: spectrum}  # or {name: libsvm, path: ...}
nodes: 4
algorithm:
  - {name: local_power, align: none}
  - {name: local_power, align: sign}
  - {name: local_power, align: procrustes}
  - {name: local_power, align: procrustes, halve: true}
rounds: 100
local_steps: [1, 2, 4, 8]
dtype: float64
