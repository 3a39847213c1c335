"""Any `nn.Module` as a problem, on the fastest path that is exact for it."""
