"""Each variant of a graph file gives the reference graph, or an error with the line number."""

import bz2
import gzip
import lzma

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from gpucluster import graph

NAMES, WEIGHTS = ["007", "7", "NA"], [[0, 0.5, 0], [0.5, 0, 2], [0, 2, 0]]
CLEAN = "007 7 0.5\n7 NA 2\n"
BANNER = "%%MatrixMarket matrix coordinate real general\n"
RING = "".join(f"x{i},x{(i + 1) % 30}\n" for i in range(30))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff007,7,.5\r\n7,NA,2", {}),
        ("007\t7\t5e-1\r7\tNA\t+2.\r", {}),
        ("# a, b\n% c\n\n  007   7 0.5 # note\n \n7 NA\t 2  \n", {}),
        ("From;To;Weight;\n007;7;0,5;\n;;;\n7;NA;2;\n", {}),
        ('"source", "target", "weight"\n"007", "7", "0,5"\n7 , NA , 2\n', {}),
        (",source,target,weight\n0,007,7,0.5\n1,7,NA,2\n", {}),
        (",who,whom,weight\n0,007,7,0.5\n1,7,NA,2\n", {}),
        ("Weight,Target,Type,Source\n0.5,7,Directed,007\n2,NA,Directed,7\n", {}),
        ("007 7 {'weight': np.float64(0.5)}\n7 NA {'kind': 'a, b', 'weight': 2}\n", {}),
        ("Source,Target,Weight,Label\n007,7,0.5,\n7,NA,2,x\n", {}),
        ("\tsource\ttarget\tweight\n0\t007\t7\t0.5\n1\t7\tNA\t2\n", {}),
        ("\t#note here\n\t007 7 0.5\n#1 2 3\n\t7 NA 2\n", {}),
        ("gene1 gene2 score\n007 7 0.5\n7 NA 2\n", {"weight": "score"}),
        ("007 7 1999 0.5\n7 NA 2001 2\n", {"weight": 3}),
        ("a b c\n" + CLEAN, {"header": True, "weight": 2}),
        ("007|7|0.5\n7|NA|2\n", {"delimiter": "|"}),
        ("007 7 0,5\n7 NA 2,0\n", {"delimiter": " "}),
        ("// note\n" + CLEAN, {"comments": "/"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "edges.csv.GZ"}),
        (bz2.compress(CLEAN.encode()), {"name": "edges.bz2"}),
        (lzma.compress(CLEAN.encode()), {"name": "edges.xz"}),
    ],
)
def test_every_format_gives_the_same_graph(read_graph, content, options):
    A, names = read_graph(content, **options)
    assert (names, A.toarray().tolist()) == (NAMES, WEIGHTS)
    assert (A.format, A.dtype, A.has_canonical_format) == ("csr", np.float64, True)


@pytest.mark.parametrize(
    ("content", "options", "names"),
    [
        ("New York,São Paulo\nSão Paulo,東京\n", {}, ["New York", "São Paulo", "東京"]),
        ('"Doe, J." "O""Neil"\n"O""Neil"\tC#\n', {}, ["Doe, J.", 'O"Neil', "C#"]),
        ("Doe, J.\tRoe, R.\n", {}, ["Doe, J.", "Roe, R."]),
        ("1.0 1\n1e0 x\n", {}, ["1.0", "1", "1e0", "x"]),
        ('"a" "b"\n" h" "c d"\n', {}, ["a", "b", "h", "c d"]),
        ("Site 1,Site 2\nSite 2,Site 3\n", {}, ["Site 1", "Site 2", "Site 3"]),
        ("5 3\n0 5\n", {}, ["5", "3", "0"]),
        ("7 1\n07 +7\n0x7 -0\n", {}, ["7", "1", "07", "+7", "0x7", "-0"]),
        (f"1 {2**62}\n2 1\n", {}, ["1", str(2**62), "2"]),
        ("a b\nc d\n", {}, ["a", "b", "c", "d"]),
        ("node1 node2\nnode3 node4\n", {}, ["node1", "node2", "node3", "node4"]),
        ("node_1,node_2\n5,3\n", {}, ["5", "3"]),
        ("Source,Target,Type\na,b,Directed\n", {}, ["a", "b"]),
        ("a b\n5 3\n", {"header": False}, ["a", "b", "5", "3"]),
        ("a #b\n#b c\n", {"comments": ""}, ["a", "#b", "c"]),
        ("a b -1\nb c friend\n", {"weight": None}, ["a", "b", "c"]),
    ],
)
def test_names_stay_text_in_order_of_appearance(read_graph, content, options, names):
    assert read_graph(content, **options).nodes == names


