"""Graphs as other programs write them give the reference graph, or an error with an option."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from gpucluster._io.delimited_text import reader

RNG = np.random.default_rng(0)
UPPER = np.triu(RNG.integers(1, 5, (24, 24)) * (RNG.random((24, 24)) < 0.4), 1)
WEIGHTS, NODES = UPPER + UPPER.T, [str(node) for node in range(1, 25)]
EDGES = [(u + 1, v + 1, UPPER[u, v]) for u, v in RNG.permutation(np.argwhere(UPPER))]
MATRIX = pd.DataFrame(WEIGHTS, NODES, NODES)


def format_edges(template):
    return "".join(template.format(*edge, i=i, n=i + 1) + "\n" for i, edge in enumerate(EDGES))


def format_with_numpy(array):
    np.savetxt(file := io.StringIO(), array)
    return file.getvalue()


def assert_reference_graph(network, weighted):
    assert sorted(network.nodes) == sorted(NODES) and network.weighted == weighted
    order = [network.nodes.index(node) for node in NODES]
    expected = WEIGHTS if weighted else WEIGHTS > 0
    np.testing.assert_array_equal(network.adjacency[order][:, order].toarray(), expected)


UNWEIGHTED = {
    "SNAP": "# Directed graph: a, b\r\n# FromNodeId\tToNodeId\r\n" + format_edges("{}\t{}\r"),
    "KONECT": "% sym unweighted\n% 99 24 24\n" + format_edges("{} {} "),
    "NetworkX": format_edges("{} {} {{}}"),
    "title": "Contacts 2026\n\nsource,target\n" + format_edges("{},{}"),
    "title of two words": "Contacts 2026\nsource target\n" + format_edges("{} {}"),
    "padded title": "Contacts,\n,\nsource,target\n" + format_edges("{},{}"),
    "title without a header": "My contacts\n" + format_edges("{},{}"),
    "uncommon names": "u,v\n" + format_edges("{},{}"),
    "R write.table": '"V1" "V2"\n' + format_edges('"{n}" {} {}'),
    "R write.csv": '"","V1","V2"\n' + format_edges('"{n}",{},{}'),
    "pandas from an array": ",0,1\n" + format_edges("{i},{},{}"),
    "pandas with a float column": "source,target\n" + format_edges("{},{}.0"),
    "numbered edges": "edge_id,a,b\n" + format_edges("{n},{},{}"),
    "exponents": format_edges("{:.1E},{}"),
    "a start time first": "start,source,target\n" + format_edges("May {2},{0},{1}"),
    "names and IDs": "source_id,target_name,target_id\n" + format_edges("{0},x{1},{1}"),
    "a column of provenance": "source,from,to\n" + format_edges("web,{},{}"),
    "floats with decimal commas": format_edges("{};{},0"),
    "concatenated files": 2 * ("\ufeff" + format_edges("{},{}")),
    "bars": format_edges("{}|{}"),
}
WEIGHTED = {
    "KONECT with times": "% asym positive\n" + format_edges("{} {}\t{}\t11{i}"),
    "Gephi": "Source,Target,Type,Id,Label,timeset,Weight\n"
    + format_edges("{},{},Undirected,{i},,,{}.0"),
    "ID first": "id,u,v,weight\n" + format_edges("e{i},{},{},{}"),
    "MATLAB writematrix": format_edges("{},{},{}"),
    "Excel with decimal commas": "\ufeffVon;Nach;Weight\r\n" + format_edges("{};{};{},00\r"),
    "matrix from pandas": MATRIX.to_csv(),
    "matrix in another column order": MATRIX.iloc[:, ::-1].to_csv(),
    "matrix without row names": MATRIX.to_csv(index=False),
    "matrix without column names": MATRIX.to_csv(header=False),
    "matrix with dashes": MATRIX.astype(str).replace("0", "-").to_csv(),
    "matrix from R write.csv": MATRIX.add_prefix("V").to_csv(quoting=2),
    "matrix from R write.table": MATRIX.to_csv(sep=" ", quoting=2, index_label=False),
    "matrix from Gephi": MATRIX.to_csv(sep=";"),
    "matrix with empty cells": MATRIX.replace(0, np.nan).to_csv(),
    "matrix from numpy.savetxt": format_with_numpy(WEIGHTS),
    "triangular matrix": format_with_numpy(UPPER),
}


@pytest.mark.parametrize("name", [*UNWEIGHTED, *WEIGHTED])
def test_exports_give_the_reference_graph(read_graph, monkeypatch, name):
    monkeypatch.setattr(reader, "MAX_BLOCK_LENGTH", 500)
    assert_reference_graph(read_graph((UNWEIGHTED | WEIGHTED)[name]), name in WEIGHTED)


AMBIGUOUS = {
    "an index without a header": (format_edges("{i},{},{}"), "source=1 target=2", (1, 2)),
    "a time first": ("t,a,b\n" + format_edges("{2},{0},{1}"), "target='b'", ("a", "b")),
    "a date first": ("day,a,b\n" + format_edges("May {2},{0},{1}"), "target='b'", ("a", "b")),
}


@pytest.mark.parametrize(("content", "message", "columns"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_source_and_target_resolve_an_ambiguous_first_column(read_graph, content, message, columns):
    with pytest.raises(ValueError, match=message):
        read_graph(content, header=isinstance(columns[0], str))
    network = read_graph(content, source=columns[0], target=columns[1], weight=None)
    assert_reference_graph(network, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": 0}, "both or neither"),
        ({"source": 0, "target": "a"}, "same column"),
        ({"source": "a", "target": "z"}, "target='z' is not a column.*'a', 'b'"),
    ],
)
def test_invalid_source_and_target(read_graph, options, message):
    with pytest.raises(ValueError, match=message):
        read_graph("a,b\nx,y\n", **options)


def test_the_sides_of_a_konect_bipartite_graph_are_different_nodes(read_graph):
    network = read_graph("% bip unweighted\n1 1\n2 1\n")
    assert (network.nodes, network.n_edges) == (["left:1", "right:1", "left:2"], 2)


@pytest.mark.parametrize(
    ("content", "nodes"),
    [
        ("100000 3\n3 1e+05\n", ["100000", "3"]),
        ("4.0 3.0\n3.0 5.0\n", ["4.0", "3.0", "5.0"]),
        ("Jos\u00e9 A,B\nJose\u0301\u00a0A\u200b,C\n", ["Jos\u00e9 A", "B", "C"]),
        ("1 2\n3 4\n1.000 1.001\n", ["1", "2", "3", "4", "1.000", "1.001"]),
        ("1.1 1.10\n1 1.0\n", ["1.1", "1.10", "1", "1.0"]),
    ],
)
def test_only_two_spellings_of_one_name_are_merged(read_graph, content, nodes):
    assert read_graph(content).nodes == nodes


@pytest.mark.parametrize(
    ("counts", "template"),
    [("24 {}", "{} {}"), ("30 {}", "{} {}"), ("{} 24", "{} {}"), ("24 {}", "{0} {1}\n{1} {0}")],
)
def test_a_leading_line_of_counts(read_graph, counts, template):
    content = counts.format(len(EDGES)) + "\n" + format_edges(template)
    with pytest.raises(ValueError, match="count the nodes and edges"):
        read_graph(content)
    assert_reference_graph(read_graph(content, header=True), False)


def test_quotes_may_be_part_of_names(read_graph):
    assert read_graph('a\t"b\n"b\tc"\n', quotes=False).nodes == ["a", '"b', 'c"']


@pytest.mark.parametrize("matrix", [MATRIX.iloc[:, :9], pd.DataFrame(UPPER).add_prefix("event")])
def test_a_matrix_of_other_columns_than_rows_is_rejected(read_graph, matrix):
    with pytest.raises(ValueError, match=r"adjacency matrix must be square"):
        read_graph(matrix.to_csv())


SUSPECT_LINES = [
    *(f"3,{name}" for name in ("NA", "NULL", "NaN", "None", "\\N", "nil", "#REF!", "1.2E+15")),
    *("NA,3", "#N/A,3", "#DIV/0!,3", "Total,579", "Total,7", "Summe,579", "Quelle,Ziel"),
]  # fmt: skip


@pytest.mark.parametrize("line", SUSPECT_LINES)
@pytest.mark.parametrize(
    "index", [0, 250, 3 * len(EDGES)], ids=["first", "past the sample", "last"]
)
def test_suspect_edges_among_numeric_nodes(read_graph, monkeypatch, line, index):
    monkeypatch.setattr(reader, "MAX_BLOCK_LENGTH", 500)
    lines = 3 * format_edges("{},{}").splitlines()
    content = "\n".join(["source,target", *lines[:index], line, *lines[index:]])
    with pytest.raises(ValueError, match=f'line {index + 2} .*suspect_edges="skip"'):
        read_graph(content)
    network = read_graph(content, suspect_edges="skip")
    assert_reference_graph(network, False)
    assert network.n_skipped == 1
    assert set(read_graph(content, suspect_edges="keep").nodes) == {*NODES, *line.split(",")}


@pytest.mark.parametrize(
    "lines",
    [
        "(name),(name),(kg)\n{}",
        "{}Total,579,9\n",
        "{}Total,,9\n",
        f"{{}}Summe,{len(EDGES)},9\n",
        "{}x3,(blank),1\nx4,(blank),1\n",
        '{}"x3",NA,1\nNA,"x4",1\n',
        "{}source,target,weight\n",
    ],
)
def test_suspect_edges_among_text_nodes(read_graph, lines):
    content = "source,target,weight\n" + lines.format(format_edges("x{},x{},{}"))
    with pytest.raises(ValueError, match='suspect_edges="skip"'):
        read_graph(content)
    network = read_graph(content, suspect_edges="skip")
    network.nodes[:] = [node.removeprefix("x") for node in network.nodes]
    assert_reference_graph(network, True)


@pytest.mark.parametrize(
    ("prefix", "lines"),
    [
        ("x", "NA,x1\nNone,null\nTotal,x2\n"),
        ("x", '"Doe, J.",NA\n'),
        ("x", "Total,Shell\n"),
        ("", "X,1\nX,Y\nY,2\n"),
        ("", "root,1\n"),
        ("", "".join(f"paper{index},1\n" for index in range(6))),
    ],
)
def test_unusual_names_are_nodes(read_graph, prefix, lines):
    network = read_graph(format_edges(f"{prefix}{{}},{prefix}{{}}") + lines)
    assert network.n_edges == len(EDGES) + lines.count("\n")


@pytest.mark.parametrize(
    ("comment", "time"),
    [("", "1262304{i:03}"), ("# src dst time\n", "{i}")],
)
def test_times_are_not_silently_weights(read_graph, comment, time):
    content = comment + format_edges("{0} {1} " + time)
    with pytest.raises(ValueError, match=r"times or weights. Pass weight=None or weight=2"):
        read_graph(content)
    assert_reference_graph(read_graph(content, weight=None), False)
    assert read_graph(content, weight=2).weighted


@pytest.mark.parametrize("comment", ["", "# flights per year\n", "# u v travel time\n"])
@pytest.mark.parametrize("offset", [0, 2000, 20_000_000, 1_500_000_000])
def test_weights_of_any_magnitude_need_no_option(read_graph, comment, offset):
    content = comment + "".join(f"{u} {v} {weight + offset}\n" for u, v, weight in EDGES)
    assert read_graph(content).adjacency.sum() == WEIGHTS.sum() + 2 * offset * len(EDGES)


@pytest.mark.parametrize("prefix", ["", "x"])
@pytest.mark.parametrize(
    "header", ["user_id,friend_id", "from_user,to_user", "airport,destination"]
)
def test_descriptive_headers_need_no_option(read_graph, header, prefix):
    network = read_graph(f"{header}\n" + format_edges(f"{prefix}{{}},{prefix}{{}}"))
    assert sorted(network.nodes) == sorted(prefix + node for node in NODES)


@pytest.mark.parametrize(
    ("content", "nodes"),
    [
        ('"a","b"\n"b",NA\n', ["a", "b", "NA"]),
        ("a,a b\nb,a b\n", ["a", "a b", "b"]),
        ("(a,b\n", ["(a", "b"]),
    ],
)
def test_keep_reads_suspect_names_unchanged(read_graph, content, nodes):
    with pytest.raises(ValueError, match='suspect_edges="keep"'):
        read_graph(content)
    assert read_graph(content, suspect_edges="keep").nodes == nodes


@pytest.mark.parametrize(
    "content", ["[[1]],[[2]]\n[[2]],[[3]]\n", "first_name,last_name\nuser_id,order_id\n"]
)
def test_names_that_resemble_json_or_a_header_are_nodes(read_graph, content):
    assert read_graph(content).n_edges == 2


def test_a_relation_is_not_an_endpoint(read_graph):
    content = format_edges("{}\tpp\t{}")
    with pytest.raises(ValueError, match=r"relation.*source=0 target=2"):
        read_graph(content, weight=None)
    assert_reference_graph(read_graph(content, source=0, target=2, weight=None), False)


def test_users_and_items_with_the_same_ids_are_not_silently_merged(read_graph):
    content = "user_id,item_id\n" + format_edges("{},{}")
    with pytest.raises(ValueError, match=r"share IDs.*source='user_id' target='item_id'"):
        read_graph(content)
    assert_reference_graph(read_graph(content, source="user_id", target="item_id"), False)
    assert read_graph("user_id,item_id\n" + format_edges("{},10{}")).n_edges == len(EDGES)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (nx.write_adjlist, "adjacency list"),
        (nx.write_multiline_adjlist, "adjacency list"),
        (nx.write_pajek, "Pajek"),
        (nx.write_gml, "GML"),
        (nx.write_graphml, "XML"),
    ],
)
def test_other_formats_are_named(read_graph, write, message):
    write(nx.path_graph(30), file := io.BytesIO())
    with pytest.raises(ValueError, match=message):
        read_graph(file.getvalue())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_edges('{{"source":{},"target":{}}}'), "JSON"),
        (format_edges("({}, {})"), "within brackets"),
        (format_edges("({}, 0) ({}, 0) {{}}"), "within brackets"),
        ("1\t2,3\n2\t1,3\n3\t1,2\n", "list of nodes"),
        ("0,1,2\n" + format_edges("{},{},{}.0"), "number the columns.*header=True"),
        ("0,1\n" + format_edges("10{},10{}"), "number the columns.*header=True"),
    ],
)
def test_lines_that_are_not_edges_are_rejected(read_graph, content, message):
    with pytest.raises(ValueError, match=message):
        read_graph(content)


def test_the_totals_of_a_matrix_are_not_a_node(read_graph):
    matrix = MATRIX.assign(All=MATRIX.sum(axis=1))
    matrix.loc["All"] = matrix.sum()
    with pytest.raises(ValueError, match=r"line 26 .*sums the others"):
        read_graph(matrix.to_csv())


def test_numbers_above_text_nodes_may_be_a_header(read_graph):
    with pytest.raises(ValueError, match=r"line 1 .*header=True"):
        read_graph("0,1\n" + format_edges("x{},x{}"))
