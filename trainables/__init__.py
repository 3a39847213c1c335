"""What is trained and how: data, problems, algorithms and the round.

Plain PyTorch with relative imports, so this folder also runs from a checkout that has only torch.
"""
