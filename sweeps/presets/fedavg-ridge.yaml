# FedAvg with K > 1 and a constant stepsize misses the optimum; a decaying stepsize does not (Li et al.).
name: fedavg-ridge
problem: tridiagonal_ridge
algorithm: [fedavg, {name: fedavg, decay: step, gamma: 1000}]
rounds: 10000
local_steps: [1, 5, 10]
stepsize: 0.4
seeds: [0]
dtype: float64
