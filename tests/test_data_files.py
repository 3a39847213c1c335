"""Tables and array files, as people save them, give the clean result or an error that names the place."""

import bz2

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fedsweep.trainables.data.arrayfiles import libsvm, npz
from fedsweep.trainables.data.tables import csv, parquet
from fedsweep.trainables.data.targets import prepare_targets
from fedsweep.trainables.errors import InputError

CLEAN = "a,b,y\n0.1,2,1\n-1234.5,4,0\n0.30000000000000004,0,1\n"
FRAME = pd.DataFrame({"a": [0.1, -1234.5, 0.1 + 0.2], "b": [2, 4, 0], "y": [1, 0, 1]})
X, Y = FRAME[["a", "b"]].to_numpy(), FRAME["y"].to_numpy()


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def assert_clean(data):
    data = prepare_targets(data, "classes")
    assert_array_equal(data.train.x, X, strict=True)
    assert_array_equal(data.train.y, Y, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("-1234.5", '"-1,234.5"'),
        "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("1\n", "1,\n"),
        CLEAN.replace(",1\n", ",yes\n").replace(",0\n", ",no\n"),
        CLEAN.replace(",1\n", ",+1\n").replace(",0\n", ",-1.0\n"),
        FRAME.to_csv(),
        FRAME.reset_index(names="Unnamed: 0").to_csv(quoting=1),
    ],
)
def test_a_table_as_people_save_it(save, text):
    assert_clean(csv(path=save(text), label="y"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,y\n1,0\n\n,1\n", "line 4, column 'a': '' is not a value"),
        ("a,y\n1,0\ninf,1\n", "line 3, column 'a'"),
        ("a,y\n1,0\n1e999,1\n", "line 3, column 'a'"),
        ("a,y\n1,cat\n2,\n", "line 3, column 'y'"),
        ("a,y\n1,0\n2,1\n3,l\n", "line 4, column 'y'"),
        ("a,y\n1,cat\n2,Cat\n", "both 'cat' and 'Cat'"),
        ("a,city,y\n1,Oslo,0\n", "column 'city': 'Oslo' is text.*`drop`"),
        ("a;y\n1,234;0\n", "line 2, column 'a'.*`decimal"),
        ("a;y\n1.234;0\n", "line 2, column 'a'.*`decimal"),
        ("a;y\n1.5;0\n2.5;0\n1,5;1\n", "line 4, column 'a'"),
        ("a,a,y\n1,2,0\n", r"named \['a'\]"),
        ("a,y\n1,0\n1,5,0\n", "line 3: has 3 cells"),
        ("a,y\n1,0\n1\n", "line 3: has 1 cells"),
        ('a,y\n1,"cat\n2,dog\n', "line 2: a quote"),
        ("1.5,0\n2.5,1\n", "header: false"),
        ("a,Y\n1,0\n", "Did you mean 'Y'"),
        ("a,y\n", "no rows"),
        ("", "no rows"),
        ("a,y\n1,é\n".encode("latin-1"), "UTF-8"),
    ],
)
def test_an_ambiguous_table_names_the_place(save, text, message):
    with pytest.raises(InputError, match=message):
        csv(path=save(text), label="y")


def test_options_settle_what_is_ambiguous(save):
    assert csv(path=save("a;b\n1,234;5\n"), decimal=",").train.x.tolist() == [[1.234, 5]]
    assert csv(path=save("a;b\n1,234;5\n"), decimal=".").train.x.tolist() == [[1234, 5]]
    assert_clean(csv(path=save(CLEAN.partition("\n")[2]), header=False, label=3))


def test_columns_take_their_roles(save):
    train = save("id,site,a,flag,same,y\nx,s10,1,True,5,0.5\n,s9,3,False,5,1.5\n")
    test = save("y,same,flag,a\n2,6,TRUE,4\n", "test.csv")
    data = csv(path=train, test_path=test, label="y", node="site", drop="id", standardize=True)
    assert_allclose(data.train.x, [[-1, 1, 0], [1, -1, 0]])
    assert_allclose(data.test.x, [[2, 1, 1]])
    assert (data.owners.tolist(), data.train.y.tolist()) == ([1, 0], [0.5, 1.5])
    assert csv(path=save(CLEAN), label=["y", "b"]).train.y.tolist() == [[1, 2], [0, 4], [1, 0]]
    assert csv(path=save(CLEAN)).train.y.shape == (3, 0)


@pytest.mark.parametrize("other", ["Malmo\u0308", "MALMÖ", "Malmö."])
def test_a_node_spelled_in_two_ways_is_not_split(save, other):
    with pytest.raises(InputError, match="line 3, column 'site'"):
        csv(path=save(f"site,a\nMalmö,1\n{other},2\n"), node="site")


def test_parquet(tmp_path, save):
    path = tmp_path / "table.parquet"
    frame = FRAME.assign(y=pd.Categorical(["yes", "no", "yes"])).set_axis(pd.Index([7, 3, 7], name="site"))
    frame.to_parquet(path)
    assert_clean(parquet(path=path, label="y"))
    assert parquet(path=path, label="y", node="site").owners.tolist() == [1, 0, 1]
    FRAME.assign(b=pd.array([1, None, 2])).to_parquet(path)
    with pytest.raises(InputError, match="row 2, column 'b'"):
        parquet(path=path, label="y")
    with pytest.raises(InputError, match="Parquet"):
        parquet(path=save(CLEAN))


def test_npz(tmp_path, save):
    path = tmp_path / "arrays.npz"
    np.savez(path, X_train=X, y_train=Y + 1, test_x=X[:1], test_y=Y[:1] + 1, node=["b", "a", "b"])
    data = npz(path=path)
    assert_clean(data)
    assert (len(data.test), data.owners.tolist()) == (1, [1, 0, 1])
    for arrays, message in [({"a": X}, r"\['a'\]"), ({"x": np.array([None])}, "plain arrays")]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=message):
            npz(path=path)
    with pytest.raises(InputError, match="savez"):
        npz(path=save(CLEAN))


def test_libsvm(save):
    text = "+1 1:0.1 2:2\n-1 1:-1234.5 2:4 \n\n+1 1:0.30000000000000004\n"
    assert_clean(libsvm(path=save("\ufeff" + text.replace("\n", "\r\n"))))
    assert_clean(libsvm(path=save(bz2.compress(text.encode()), "a.bz2")))
    data = libsvm(path=save(text), test_path=save("1 3:7\n", "test"), features=4)
    assert (data.train.x.shape, data.test.x.tolist()) == ((3, 4), [[0, 0, 7, 0]])
    for bad, message in [(text + "1 1:0,5\n", "line 5"), ("1 900000000:1\n", "limit"), ("", "holds no")]:
        with pytest.raises(InputError, match=message):
            libsvm(path=save(bad))
