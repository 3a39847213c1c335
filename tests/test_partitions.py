"""Partitions deal every sample once, in the shapes that the papers describe."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fedsweep.trainables.data.dataset import Data, Samples
from fedsweep.trainables.data.generated import hyperplane, spectrum, synthetic
from fedsweep.trainables.data.partitions import PARTITIONS, from_function
from fedsweep.trainables.errors import InputError


def labelled(per_class, classes=10):
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(classes), per_class))
    return Data(Samples(np.zeros((len(y), 1)), y), classes=tuple(map(str, range(classes))))


def split(name, data, nodes, seed=0, **options):
    return PARTITIONS[name](data, nodes, np.random.default_rng(seed), **options)


def labels_held(data, parts):
    return Counter(len(set(data.train.y[rows])) for rows in parts)


@pytest.mark.parametrize("nodes", [1, 7, 10_000])
@pytest.mark.parametrize("name", PARTITIONS)
def test_every_sample_goes_to_one_node(name, nodes):
    data = replace(hyperplane(samples=500, features=3), owners=np.arange(-1, 499) % nodes)
    parts = split(name, data, nodes)
    assert len(parts) == nodes and all(rows.dtype == np.int64 for rows in parts)
    assert sorted(np.concatenate(parts)) == list(range(500))
    assert all(map(np.array_equal, parts, split(name, data, nodes)))


def test_the_perceptron_partitions():
    data = hyperplane()
    slabs = split("slabs", data, 16)
    assert labels_held(data, slabs) == {1: 15, 2: 1}
    assert min(map(len, slabs)) < 20 and 1500 < max(map(len, slabs)) < 2300
    distance = data.train.x @ data.separator
    position = 16 * (distance - distance.min()) / np.ptp(distance)
    assert all(np.abs(position[rows] - node - 0.5).max() <= 0.5 for node, rows in enumerate(slabs))
    assert [len(rows) for rows in split("even", data, 16)] == [625] * 16
    assert [len(rows) for rows in split("single", data, 16)] == [10_000] + [0] * 15
    assert split("contiguous", data, 16)[1].tolist() == list(range(625, 1250))


def test_rotated_shards_give_ten_nodes_a_second_label():
    data = labelled(5000)
    assert labels_held(data, split("shards", data, 20)) == {1: 20}
    assert labels_held(data, split("shards", data, 20, rotate=True)) == {1: 10, 2: 10}


@pytest.mark.parametrize("per_node", [1, 2, 3, 7, 10])
@pytest.mark.parametrize("sizes", ["equal", "power_law"])
def test_each_node_holds_as_many_labels_as_asked(per_node, sizes):
    data = labelled(2100)
    parts = split("labels", data, 100, per_node=per_node, sizes=sizes)
    assert labels_held(data, parts) == {per_node: 100}
    lengths = [len(rows) for rows in parts]
    assert set(lengths) == {210} if sizes == "equal" else max(lengths) > 5 * np.median(lengths)


def test_power_law_sizes_fall_with_rank():
    sizes = sorted(map(len, split("power_law", labelled(5000), 20, exponent=1.5)), reverse=True)
    shares = np.arange(1, 21) ** -1.5
    np.testing.assert_allclose(sizes, 1 + 49_980 * shares / shares.sum(), atol=1)


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_dirichlet_shares_have_the_right_variance(alpha):
    data = labelled(1000, classes=200)
    parts = split("dirichlet", data, 10, alpha=alpha)
    shares = np.array([np.bincount(data.train.y[rows], minlength=200) for rows in parts]) / 1000
    assert shares.var() == pytest.approx(0.09 / (10 * alpha + 1), rel=0.15)


def test_the_natural_split_follows_the_owners():
    data = synthetic(nodes=5)
    assert [set(data.owners[rows]) for rows in split("natural", data, 5)] == [{n} for n in range(5)]


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("slabs", labelled(5), {}, "hyperplane"),
        ("natural", labelled(5), {}, "`node` column"),
        ("natural", synthetic(nodes=5), {}, "Set nodes: 5"),
        ("labels", labelled(5), {"per_node": 11}, "from 1 to 10"),
        ("labels", labelled(5), {}, "cannot hold all 10"),
        ("dirichlet", labelled(5), {"alpha": 0}, "alpha"),
        ("dirichlet", Data(Samples(np.zeros((50, 1)), np.arange(50.0))), {}, "one class a sample"),
        ("shards", spectrum(samples=5), {}, "needs labels"),
    ],
)
def test_a_partition_that_cannot_work_is_refused(name, data, options, message):
    with pytest.raises(InputError, match=message):
        split(name, data, 4, **options)


def test_a_users_partition_cannot_disturb_the_labels():
    def mine(labels, nodes, rng):
        labels[:] = 0
        return {2: {5, 4}, 0: range(2), 1: []}

    data = labelled(1)
    parts = from_function(mine, data, 3, np.random.default_rng(0))
    assert [rows.tolist() for rows in parts] == [[0, 1], [], [4, 5]]
    assert all(rows.dtype == np.int64 for rows in parts) and data.train.y.any()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "not NoneType"),
        ([[0]], "returned 1"),
        ([[0], [1.0]], "node 1 got float64"),
        ([[True, False], [1]], "node 0 got bool"),
        ([[0], [10]], "from 0 to 9"),
        ([[-1], [1]], "from 0 to 9"),
        ([[], []], "empty"),
    ],
)
def test_a_users_bad_partition_is_refused(result, message):
    with pytest.raises(InputError, match=message):
        from_function(lambda *_: result, labelled(1), 2, np.random.default_rng(0))
