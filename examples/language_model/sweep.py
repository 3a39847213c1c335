"""A character language model, from Python. Each node holds the documentation of one standard module.

Run it as `python sweep.py`, or with overrides, as in `python sweep.py rounds=20`.
"""

import importlib
import inspect
import sys

import torch
from torch import Tensor, nn

import fedsweep

MODULES = ["argparse", "decimal", "difflib", "inspect", "logging", "statistics", "threading"]
LENGTH = 32


def documentation() -> list[tuple[Tensor, Tensor]]:
    """One (characters, next characters) for each node."""
    nodes = []
    for name in MODULES:
        members = vars(importlib.import_module(name)).values()
        text = " ".join(inspect.getdoc(member) or "" for member in members if callable(member))
        codes = torch.tensor(list(" ".join(text.split()).encode("ascii", "ignore")[:8000]))
        windows = codes.unfold(0, LENGTH + 1, LENGTH)
        nodes.append((windows[:, :-1], windows[:, 1:]))
    return nodes


class CharacterModel(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.embed = nn.Embedding(128, width)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.predict = nn.Linear(width, 128)

    def forward(self, characters: Tensor) -> Tensor:
        return self.predict(self.lstm(self.embed(characters))[0])


def next_character_loss(output: Tensor, target: Tensor) -> Tensor:
    return nn.functional.cross_entropy(output.flatten(0, 1), target.flatten())


if __name__ == "__main__":
    spec = {
        "name": "characters",
        "data": documentation,
        "model": CharacterModel,
        "loss": next_character_loss,
        "rounds": 60,
        "batch_size": 8,
        "local_steps": [1, 5],
        "stepsize": [1, 3, 10, 30],
        "seeds": [0, 1],
    }
    outcome = fedsweep.run(spec, *sys.argv[1:])
    best = outcome.summary.iloc[-1]
    model = CharacterModel()
    model.load_state_dict(
        outcome.state_dict(local_steps=best.local_steps, stepsize=best.best_stepsize, seed=0)
    )
    text = list(b"Return ")
    for _ in range(60):
        text.append(int(model(torch.tensor([text]))[0, -1].softmax(0).multinomial(1)))
    print("The best model writes:", repr(bytes(text).decode()))
