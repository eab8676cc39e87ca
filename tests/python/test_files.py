""".npy files as operands and as the output."""

import numpy as np
import pytest
from support import (
    DTYPES,
    TINY,
    TRANSFORM,
    KiB,
    assert_same,
    assert_within_budgets,
    budget,
    integers,
    save_all,
    transform_operands,
    transformed,
)

import einfold


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_order_and_byte_order_is_read(dtype, rng, tmp_path):
    a = integers(rng, (7, 5), dtype)
    paths = save_all(tmp_path, [np.asfortranarray(a), a.astype(dtype.newbyteorder())])
    einfold.einsum("ij,kj", paths[0], str(paths[1]), out=tmp_path / "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), np.einsum("ij,kj", a, a))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_the_format_is_read(version, rng, tmp_path):
    a = integers(rng, (7, 5))
    with (tmp_path / "é a.npy").open("wb") as file:
        np.lib.format.write_array(file, a, version)
    assert_same(einfold.einsum("ji", tmp_path / "é a.npy"), a.T)


def test_files_may_exceed_both_budgets(devices, rng, tmp_path):
    operands = transform_operands(rng, 48)
    options = {"host_memory": 128 * KiB, **budget(devices, 128 * KiB)}
    out = tmp_path / "out.npy"
    assert einfold.einsum(TRANSFORM, *save_all(tmp_path, operands), out=out, **options) is out
    assert_same(np.load(out), transformed(operands))
    assert_within_budgets(options)


def test_memory_maps_are_operands_and_outputs(rng, tmp_path):
    a = integers(rng, (90, 90))
    mapped = np.load(save_all(tmp_path, [a])[0], mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", a.dtype, a.shape)
    assert einfold.einsum("ij,jk", mapped, mapped, out=out, **TINY) is out
    assert_same(np.load(tmp_path / "out.npy"), a @ a)


def test_a_file_that_changes_between_calls_is_read_again(rng, tmp_path):
    for a in (integers(rng, (4, 4)), integers(rng, (4, 4), ">f8"), integers(rng, (4, 4), "i2").T):
        assert np.array_equal(einfold.einsum("ji", *save_all(tmp_path, [a])), a.T)


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    (target,) = save_all(tmp_path, [np.zeros(1)])
    target.chmod(0o600)
    (tmp_path / "link.npy").symlink_to(target)
    einfold.einsum("i", np.ones(3), out=tmp_path / "link.npy")
    assert_same(np.load(target), np.ones(3))
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_link_to_an_output_that_does_not_exist_yet_is_followed(tmp_path):
    (tmp_path / "link.npy").symlink_to("target.npy")
    einfold.einsum("i", np.ones(3), out=tmp_path / "link.npy")
    assert_same(np.load(tmp_path / "target.npy"), np.ones(3))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data[:40], "damaged"),
        (lambda data: b"", r"not a \.npy file"),
        (lambda data: b"PK\3\4" + data, "zip archive"),
    ],
)
def test_a_damaged_file_is_named(damage, message, tmp_path):
    (path,) = save_all(tmp_path, [np.ones(5)])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        einfold.einsum("i", path)


def test_pickles_are_never_loaded(tmp_path):
    with pytest.raises(TypeError, match="pickled"):
        einfold.einsum("i", *save_all(tmp_path, [np.array([None])]))


def test_an_output_that_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        einfold.einsum("i", np.ones(3), out=tmp_path / "absent" / "out.npy")
    with pytest.raises(ValueError, match="path is empty"):
        einfold.einsum("i", np.ones(3), out="")
    with pytest.raises(ValueError, match="not a regular file"):
        einfold.einsum("i", np.ones(3), out=tmp_path)
