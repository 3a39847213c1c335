"""Local SGD as anyone would first write it: one node after the other, with autograd and an optimizer."""

import copy

import torch


def plain_loop(case, module, loss, stepsize, seed):
    """The server's module after the case's rounds, on the case's own minibatches."""
    x, y = torch.tensor(case.data.train.x), torch.tensor(case.data.train.y)
    k, server = case.setting.local_steps, module.double()
    for round in range(case.spec.rounds):
        total = {
            name: torch.zeros_like(value, dtype=torch.float64) for name, value in server.state_dict().items()
        }
        for node, weight in enumerate(case.setting.federation.weights):
            local = copy.deepcopy(server).train()
            optimizer = torch.optim.SGD(local.parameters(), stepsize)
            for step in range(round * k, (round + 1) * k) if case.setting.federation.sizes[node] else ():
                rows = case.batch(seed, node, step)
                optimizer.zero_grad()
                loss(local(x[rows]), y[rows]).backward()
                optimizer.step()
            for name, value in local.state_dict().items():
                total[name] += weight * value.double()
        kinds = server.state_dict()
        server.load_state_dict(
            {n: v if kinds[n].is_floating_point() else v.round() for n, v in total.items()}
        )
    return server.eval()


def squared_hinge(output, target):
    return (1 - (2 * target - 1) * output.squeeze(1)).relu().square().mean()
