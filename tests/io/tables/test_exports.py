"""Tables as other programs write them give the reference features, or an error with an option."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from gpucluster._io.delimited_text import reader
from tests.support.tables import read_features, write_csv

X = (np.random.default_rng(0).normal(size=(30, 3)) * [9, 700, 2] + [20, 0, 30]).round(2)
NAMES = ["a", "b", "c"]
FRAME = pd.DataFrame(X, columns=NAMES)


def format_rows(template, rows=X):
    return "".join(template.format(*row, i=i, n=i + 1) + "\n" for i, row in enumerate(rows))


def format_with_numpy(**options):
    np.savetxt(file := io.StringIO(), X, **options)
    return file.getvalue()


def format_accounting(value):
    return f'" $({-value:,.2f})"' if value < 0 else f'" ${value:,.2f} "'


ROWS = format_rows("{},{},{}")
TOKENS = ["the", ",", ".", '"', "'s", "-", "1999", '"the', ";", "#", "a\u00a0b", "|", 'end"']
VECTORS = format_rows("{3} {0} {1} {2}", [(*x, (TOKENS * 3)[i]) for i, x in enumerate(X)])
NAMED = {
    "R write.csv": '"","a","b","c"\n' + format_rows('"{n}",{},{},{}'),
    "R write.csv2": '"";"a";"b";"c"\n' + format_rows('"{n}";{};{};{}').replace(".", ","),
    "R write.table": '"a" "b" "c"\r\n' + format_rows('"{n}" {} {} {}\r'),
    "R with a factor": '"a" "b" "c" "kind"\n' + format_rows('"{n}" {} {} {} "x y"'),
    "R without quotes": "a\tb\tc\n" + format_rows("gene{n}\t{}\t{}\t{}"),
    "pandas to_string": FRAME.to_string(),
    "pandas with spaces": FRAME.to_csv(sep=" "),
    "pandas with spaces and an empty column": FRAME.assign(d=None, e="x").to_csv(sep=" "),
    "numpy.savetxt": format_with_numpy(header="made by\na script\na b c"),
    "Excel accounting": "a,b,c\n" + format_rows("{},{},{}", np.vectorize(format_accounting)(X)),
    "parentheses": "a,b,c\n"
    + format_rows("{},{},{}", [[f"({-v})" if v < 0 else v for v in x] for x in X]),
    "trailing minus": "a,b,c\n" + re.sub(r"-([\d.]+)", r"\1-", ROWS),
    "Excel title in a narrow table": "Sales, 2026\n\na,b,c\n" + ROWS,
    "comments": "# one, two, three\n" * 40 + "a,b,c\n" + ROWS,
    "a column named #": "#,a,b,c\n" + format_rows("{n},{},{},{}"),
    "inches": "a,b,c,size\n" + format_rows('{},{},{},{n}" wide'),
    "letters": "a,b,c,text\n" + format_rows('{},{},{},"Hi,\n\nat 1, 2, 3, or\n4; thanks"'),
    "letters first": "text,a,b,c\n" + format_rows('"Hi, Al, Bo, Cy\nthanks",{},{},{}'),
    "lowercase ID": "hospitalid,a,b,c\n" + format_rows("{n}7,{},{},{}"),
    "a column named key": "key,a,b,c\n" + format_rows("{n}7,{},{},{}"),
    "an ID that repeats once": "user_id,a,b,c\n"
    + format_rows("{n}7,{},{},{}").replace("27,", "17,", 1),
    "64-bit IDs": FRAME.assign(user_id=2**60 + 3 * np.arange(30)).to_csv(index=False),
    "pandas with a float index": FRAME.set_axis(np.arange(30) / 4).to_csv(),
    "pandas with a MultiIndex": FRAME.set_axis(
        pd.MultiIndex.from_product([range(6), range(5)])
    ).to_csv(),
    "readr with row names": "...1,a,b,c\n" + format_rows("{n}7,{},{},{}"),
    "date serials": "OrderDate,a,b,c\n" + format_rows("45{n:03}.5,{},{},{}"),
    "Unix times": "timestamp,a,b,c\n" + format_rows("17000{n:03}00,{},{},{}"),
    "rupees": "a,b,c\n" + format_rows("{},₹{},{}"),
    "psql": " a | b | c\n---+---+---\n" + format_rows(" {} | {} | {}") + "(30 rows)\n\n",
    "mysql": "+---+\n| a | b | c |\n+---+\n" + format_rows("| {} | {} | {} |") + "+---+\n",
    "sqlite3 -column": "a  b  c\r\n---  ---  ---\r\n" + format_rows("{}  {}  {}\r"),
    "Markdown": "| | a | b | c |\n|---:|---:|---:|---:|\n" + format_rows("| {i} | {} | {} | {} |"),
}
UNNAMED = {
    "MATLAB save -ascii": format_rows("{:16.7e}{:16.7e}{:16.7e}"),
    "MATLAB save -ascii -tabs": format_rows("{:16.7e}\t{:16.7e}\t{:16.7e}\t"),
    "numpy.savetxt": format_with_numpy(),
    "aligned": format_rows("{:8.2f}{:10.2f}{:8.2f}"),
    "decimal commas below a title": "Sales, net\n" + ROWS.replace(",", ";").replace(".", ","),
    "GloVe": VECTORS,
    "word2vec": "30 3\n" + VECTORS.replace("\n", " \n"),
    "node2vec": "30 3\n" + format_rows("{i}3 {} {} {}"),
}


@pytest.mark.parametrize("block_length", [100, 2**22])
@pytest.mark.parametrize("name", NAMED)
def test_named_columns(open_table, monkeypatch, name, block_length):
    monkeypatch.setattr(reader, "MAX_BLOCK_LENGTH", block_length)
    features = read_features(open_table(NAMED[name]))
    assert (features.column_names, features.values.tolist()) == (NAMES, X.tolist())


@pytest.mark.parametrize("name", UNNAMED)
def test_unnamed_columns(open_table, name):
    assert read_features(open_table(UNNAMED[name])).values.tolist() == X.tolist()


def test_tokens_are_written_unchanged(open_table):
    written = pd.read_csv(io.StringIO(write_csv(open_table(VECTORS))), header=None)
    assert written[0].tolist()[: len(TOKENS)] == TOKENS


def test_two_spaces_beyond_the_sample_enclose_a_missing_value(open_table):
    features = read_features(open_table("a b c\n" + format_rows("{} {} {}") * 8 + "1.5  2\n"))
    assert features.missing_counts == {"b": 1}


@pytest.mark.parametrize("text", ["mass in g\n1.5\n4\n2\n", "x\n1,5 €\n4 €\n2 €\n"])
def test_one_column_may_contain_spaces(open_table, text):
    table = open_table(text.replace(",", "."))
    assert read_features(table).values.ravel().tolist() == [1.5, 4, 2]


def test_a_tab_before_an_empty_cell_is_a_delimiter(open_table):
    features = read_features(open_table("mass in g\tx\n\t1.5\n4\t\n2\t7\n"))
    assert features.missing_counts == {"mass in g": 1, "x": 1}


def test_an_accounting_dash_is_zero(open_table):
    table = open_table("x,y\n $1.50 ,1\n $-   ,5\n($2.00),2\n")
    assert read_features(table).values[:, 0].tolist() == [1.5, 0, -2]


def test_booleans_are_features_only_if_selected(open_table):
    table = open_table("x,flag\n1.5,True\n7,FALSE\n2,false\n")
    assert read_features(table).skip_reasons == {"flag": "text"}
    assert read_features(table, ["flag"]).values.ravel().tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "name",
    ["amount_paid", "lipid", "bid", "centroid", "uric_acid", "price_index", "votes_no", "key"],
)
def test_a_measurement_named_like_a_key_is_a_feature(open_table, name):
    assert read_features(open_table(f"{name}\n5\n90\n31\n")).column_names == [name]


STRAY_QUOTES = [(*x, {5: '"great', 20: 'a 24"'}.get(i, "fine")) for i, x in enumerate(X)]
AMBIGUOUS = {
    "stray quotes": (
        "a\tb\tc\tnote\n" + format_rows("{}\t{}\t{}\t{}", STRAY_QUOTES),
        "line 7 .*quotes=False",
        {"quotes": False},
    ),
    "stray quotes beside amounts": (
        "a\tb\tc\tnote\n" + format_rows("${}\t${}\t${}\t{}", STRAY_QUOTES),
        "line 7 .*quotes=False",
        {"quotes": False},
    ),
    "a stray quote in the header": (
        'a,b,c,"note\n' + format_rows("{},{},{},{}", STRAY_QUOTES).replace('"great', "fine"),
        "line 1 .*quotes=False",
        {"quotes": False},
    ),
    "wavelengths": ("45000.5,53200.1,67000.8\n" + ROWS, "line 1 .*header=True", {"header": True}),
    "unsorted integer names": ("17,300,31\n" + ROWS, "line 1 .*header=True", {"header": True}),
    "numeric names beside a named corner": (
        "Sample,17.5,300.5,31.5\n" + format_rows("s{n},{},{},{}"),
        "line 1 .*header=True",
        {"header": True},
    ),
    "numeric names beside a blank corner": (
        ",17.5,300.5,31.5\n" + format_rows("{i},{},{},{}"),
        "line 1 .*header=True",
        {"header": True},
    ),
    "decimal commas between spaces": (
        format_rows("{} {} {}").replace(".", ","),
        "line 1 .*delimiter=' '",
        {"delimiter": " "},
    ),
    "a comment among the rows": ("a,b,c\n" + ROWS + "# end\n", "line 32 ", {"comments": "#"}),
    "a short first row": ("1.5,2\n" + format_rows("{},{},{},x,y"), "skip_rows=1", {"skip_rows": 1}),
}


@pytest.mark.parametrize(("text", "message", "options"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_an_option_resolves_each_error(open_table, text, message, options):
    with pytest.raises(ValueError, match=message):
        read_features(open_table(text))
    assert read_features(open_table(text, **options)).values.tolist() == X.tolist()


def test_increasing_column_names_within_the_range_of_the_values(open_table):
    rows = np.random.default_rng(0).random((20, 12)) * 1000
    text = pd.DataFrame(rows, columns=np.geomspace(400, 700, 12)).to_csv(index=False)
    with pytest.raises(ValueError, match="header or a row"):
        open_table(text)


@pytest.mark.parametrize("header", ["sample,10,25,50", ",10.5,20.5,30.0"])
def test_sorted_numeric_names_among_the_values(open_table, header):
    text = f"{header}\n" + format_rows("s{i},{},{},{}")
    with pytest.raises(ValueError, match=r"line 1 .*header=True"):
        open_table(text)
    assert read_features(open_table(text, header=True)).values.tolist() == X.tolist()


def test_quoted_numbers_above_bare_ones_are_a_header(open_table):
    features = read_features(open_table('"17.5","300","31"\n' + ROWS))
    assert (features.column_names, features.values.tolist()) == (["17.5", "300", "31"], X.tolist())


def test_quotes_around_a_thousands_separator_do_not_mark_a_header(open_table):
    assert read_features(open_table('"1,250.5"\n7\n3.5\n')).values.tolist() == [
        [1250.5],
        [7],
        [3.5],
    ]


def test_a_first_row_of_missing_values_is_not_a_header(open_table):
    features = read_features(open_table("NA,NA,NA\n" + ROWS))
    assert features.is_complete.tolist() == [False] + [True] * len(X)


def test_the_name_of_a_pandas_series_is_not_clustered(open_table):
    with pytest.raises(ValueError, match="header or a row"):
        open_table(pd.Series(X[:, 1]).to_csv(index=False))


def test_one_column_of_decimal_commas(open_table):
    text = "3,5\n1,05\n2,25\n"
    with pytest.raises(ValueError, match=r"line 2 .*one number or two"):
        open_table(text)
    assert read_features(open_table(text, delimiter=";")).values.tolist() == [[3.5], [1.05], [2.25]]


def test_a_rule_in_a_quoted_cell_is_text(open_table):
    assert '"a\n---\nb"' in write_csv(open_table('x|note\n1.5|"a\n---\nb"\n4|c\n2|d\n'))


def test_indian_digit_groups(open_table):
    table = open_table('x,y\n"12,34,567.5",1\n"1,000",5\n7,2\n')
    assert read_features(table).values[:, 0].tolist() == [1234567.5, 1000, 7]


@pytest.mark.parametrize(
    "template", ["{} kg", "R$ {}", "CHF {}", "[{}", "{}D+00", "np.float64({})"]
)
def test_numbers_with_an_unknown_unit_are_not_dropped(open_table, template):
    table = open_table("a,b,c\n" + format_rows(f"{template},{{}},{{}}"))
    with pytest.raises(ValueError, match="column 'a' holds numbers with other text"):
        read_features(table)
    assert read_features(table, exclude=["a"]).values.tolist() == X[:, 1:].tolist()


@pytest.mark.parametrize("template", ["E{n}.9", "v1.{n}", "{n}.01.2024", "1.6L", "{n} min"])
def test_codes_with_digits_are_text(open_table, template):
    table = open_table("a,b,c,code\n" + format_rows("{},{},{}," + template))
    assert read_features(table).skip_reasons == {"code": "text"}


@pytest.mark.parametrize(
    ("name", "offset"),
    [("sales_to_date", 45000), ("DaysSinceDate", 12000), ("updates", 45000), ("date", 1990)],
)
def test_a_date_needs_both_its_name_and_its_magnitude(open_table, name, offset):
    assert read_features(open_table(f"{name}\n{offset + 9}\n{offset}\n")).column_names == [name]


@pytest.mark.parametrize("block_length", [100, 2**22])
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_the_decimal_mark_may_first_appear_beyond_the_sample(
    open_table, monkeypatch, delimiter, block_length
):
    monkeypatch.setattr(reader, "MAX_BLOCK_LENGTH", block_length)

    def read_last_row(row, **options):
        text = "a;b\n" + "5;70\n8;31\n" * 110 + row + "\n7;7\n"
        return (
            read_features(open_table(text.replace(";", delimiter), **options)).values[-2].tolist()
        )

    assert read_last_row("1.250;2,5") == [1250, 2.5]
    assert read_last_row("1.250;2.5") == [1.25, 2.5]
    with pytest.raises(ValueError, match=r"line 222 .*decimals or thousands"):
        read_last_row("1.250;2")
    assert read_last_row("1.250;2", decimal=",") == [1250, 2]


def test_three_fixed_decimals_beside_integers_are_decimals(open_table):
    table = open_table("a\tb\n1.250\t7\n2.000\t31\n")
    assert read_features(table).values.tolist() == [[1.25, 7], [2, 31]]