@pytest.mark.parametrize("min_sorted_edges", [0, 100])
def test_merged_and_dropped_edges_are_counted(read_graph, monkeypatch, min_sorted_edges):
    monkeypatch.setattr("gpucluster._io.graphs.network.MIN_SORTED_EDGES", min_sorted_edges)
    content = "a b 1\na b 2\nb a 2.5\nb c 4\nd d 1\nc e 0\n"
    network = read_graph(content)
    assert network.nodes == list("abcde")
    assert dict(sp.triu(network.adjacency).todok()) == {(0, 1): 3, (1, 2): 4}
    assert repr(network) == (
        "Network(5 nodes, weighted=True, n_edges=2, n_one_way=1, n_merged=2, n_self_loops=1, "
        "n_zero_weights=1, n_skipped=0)"
    )
    assert read_graph(content, weight=None).adjacency.data.tolist() == [1] * 6


@pytest.mark.parametrize("weight", [None, 2])
def test_sorted_construction_is_symmetric_and_matches_scipy(read_graph, monkeypatch, weight):
    rng = np.random.default_rng(0)
    edges = zip(*rng.integers(0, 40, (2, 3000)), rng.random(3000), strict=True)
    content = "".join(f"{u} {v} {value}\n" for u, v, value in edges)
    expected = read_graph(content, weight=weight)
    monkeypatch.setattr("gpucluster._io.graphs.network.MIN_SORTED_EDGES", 0)
    network = read_graph(content, weight=weight)
    assert repr(network) == repr(expected) and (network.adjacency != network.adjacency.T).nnz == 0
    np.testing.assert_allclose(network.adjacency.toarray(), expected.adjacency.toarray(), 1e-14)


@pytest.mark.parametrize("name", ["{}", "user{}", '"Doe, {}"'])
def test_a_long_list_is_read_in_blocks_and_keeps_its_line_numbers(read_graph, name):
    ring = np.random.default_rng(0).permutation(60_000)
    weights = np.arange(1, len(ring)) + 0.125
    edges = zip(ring.tolist(), ring[1:].tolist(), weights.tolist(), strict=False)
    content = "# note\n" * 3 + "".join(f"{name},{name},{{}}\n".format(*edge) for edge in edges)
    A, names = read_graph(content)
    assert names == [name.strip('"').format(node) for node in ring.tolist()]
    assert (sp.diags([weights, weights], [1, -1]) != A).nnz == 0
    with pytest.raises(ValueError, match=r"line 60003 \('1,2,-3'\).*negative"):
        read_graph(content + "1,2,-3\n")


@pytest.mark.parametrize("content", ["1 2 4\n", BANNER + "{}2 2 1\n1 2 4\n"])
def test_a_long_preamble_is_skipped(read_graph, content):
    preamble = "% note\n" * 600
    content = content.format(preamble) if "{}" in content else preamble + content
    assert read_graph(content).adjacency.toarray().tolist() == [[0, 4], [4, 0]]


def test_a_decimal_mark_may_be_given(read_graph):
    assert read_graph("a;b;1,250\n", decimal=",").adjacency[0, 1] == 1.25


@pytest.mark.parametrize("G", [nx.les_miserables_graph(), nx.florentine_families_graph()])
@pytest.mark.parametrize("delimiter", " ,\t")
def test_networkx_edge_lists(tmp_path, G, delimiter):
    nx.write_edgelist(G, tmp_path / "edges.gz", delimiter=delimiter)
    A, names = graph.read(tmp_path / "edges.gz")
    np.testing.assert_array_equal(A.toarray(), nx.to_numpy_array(G, names))
    assert len(names) == len(G)


@pytest.mark.parametrize("layout", [np.array, sp.coo_array])
@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market(tmp_path, layout, symmetry):
    expected = np.pad(WEIGHTS, (0, 1))
    scipy.io.mmwrite(tmp_path / "a.mtx", layout(expected + np.eye(4)), symmetry=symmetry)
    network = graph.read(tmp_path / "a.mtx")
    np.testing.assert_array_equal(network.adjacency.toarray(), expected)
    assert network.nodes == list("1234")
    assert (network.n_self_loops, network.n_merged) == (4, 2 * (symmetry == "general"))


