"""Stepsize sweeps for Local SGD and federated averaging."""
