"""Image folders, and the published image sets from small files in their formats. Nothing is downloaded."""

import gzip
import hashlib
import pickle
import shutil
import socket
from urllib.error import URLError

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torchvision import datasets

from fedsweep.trainables.data.images import image_folder
from fedsweep.trainables.data.published import cifar10, fashion_mnist, mnist
from fedsweep.trainables.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 3, 32, 32), np.uint8)
LABELS = np.arange(20) % 10


@pytest.fixture(autouse=True)
def no_network(monkeypatch, tmp_path):
    def refuse(*args, **kwargs):
        raise URLError("no network")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for module in (datasets.mnist, datasets.cifar):
        monkeypatch.setattr(module, "download_and_extract_archive", refuse)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image.transpose(1, 2, 0))).save(
        path, **options
    )


def test_a_folder_with_clutter_gives_its_images(tmp_path):
    for row, name in enumerate(
        ["train/cat/a.png", "train/dog/a.PNG", "train/dog/more/b.bmp", "test/dog/a.png"]
    ):
        save(tmp_path / name, PIXELS[row])
    for name in ["__MACOSX/a.png", "cat/._a.png", "cat/.ipynb_checkpoints/a.png", ".DS_Store", "docs/a.txt"]:
        (tmp_path / "train" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "train" / name).write_text("clutter")
    data = image_folder(path=tmp_path)
    assert (data.classes, data.train.y.tolist(), data.test.y.tolist()) == (("cat", "dog"), [0, 1, 1], [1])
    assert_array_equal(np.concatenate([data.train.x, data.test.x]), PIXELS[:4], strict=True)
    seen = (data.train.x - data.standardize[0]) * data.standardize[1]
    assert_allclose([seen.mean((0, 2, 3)), seen.std((0, 2, 3))], [[0] * 3, [1] * 3], atol=1e-12)
    assert image_folder(path=tmp_path / "train").test is None
    (tmp_path / "train/cat/broken.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        image_folder(path=tmp_path)


def test_modes_and_sizes_may_be_mixed(tmp_path):
    save(tmp_path / "a/0.png", Image.new("L", (8, 8), 50))
    save(tmp_path / "a/1.png", Image.new("I;16", (20, 8), 100 * 257))
    assert image_folder(path=tmp_path).train.x.shape == (2, 1, 8, 8)
    save(tmp_path / "a/2.png", Image.new("RGBA", (8, 12), (0, 0, 0, 0)))
    save(tmp_path / "a/3.gif", Image.new("RGB", (3, 3), (255, 0, 0)))
    x = image_folder(path=tmp_path, size=4).train.x
    colours = np.array([[50] * 3, [100] * 3, [255] * 3, [255, 0, 0]])
    assert_array_equal(x, np.broadcast_to(colours[:, :, None, None], (4, 3, 4, 4)))


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "a/0.png", PIXELS[0], exif=exif)
    assert_array_equal(image_folder(path=tmp_path).train.x[0], np.rot90(PIXELS[0], -1, (1, 2)))


def test_a_subset_is_balanced_and_seeded(tmp_path):
    for row, image in enumerate(PIXELS):
        save(tmp_path / f"{'ab'[row < 5]}/{row}.png", image)
    first, again, other = (image_folder(path=tmp_path, samples=8, seed=seed).train for seed in (0, 0, 1))
    assert np.bincount(first.y).tolist() == [4, 4]
    assert np.array_equal(first.x, again.x) and not np.array_equal(first.x, other.x)
    with pytest.raises(InputError, match="from 1 to 20"):
        image_folder(path=tmp_path, samples=21)


def write_idx(folder, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "t10k"):
        for name, array in {
            "images-idx3": PIXELS[:, 0, :28, :28],
            "labels-idx1": LABELS.astype("u1"),
        }.items():
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            (folder / f"{split}-{name}-ubyte{suffix}").write_bytes(
                gzip.compress(content) if suffix else content
            )


@pytest.mark.parametrize(("inner", "suffix"), [("", ""), ("", ".gz"), ("raw", ""), ("FashionMNIST/raw", "")])
def test_idx_files_are_read_in_place(tmp_path, inner, suffix):
    write_idx(tmp_path / inner, suffix)
    before = set(tmp_path.rglob("*"))
    data = fashion_mnist(path=tmp_path, test_samples=10)
    assert_allclose((data.train.x - data.standardize[0]) * data.standardize[1], PIXELS[:, :1, :28, :28] / 255)
    assert_array_equal(data.train.y, LABELS, strict=True)
    assert sorted(data.test.y) == list(range(10)) and set(tmp_path.rglob("*")) == before
    damaged = tmp_path / inner / f"train-images-idx3-ubyte{suffix}"
    damaged.write_bytes(damaged.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"train-images.*damaged"):
        fashion_mnist(path=tmp_path)


def test_cifar_is_read_from_its_root_folder_or_archive(tmp_path, monkeypatch):
    folder = tmp_path / "root/cifar-10-batches-py"
    folder.mkdir(parents=True)
    content = pickle.dumps(
        {"data": PIXELS.reshape(20, -1), "labels": list(LABELS), "names": list("abcdefghij")}
    )
    for name in ("data_batch_1", "test_batch", "batches.meta"):
        (folder / name).write_bytes(content)
    with pytest.raises(InputError, match="intact"):
        cifar10(path=folder)
    md5 = hashlib.md5(content).hexdigest()
    monkeypatch.setattr(datasets.CIFAR10, "train_list", [["data_batch_1", md5]])
    monkeypatch.setattr(datasets.CIFAR10, "test_list", [["test_batch", md5]])
    monkeypatch.setattr(datasets.CIFAR10, "meta", {"filename": "batches.meta", "key": "names", "md5": md5})
    shutil.make_archive(tmp_path / "cifar-10-python", "gztar", folder.parent)
    before = set(tmp_path.rglob("*"))
    for path in (folder, folder.parent, tmp_path, tmp_path / "cifar-10-python.tar.gz"):
        data = cifar10(path=path)
        assert_array_equal(data.train.x, PIXELS, strict=True)
        assert_array_equal(data.test.y, LABELS, strict=True)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("source", [cifar10, mnist])
def test_missing_data_is_an_input_error_that_leaves_nothing(tmp_path, source):
    with pytest.raises(InputError, match=r"^data.path"):
        source(path=tmp_path)
    with pytest.raises(InputError, match=r"could not be downloaded.*data.path"):
        source()
    assert not list((tmp_path / "cache/fedsweep").iterdir()) and socket.getdefaulttimeout() is None


def test_a_download_happens_once(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(datasets.MNIST, "download", lambda self: write_idx(tmp_path / self.raw_folder))
        first = mnist()
    assert_array_equal(mnist().train.x, first.train.x)
