"""Text as people and programs write it: matrices, networks, subscripts and sizes."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, run_command

import einfold

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MATRIX = np.array([[1.5, -2, 3000], [0.25, 5, 6]])
COMPLEX = np.array([[1 + 2j, -3.5 - 4j], [5, 6j]])


@pytest.fixture
def write(tmp_path):
    def to_file(text, encoding="utf-8"):
        (tmp_path / "a.txt").write_bytes(text.encode(encoding))
        return tmp_path / "a.txt"

    return to_file


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";", ", ", "|"])
@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_what_numpy_saves_comes_back_exactly(delimiter, name, rng, tmp_path):
    real = rng.standard_normal((9, 800)) * 10.0 ** rng.integers(-320, 300, (9, 800))
    real[0, :3] = np.nan, np.inf, -np.inf
    for array in (real, real[1:5] + 1j * real[5:], real[:, 0], real[:1, 1].reshape(())):
        np.savetxt(tmp_path / name, np.atleast_1d(array), delimiter=delimiter, header="a\n1 b")
        assert_same(einfold.einsum("...", tmp_path / name), array)


@pytest.mark.parametrize(
    "text",
    [
        "1.5\t-2.0\t3000.0\n0.25\t5.0\t6.0f0\n",
        "   1.5000000e+00  -2.0000000e+00   3.0000000e+03\n   2.5e-01   5.0e+00   6.0e+00\n",
        "   1.5e+00\t  -2.0e+00\t   3.0e+03\t\n   2.5e-01\t   5.0e+00\t   6.0e+00\t\n",
        " 0.15D+01 -0.2d1 0.3+004\n 0.25000 +5. 6\n",
        "1.5,-2,3000\r.25,5,6",
        "1.5,\u22122,3E3,,\n\n  \n0.25 , 5 , 6 # note\n",
        "% by MATLAB\n1.5 -2 3000;\n0.25 5 6;\n",
        "1.5\t\t-2 3000\n\t0.25 \t 5\t6\n",
        'Report\n\n"Column 1","b, c",é\n"1.5","-2","3000"\n"0.25","5","6"\n',
        "sep=;\r\nx;y;z\r\n[m];[s];[kg]\r\n1,5;-2;3000\r\n0,25;5;6\r\n",
        '"1,5",-2,3000\n"0,25",5,6\n',
        "1,5\t-2\t3000\n2,5E-01\t5\t6\n",
        ",0,1,2\n0,1.5,-2,3000\n1,0.25,5,6\n",
        '"","V1","V2","V3"\n"a, b",1.5,-2,3000\n"2",0.25,5,6\n',
        "\tx\ty\tz\nNew York\t1.5\t-2\t3000\nRome\t0.25\t5\t6\n",
        "```csv\n1.5,-2,3000\n0.25,5,6\n```\n",
        " " * 9000 + "1.5 -2" + " " * 40000 + "3000\n#" + "x" * 40000 + "\n0.25 5 6",
    ],
    ids=range(17),
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_ordinary_text_gives_the_same_matrix(text, encoding, write):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    assert_same(einfold.einsum("ij", write(mark + text, encoding)), MATRIX)


@pytest.mark.parametrize(
    "text",
    [
        "1.0 + 2.0im\t-3.5 - 4.0im\n5.0 + 0.0im\t0.0 + 6.0im\n",
        "1 + 2im,-3.5f0 - 4.0f0im\n5 + 0im,0 + 6im\n",
        "1+2i,-3.5-4i\n5,0+6i\n",
        " (1+2j)  (-3.5+-4j)\n5\t6j\n",
        "1.0 +2.0j -3.5 -4.0j\n5.0 +0.0j 0.0 +6.0j\n",
        " (1.0,2.0) ( -3.5 , -4.0D0 )\n (5,0) (0,6)\n",
    ],
)
def test_complex_numbers_are_read_in_every_notation(text, write):
    assert_same(einfold.einsum("ij", write(text)), COMPLEX)


def test_special_values_are_read(write):
    found = einfold.einsum("i", write("NaN -Inf Infinity 1e999 1e-999 true FALSE"))
    assert_same(found, np.array([np.nan, -np.inf, np.inf, np.inf, 0, 1, 0]))
    found = einfold.einsum("i", write("1.0 + Inf*im\n1-Infi\n(1+infj)"))
    assert_same(found.imag, np.array([np.inf, -np.inf, np.inf]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "only words"),
        ("1,2\r\n3,4\r\n5\r\n", "line 3 has 1 number, but line 1 has 2"),
        ("1,2,3\n4,,6\n", "line 2, column 2: the cell is empty"),
        ("n/a,2\n3,4\n", "line 1, column 1: 'n/a' is not a number"),
        ("n/a\n3\n", "line 1, column 1: 'n/a'"),
        ("$1.50\n3\n", r"line 1, column 1: '\$1.50'"),
        ("1,2\n#DIV/0!,4\n", "line 2, column 1: '#DIV/0!'"),
        ("1 2%\n3 4%\n", "'2%' is not a number"),
        ("1 1.#INF\n3 4\n", "'1.#INF' is not a number"),
        ("1,(2)\n3,4\n", r"'\(2\)' is not a number"),
        ("1 2\n3 \x1b[0m\n", r"'\?\[0m'"),
        ("1,234;2\n3;4\n", "line 1: .* decimals or thousands"),
        ("1.234;2,5\n", "comma inside a number on line 1, and a point"),
        ("1.234,5;2\n", "thousands separators"),
        ("1\u00a0234,5;2\n", "no-break spaces"),
        ("1\n2,5\n", "line 2: the comma could mark decimals or a second column"),
        ("\t1\t2\n1\t\t3\n2\t3\t\n", "line 2: its tabs leave other cells empty"),
        ("0,1,2\n0.5,1.0,2.0\n", "the header that pandas writes"),
        ("x,y,z\n1,2,\n3,4,\n", "the header above it names 3 columns"),
        ("x,y\n1,2,3\n4,5,6\n", "the header above it names 2 columns"),
        ("a,b\noops,1\n2,3\n", "line 3 starts with a number, but line 2 with text"),
        ("a,b\nNA,1\nNA,3\n", "line 2, column 1: 'NA'"),
        ("a,b\n$1,1\n$2,3\n", r"line 2, column 1: '\$1'"),
        (",2.5,3.5\n1,5,6\n2,8,9\n", "line 1, column 1: the cell is empty"),
        ("2 3\n1 5 6\n2 8 9\n", "line 2 has 3 numbers, but line 1 has 2"),
        ("# name: a\n 1 2\n\n# name: b\n 3 4\n", "line 4 starts a second of Octave's"),
        ("# name: a\n# ndims: 3\n 2 1 1\n 1\n 2\n", "line 2: Octave writes such an array"),
        ("1" * 5000, "is not a number"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_doubtful_text_is_refused_with_its_cause(text, message, write):
    with pytest.raises(ValueError, match=f"a.txt.*{message}"):
        einfold.einsum("...", write(text))


# What pandas 3.1, R 4.2 and Octave 7.3 wrote, nearly all of it for SQUARE.
SAMPLES = Path(__file__).parent / "fixtures" / "text"
SQUARE = [[1.5, 2.5], [3.5, 4.5]]
EMPTY_ROW, HEADER = "has only empty cells", "line 1 was read as a row, but could be the header"
UNNAMED = "no name for the first column"
LIST = r"as a list. Save \[full\(x\)\]"
VECTORS = {"octave_range_full": [1.0, 3, 5, 7, 9], "r_vector": [1.5, 2.5]}
WARNED = {
    "pandas_nan_row": (SQUARE, f"line 3: this row {EMPTY_ROW}"),
    "pandas_nan_row_first": (SQUARE, f"line 2: this row {EMPTY_ROW}"),
    "pandas_nan_row_tabs": (SQUARE, EMPTY_ROW),
    "pandas_series": ([0, 1.5, 2.5], HEADER),
    "pandas_spaces": ([[0, 1.5, 2.5], [1, 3.5, 4.5]], UNNAMED),
    "pandas_two_levels": ([[7, 1.5, 2.5], [8, 3.5, 4.5]], "second column has no name either"),
    "pandas_unnamed": ([[0, 1], *SQUARE], HEADER),
    "pandas_years_no_index": ([[2019, 2020], *SQUARE], HEADER),
    "pandas_years_numbered_rows": (SQUARE, "line 1 was skipped as the header"),
    "r_csv_years_no_rows": ([[2019, 2020], *SQUARE], HEADER),
    "r_table_words": ([[1, 1.5, 2.5], [2, 3.5, 4.5]], UNNAMED),
    "r_vector_na": ([1.5, 2.5], EMPTY_ROW),
}
REFUSED = {
    "octave_diagonal": LIST,
    "octave_int32": LIST,
    "octave_permutation": LIST,
    "octave_range": LIST,
    "octave_sparse": LIST,
    "pandas_markdown": "Save only the numbers",
    "pandas_named_index_years": "Row labels need a header whose first cell is empty",
    "pandas_nan_row_labelled": "line 3 has 0 numbers",
    "pandas_no_index_label": "names 2 columns",
    "pandas_only_hash_labels": "only words and comments",
    "pandas_series_nan": "line 3, column 1: the cell is empty",
    "r_print_matrix": "line 2, column 1",
    "r_table_na": "line 2, column 2: 'NA' is not a number",
}


@pytest.mark.parametrize("name", sorted(path.stem for path in SAMPLES.glob("*.txt")))
def test_what_programs_write_is_read_or_its_doubt_is_named(name, write):
    path = write((SAMPLES / f"{name}.txt").read_text())  # a warning is given once for each path
    if name in REFUSED:
        with pytest.raises(ValueError, match=REFUSED[name]):
            einfold.einsum("...", path)
    elif name in WARNED:
        with pytest.warns(RuntimeWarning, match=WARNED[name][1]):
            assert_same(einfold.einsum("...", path), np.array(WARNED[name][0]))
    else:
        assert_same(einfold.einsum("...", path), np.array(VECTORS.get(name, SQUARE)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mg,Na,K\n1.5,2.5,3.5\n", [1.5, 2.5, 3.5]),
        (",a,b\n# in metres, of 2020\nx,1.5,2.5\n% 2 rows\ny,3.5,4.5\n", SQUARE),
        ("a,b # metres, seconds\n1.5,2.5\n# a, b\n3.5,4.5\n", SQUARE),
        ("# name: run 1\n# type: float64\n1.5 2.5\n3.5 4.5\n", SQUARE),
        ("a,b,#note\n1.5,2.5\n3.5,4.5\n", SQUARE),
        ('"","#1","#2"\n"x",1.5,2.5\n"y",3.5,4.5\n', SQUARE),
        ("id,a,b\n#x,1.5,2.5\ny,3.5,4.5\n", SQUARE),
        ("Test matrix\n1.0 2 3\n4 5 6\n", [[1.0, 2, 3], [4, 5, 6]]),
        ('"Title"\n"1.5", "2.5"\n"3.5", "4.5"\n', SQUARE),
        ('"x y" # note, 3\n"1.5" # note, 3\n"2.5"\n', [1.5, 2.5]),
        ('   Results of run\n,"x y","b, c"\n0,1.5,2.5\n1,3.5,4.5\n', SQUARE),
        (',a,b\n5" pipe,1.5,2.5\nf(x,3.5,4.5\n', SQUARE),
        ("notes\n" * 200 + "1.5 2.5\n3.5 4.5\n", SQUARE),
        ("0 0\n0.5 1.5\n", [[0, 0], [0.5, 1.5]]),
    ],
)
def test_titles_and_comments_are_not_taken_for_labels(text, expected, write):
    assert_same(einfold.einsum("...", write(text)), np.array(expected))


@pytest.mark.parametrize(("corner", "label"), [("", '"{}" '), ("", "{} "), (",", "% {},")])
def test_labels_are_found_in_lines_of_any_length(corner, label, rng, write):
    rows, quote = rng.random((3, 2000)), '"' * label.startswith('"')
    lines = [corner + label[-1].join(f"{quote}V{i}{quote}" for i in range(1, 2001))]
    lines += [label.format(i) + label[-1].join(map(str, row)) for i, row in enumerate(rows, 1)]
    assert_same(einfold.einsum("ij", write("\n".join(lines))), rows)


@pytest.mark.parametrize(
    ("text", "expected", "doubt"),
    [
        ("Test matrix\n1 2 3\n4 5 6\n", [[1.0, 2, 3], [4, 5, 6]], f"line 1: .*{UNNAMED}"),
        ("1.5,2.5,\n3.5,4.5,\n", SQUARE, "line 1 has an empty cell"),
        ("1.5\t\t2.5\n3.5\t\t4.5\n", SQUARE, "line 1 has an empty cell"),
        ("Author,Bob\nheight,\n1.5,\n2.5,\n", [1.5, 2.5], "line 3 has an empty cell"),
        (",a,b\nx,1.5,2.5\nTotal,3.5,4.5\n", SQUARE, "line 3 .* totals"),
        (",a,b\nx,1.5,2.5\ny,3.5,4.5\nAll,5,7\n", [*SQUARE, [5, 7]], "line 4 .* totals"),
        (",a,b\n0,1.5,2.5\nmean,3.5,4.5\n", SQUARE, "line 3 .* a footer"),
        ("a,b\n1.5,2.5\n3.5,4.5\n% change,9,9\n", SQUARE, "line 4 was skipped as a comment"),
        (",a,b\nx,1.5,2.5\n#y,3,\nz,3.5,4.5\n", SQUARE, "line 3 was skipped as a comment"),
        ("400,450\n1.5,2.5\n3.5,4.5\n", [[400, 450], *SQUARE], HEADER),
    ],
)
def test_what_may_change_the_shape_is_named_in_a_warning(text, expected, doubt, write):
    with pytest.warns(RuntimeWarning, match=doubt):
        assert_same(einfold.einsum("...", write(text)), np.array(expected))


def test_a_spreadsheets_empty_rows_are_skipped_with_a_warning(write):
    with pytest.warns(RuntimeWarning, match=f"line 3: this row {EMPTY_ROW}"):
        assert_same(einfold.einsum("ij", write("1.5,-2,3E3,,\n\n,,,\n0.25,5,6\n,,,\n")), MATRIX)


def test_one_row_or_column_is_a_vector_or_a_matrix_as_the_subscripts_say(write, tmp_path):
    vector = np.array([1.0, 2, 3])
    assert_same(einfold.einsum("ij,j", MATRIX, write("1\n2\n3\n")), MATRIX @ vector)
    assert_same(einfold.einsum("ij", write("1\n2\n3\n")), vector[:, None])
    assert_same(einfold.einsum("ij", write("1 2 3")), vector[None])
    assert_same(einfold.einsum("i", write("4")), np.array([4.0]))
    assert_same(einfold.linalg.solve(np.eye(3), write("1\n2\n3\n")), vector)
    assert_same(einfold.linalg.eigvalsh(write("4")), np.array([4.0]))
    column = write("%%MatrixMarket matrix array real general\n3 1\n1\n2\n3\n")
    assert_same(einfold.einsum("i,ij", column, column), np.array([14.0]))
    planned = einfold.plan("i->", column)
    assert planned(column) == 6
    planned.save(tmp_path / "plan.json")
    run_command("contract", tmp_path / "plan.json", column, "-o", tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy") == 6


NETWORK = {"inputs": ["a😀", "😀c"], "output": "ac", "size_dict": {"a": 2, "😀": 3, "c": 2}}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_network_is_read_as_windows_and_python_write_it(encoding, line_end, write):
    text = json.dumps(NETWORK | {"cost": float("inf")}, indent=1, ensure_ascii=False)
    planned = einfold.load_plan(write(text.replace("\n", line_end), encoding))
    assert_same(planned(MATRIX, MATRIX.T), MATRIX @ MATRIX.T)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("// a\n{}", "no comments"),
        ('{"inputs": [],\n}', "line 2.*Remove the comma"),
        (str(NETWORK), "double quotes"),
        ("```json\n{}\n```", "code fence"),
        (json.dumps(NETWORK)[:-1] + ', "output": "a"}', '"output" is given twice'),
        ('{"inputs": [["e\u0301"]], "size_dict": {"\u00e9": 2}}', "one Unicode form"),
        (json.dumps(NETWORK).replace("2", '"2"'), 'is the text "2"'),
    ],
)
def test_a_fault_in_a_network_is_named(text, message, write):
    with pytest.raises(ValueError, match=message):
        einfold.load_plan(write(text))


def test_subscripts_may_have_blanks_and_a_byte_order_mark():
    assert_same(einfold.einsum("\ufeff i j ,\tk j - > i k\r\n", MATRIX, MATRIX), MATRIX @ MATRIX.T)


@pytest.mark.parametrize(
    ("subscripts", "cause"),
    [
        ("ij,kj\u2192ik", "typeset arrow"),
        ("ij,\u00a0kj->ik", "no-break"),
        ("ij\uff0ckj->ik", "wide comma"),
        ("ij,kj\u2013>ik", "character 7.*typeset dash"),
        ("\u2018ij,kj->ik\u2019", "curly quotes"),
    ],
)
def test_what_a_word_processor_did_to_subscripts_is_named(subscripts, cause):
    with pytest.raises(ValueError, match=cause):
        einfold.einsum(subscripts, MATRIX, MATRIX)


def test_sizes_and_shapes_are_read_as_they_are_typed():
    for size in ("2 pib", "\ufeff2PIB\r\n", "2\u00a0PiB", "+2p", f"{2**51} Bytes"):
        with pytest.raises(einfold.BudgetError) as caught:
            einfold.einsum("ij", MATRIX, host_memory=size)
        assert caught.value.needed == 2**51
    with pytest.raises(ValueError, match="thousands or decimals"):
        einfold.einsum("ij", MATRIX, host_memory="2,048 KiB")
    done = run_command("plan", "ij,jk,k", "--json", "--shapes", "(2, 3)", "3 \u00d7 4", "(4,)")
    assert (
        json.loads(done.stdout)["flops"]
        == einfold.plan("ij,jk,k", (2, 3), (3, 4), (4,)).report["flops"]
    )
