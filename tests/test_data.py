"""Generated data, data factories and targets."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from fedsweep.trainables.data.dataset import Data, Samples
from fedsweep.trainables.data.factories import from_factory
from fedsweep.trainables.data.generated import hyperplane, spectrum, synthetic
from fedsweep.trainables.data.targets import prepare_targets
from fedsweep.trainables.errors import InputError

X, Y = np.arange(12.0).reshape(6, 2), np.array([0, 2, 0, 2, 2, 0])
SET = TensorDataset(torch.tensor(X), torch.tensor(Y))


def test_the_hyperplane_labels_its_points_with_a_margin():
    data = hyperplane(samples=2000, features=20, margin=0.1, seed=3)
    assert np.linalg.norm(data.separator) == pytest.approx(1)
    assert ((2 * data.train.y - 1) * (data.train.x @ data.separator)).min() == pytest.approx(0.101, abs=0.001)
    assert np.abs(data.train.x).max() <= 1 and data.train.x.var() == pytest.approx(1 / 3, rel=0.03)
    assert not np.array_equal(data.separator, hyperplane(samples=1, features=20, seed=4).separator)


def test_synthetic_follows_its_definition():
    data = synthetic(alpha=0, beta=2, nodes=100)
    nodes = [data.train.x[data.owners == node] for node in range(100)]
    assert min(map(len, nodes)) >= 50 and set(data.train.y) == set(range(10))
    assert_allclose(
        np.concatenate([x - x.mean(0) for x in nodes]).var(0), np.arange(1, 61) ** -1.2, rtol=0.05
    )
    assert np.std([x.mean() for x in nodes]) == pytest.approx(2, rel=0.2)
    assert_array_equal(data.train.y, synthetic(alpha=5, beta=2, nodes=100).train.y)


def test_the_spectrum_decays():
    x = spectrum(samples=50_000, features=6, decay=0.5).train.x
    assert_allclose(np.linalg.eigvalsh(x.T @ x / len(x))[::-1], 0.5 ** np.arange(6), rtol=0.03)


@pytest.mark.parametrize(
    "options", [{"samples": 10**12}, {"features": 0}, {"margin": 5}, {"margin": np.nan}, {"seed": -1}]
)
def test_impossible_generated_data_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        hyperplane(**options)


@pytest.mark.parametrize(
    "value",
    [
        (X, Y),
        [X, Y],
        (X.tolist(), Y.tolist()),
        (torch.tensor(X, requires_grad=True), torch.tensor(Y, dtype=torch.int32)),
        (pd.DataFrame(X).astype({0: "Int64"}), pd.DataFrame(Y)),
        (np.asfortranarray(X).astype(">f8"), Y.astype(float)),
        (X, np.eye(3)[Y]),
        SET,
        {"train": SET},
    ],
)
def test_every_form_of_one_data_set_gives_the_same_arrays(value):
    data = prepare_targets(from_factory(value), "classes")
    assert_array_equal(data.train.x, X, strict=True)
    assert_array_equal(data.train.y, Y, strict=True)
    assert data.train.x.flags.c_contiguous
    assert (data.classes, data.test, data.owners) == (("0", "1", "2"), None, None)


def test_a_tuple_is_train_and_test_and_a_list_is_nodes():
    first, rest = (X[:2], Y[:2]), Subset(SET, range(2, 6))
    for value in [(first, rest), {"train": first, "test": rest}]:
        data = from_factory(value)
        assert (len(data.train), len(data.test), data.owners) == (2, 4, None)
    for value in [[first, rest], ([first, rest], SET), {"train": [first, rest], "test": [first, rest]}]:
        data = from_factory(value)
        assert data.owners.tolist() == [0, 0, 1, 1, 1, 1]
        assert_array_equal(data.train.x, X)
    assert_array_equal(data.test.x, X)


def test_token_sequences_keep_their_numbers():
    tokens = np.array([[3, 9, 4], [4, 3, 9]], np.uint8)
    for task in ("classes", "any"):
        data = prepare_targets(from_factory((tokens, tokens)), task)
        assert_array_equal([data.train.x, data.train.y], np.int64([tokens, tokens]), strict=True)
        assert len(data.classes) == 10


def test_pil_images_stay_bytes_and_are_standardized():
    class Pictures(Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, row):
            return Image.new("RGB", (5, 4), (10 * row, 20 * row, 7)), row

    data = from_factory(Pictures())
    assert (data.train.x.shape, data.train.x.dtype) == ((2, 3, 4, 5), np.uint8)
    assert_allclose(np.squeeze(data.standardize), [[5, 10, 7], [0.2, 0.1, 1]])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, r"NoneType. Return \(x, y\)"),
        ((X, X, Y, Y), "tuple of length 4"),
        ({"x": X, "y": Y}, "keys"),
        (DataLoader(SET), "dataset"),
        ((X, Y[:5]), "6 inputs and 5 targets"),
        ((np.where(X == 7, np.nan, X), Y), "sample 3"),
        (([[1, 2], [3], [4]], [0, 1, 0]), "differ in shape"),
        ((X, ["a"] * 5 + [None]), "targets"),
        ((X.astype(str), Y), "text"),
        (((X, Y), (X[:, :1], Y)), "differ in shape"),
        ((X[:0], Y[:0]), "no samples"),
        (TensorDataset(torch.ones(3, 2)), "not a pair"),
    ],
)
def test_a_bad_return_is_refused(value, message):
    with pytest.raises(InputError, match=message):
        from_factory(value)


def from_file(y, test=None):
    return Data(
        *(Samples(np.zeros((len(part), 1)), np.array(part)) for part in (y, test) if part is not None)
    )


@pytest.mark.parametrize(
    ("low", "high"), [(-1, 1), (0, 1), (1, 2), (2.0, 10.0), ("no", "yes"), (False, True)]
)
def test_every_spelling_of_two_labels_gives_the_same_classes(low, high):
    data = prepare_targets(from_file([high, low, high], [high]), "classes")
    assert_array_equal(data.train.y, np.array([1, 0, 1]), strict=True)
    assert data.test.y.tolist() == [1] and len(data.classes) == 2


def test_values_are_float_columns():
    assert_array_equal(prepare_targets(from_file([3, 5]), "values").train.y, [[3.0], [5.0]], strict=True)
    plane = hyperplane(samples=9)
    assert_array_equal(
        prepare_targets(plane, "values").train.y[:, 0], np.sign(plane.train.x @ plane.separator)
    )
    digits = synthetic(nodes=1)
    assert_array_equal(prepare_targets(digits, "values").train.y, np.eye(10)[digits.train.y])


@pytest.mark.parametrize(
    ("given", "kept", "classes"),
    [
        ([-1, 1], [-1.0, 1.0], ()),
        ([0.0, 1.0], [0.0, 1.0], ()),
        ([1, 0], [1, 0], ("0", "1")),
        (["b", "a"], [1, 0], ("a", "b")),
    ],
)
def test_a_users_loss_gets_numbers_as_given(given, kept, classes):
    data = prepare_targets(from_file(given), "any")
    assert_array_equal(data.train.y, kept, strict=True)
    assert data.classes == classes


@pytest.mark.parametrize(
    ("data", "task", "message"),
    [
        (from_file([0.5, 1]), "classes", "mse"),
        (from_file(range(100)), "classes", "mse"),
        (from_file([0, 1], [-1, 1]), "classes", "test labels"),
        (from_file(["a", "b"]), "values", "text"),
        (spectrum(samples=3), "values", "`label`"),
    ],
)
def test_targets_that_do_not_suit_the_loss_are_refused(data, task, message):
    with pytest.raises(InputError, match=message):
        prepare_targets(data, task)