def test_matrix_market_is_detected_by_its_banner(read_graph):
    network = read_graph("%MatrixMarket matrix coordinate pattern symmetric\r\n%\r\n3 3 1\r\n3 1 ")
    assert network.adjacency.toarray().tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0]]
    assert not network.weighted


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# note\n\na b 1\nb c -2\n", "line 4 .*negative.*weight=None"),
        ("a b 1\nb c NaN\n", "line 2 .*not a number.*weight=None"),
        ("a b 1\nb c 1e999\n", "line 2 .*finite"),
        ("a b heavy\nb c 1\n", "line 1 .*not a number.*header=True"),
        ("a,b,1\nb,c,\nc,d,1\n", "line 2 .*not a number"),
        ("a b 1\nb c\nc d 1\n", "line 2 .*2 cell.*rows have 3"),
        ("My network\na,b\nb,c\n", "line 1 .*skip_rows=1"),
        ("a,b\n,c\n", "line 2 .*no name"),
        ('a,b\n"b,c\nc,d\n', "line 2 .*quote"),
        ('a,b\nb,"c', "line 2 .*quote"),
        ("a\nb\n", "line 1 .*two nodes"),
        ("u v\n1 2\n", "line 1 .*header=True"),
        ("person,friend\nAnn,Bo\n", "line 1 .*header=True"),
        ("von,nach\n" + RING, "line 1 .*header=True"),
        ("source target\nsource a\n", "line 1 .*header=True"),
        ("from,to,weight\na,b,1\nfrom,to,weight\n", "line 3 .*repeats the header"),
        ("from,to,year\na,b,1999\n", "line 1 .*weight='year' or weight=None"),
        ("1 2 1 1999\n", "line 1 .*weight=2 or weight=3"),
        ("Ann Lee|Bo\nCy Ek|Di\n", r"line 1 .*delimiter='\|'"),
        ("a b 0,5\nb c 1,5\n", "line 1 .*delimiter=' '"),
        ("1 2\t5\n2 3\t6\n", "line 1 .*delimiter=' '"),
        ("a;b;2\nb;c;1,250\n", "line 2 .*decimal=','"),
        ("a;b;0.5\nb;c;0,5\n", "line 2 .*one decimal mark"),
        ("a #b\n#b c\n", 'line 2 .*comments=""'),
        ("1\t2\n#N/A\t3\n", "line 2 .*suspect_edges"),
        ("from\tto\tkind\n\tb\tx\n", "line 2 .*no name"),
        ("from,to,weight\na,b,1\nb,c,\n", "line 3 .*not a number"),
        ("", "no edges"),
        ("# note\n", "no edges"),
        ("source,target\n", "no edges"),
        ("é a\n".encode("cp1252"), "encoding="),
        (CLEAN.encode("utf-16-le"), "encoding="),
        (BANNER + "2 3 1\n1 2 1\n", "2 x 3"),
        (BANNER + "2 2 2\n1 2 1\n2 1 -1\n", "row 2, column 1.*negative"),
        (BANNER + "2 2 1\n1 2 1,5\n", "line 3 .*not a finite entry"),
        (BANNER + "2 2 1\n1 2 nan\n", "line 3 .*not a finite entry"),
        (BANNER + "2 2 1\n1 3 1\n", "Line 3"),
        (BANNER + "2 2 2\n1 2 1\n", "not a valid Matrix Market"),
        (BANNER.replace("real", "complex") + "2 2 1\n1 2 1 1\n", "must be real"),
        (BANNER.replace("coordinate", "array") + "2 2\n0\n-1\n1\n0\n", "row 2, column 1.*negative"),
    ],
)
def test_errors_name_the_line_and_the_remedy(read_graph, content, message):
    with pytest.raises(ValueError, match=message):
        read_graph(content)


@pytest.mark.parametrize("content", [CLEAN.encode(), gzip.compress(CLEAN.encode(), mtime=0)[:-9]])
def test_damaged_archives(read_graph, content):
    with pytest.raises(ValueError, match="damaged"):
        read_graph(content, "edges.gz")


@pytest.mark.parametrize(
    "options",
    [
        {"header": 0},
        {"weight": "size"},
        {"weight": 1},
        {"weight": 2.5},
        {"delimiter": "::"},
        {"decimal": ";"},
        {"comments": None},
        {"suspect_edges": "drop"},
    ],
)
def test_invalid_options_are_named(read_graph, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read_graph(CLEAN, **options)
