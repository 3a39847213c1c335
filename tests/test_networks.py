"""Every kind of module, on every path, against plain autograd."""

import pytest
from made_modules import KINDS
from network_checks import assert_trains_as_plain, network


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("lanes", [1, 3], ids=["alone", "stacked"])
@pytest.mark.parametrize("kind", KINDS)
def test_trains_as_plain_autograd_does(kind, lanes):
    make, shape, stacks, pools, cuts = KINDS[kind]
    problem = network(make, shape, lanes=lanes)
    assert_trains_as_plain(problem, make)
    slots = problem._layout.weights + problem._layout.buffers
    assert (problem._stacks, problem.pool > 0, any(slot.cut for slot in slots)) == (stacks, pools, cuts)
