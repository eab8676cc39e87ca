"""Masks, units, labels and other operators are honoured or refused at every way in."""

import numpy as np
import pytest
from support import assert_same

import einfold
import einfold.numpy as enp
from einfold import linalg

A = np.array([[4.0, 1], [1, 3]])

ENTRIES = {
    "einsum": lambda x: einfold.einsum("ij->ji", x),
    "second operand": lambda x: einfold.tensordot(A, x, 1),
    "plan": lambda x: einfold.plan("ij->ji", A)(x),
    "conjugated": lambda x: einfold.contract("ij", x, qualifiers=[{"is_conjugate": 1}]),
    "inv": linalg.inv,
    "lstsq": lambda x: linalg.lstsq(A, x)[0],
    "decompose": lambda x: einfold.decompose("ij->ix,xj", x)[1],
    "asarray": enp.asarray,
    "sum": enp.sum,
    "ufunc": enp.sqrt,
    "operator": lambda x: enp.asarray(A) + x,
    "keyword": lambda x: enp.average(A, weights=x),
    "stack": lambda x: enp.stack([A, x]),
    "list": lambda x: einfold.einsum("aij->ij", [A, x]),
    "full": lambda x: enp.full((2, 2), x),
    "array's linalg": enp.linalg.inv,
}


def masked(mask):
    return np.ma.array(A, mask=mask)


def with_pint(unit):
    return pytest.importorskip("pint").Quantity(A.copy(), unit)


def with_astropy(unit):
    return pytest.importorskip("astropy.units").Quantity(A, unit)


def in_xarray(x, **more):
    return pytest.importorskip("xarray").DataArray(x, **more)


def in_dask(x):
    return pytest.importorskip("dask.array").from_array(x, chunks=1)


MASK = [[0, 1], [0, 0]]
REFUSED = {
    "masked": (lambda: masked(MASK), "masked elements"),
    "masked in dask": (lambda: in_dask(masked(MASK)), "masked elements"),
    "masked rows": (lambda: list(masked(MASK)), "masked elements"),
    "masked in lists": (lambda: [[4, np.ma.masked], [1, 3]], "masked elements"),
    "astropy's masked": (
        lambda: pytest.importorskip("astropy.utils.masked").Masked(A, mask=MASK),
        "masked elements",
    ),
    "pint": (lambda: with_pint("km"), "unit 'kilometer'"),
    "pint in xarray": (lambda: in_xarray(with_pint("km")), "unit 'kilometer'"),
    "astropy": (lambda: with_astropy("km/m"), "unit 'km / m'"),
    "astropy's rows": (lambda: list(with_astropy("deg")), "unit 'deg'"),
}
PLAIN = {
    "nothing masked": lambda: masked(False),
    "pint": lambda: with_pint(""),
    "astropy": lambda: with_astropy(""),
    "matrix": lambda: A.view(np.matrix),
    "pandas": lambda: pytest.importorskip("pandas").DataFrame(A, columns=["unit", "units"]),
    "xarray": lambda: in_xarray(A, attrs={"units": "m"}),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_no_mask_or_unit_is_stripped(kind):
    make, message = REFUSED[kind]
    x = make()
    for name, entry in ENTRIES.items():
        with pytest.raises((TypeError, ValueError), match=message):
            entry(x)
            pytest.fail(f"{name} took it")


@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
@pytest.mark.parametrize("kind", PLAIN)
def test_a_type_that_adds_nothing_is_taken(kind):
    x = PLAIN[kind]()
    for name, entry in ENTRIES.items():
        np.testing.assert_allclose(np.asarray(entry(x)), np.asarray(entry(A)), err_msg=name)


@pytest.mark.parametrize("kind", ["masked", "astropy", "pint"])
def test_an_output_keeps_its_meaning(kind):
    out = REFUSED[kind][0]().copy()
    for write in (
        lambda: einfold.einsum("ij", 2 * A, out=out),
        lambda: linalg.inv(A, out=out),
        lambda: einfold.decompose("ij->ix,xj", A, out=(out, None)),
        lambda: enp.add(A, A, out=out),
        lambda: enp.linalg.inv(A, out=out),
        lambda: enp.copyto(out, enp.asarray(A) * 2),
    ):
        with pytest.raises(TypeError, match=REFUSED[kind][1]):
            write()
    assert_same(np.asarray(getattr(out, "magnitude", out)), A)


def test_missing_values_are_refused_where_their_library_passes_over_them():
    pandas = pytest.importorskip("pandas")
    values = [1.0, None, 3.0]
    series = pandas.Series(values)
    nullable = series.astype("Int64")
    for x in (series, series.to_frame(), nullable, nullable.array, in_xarray(series.to_numpy())):
        for function in (enp.mean, enp.sum, enp.max, enp.std, enp.cumsum, enp.argmax):
            with pytest.raises(ValueError, match="missing values"):
                function(x)
    assert enp.nanmean(series) == enp.mean(series.dropna()) == 2
    assert_same(np.asarray(enp.isnan(series)), np.isnan(series.to_numpy()))
    assert np.isnan(einfold.einsum("i->", series))  # as in NumPy


def test_operands_that_their_library_would_align_are_refused():
    pandas = pytest.importorskip("pandas")
    first, second = (pandas.Series([1.0, 2], index=list(order)) for order in ("ab", "ba"))
    frame = pandas.DataFrame(A, index=["x", "y"], columns=["a", "b"])
    square = in_xarray(A, dims=["x", "y"])
    for call in (
        lambda: enp.add(first, second),
        lambda: enp.clip(first, second),
        lambda: enp.matmul(frame, second),
        lambda: enp.multiply(square, square.T),
        lambda: enp.subtract(square, square.mean("y")),
    ):
        with pytest.raises(ValueError, match="different labels"):
            call()
    for name, operands in (
        ("add", (first, first)),
        ("matmul", (frame, first)),
        ("dot", (first, second)),
        ("subtract", (square, square.mean("x"))),
    ):
        expected = np.asarray(getattr(np, name)(*operands))
        assert_same(np.asarray(getattr(enp, name)(*operands)), expected)


def test_a_matrix_is_refused_where_it_is_no_array():
    matrix, x = A.view(np.matrix), enp.asarray(A)
    for call in (lambda: x * matrix, lambda: matrix * x, lambda: enp.mean(matrix, axis=1)):
        with pytest.raises(TypeError, match=r"numpy\.matrix"):
            call()
    assert_same(np.asarray(x @ matrix), A @ A)
    assert_same(np.asarray(enp.multiply(matrix, x)), A * A)


@pytest.mark.filterwarnings("ignore")
def test_torchs_masked_tensors_are_refused():
    torch = pytest.importorskip("torch")
    x = torch.tensor(A)
    for name in ("einsum", "inv", "asarray"):
        with pytest.raises(TypeError, match="masked, quantized"):
            ENTRIES[name](torch.masked.masked_tensor(x, x > 1))


def test_jax_strips_no_mask():
    ours = pytest.importorskip("einfold.jax")
    for call in (lambda x: ours.einsum("ij", x), ours.eigh, lambda x: ours.solve(A, x)):
        with pytest.raises(TypeError, match="masked elements"):
            call(list(masked(MASK)))
