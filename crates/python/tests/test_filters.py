"""Engines get the answers that they would without the cache, and the store does leave rows out."""

import datetime as dt
import decimal
import functools
import operator
import random

import duckdb
import polars as pl
import polars.testing
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

import offheap
from offheap import _polars, _pyarrow

NAN, INF = float("nan"), float("inf")
NOON = dt.datetime(2024, 3, 1, 12)
TIMES = [NOON + dt.timedelta(microseconds=n) for n in (-86_400_000_000, -1000, 0, 1, 1000, 43_200_000_000)]
FLOATS = [NAN, -NAN, INF, -INF, -0.0, 0.0, 0.1, 0.05, 1.0, 2.5, -2.5, 1e-40, 16777217.0]
WORDS = ["", "a", "ab", "b", "é", "a string that is too long for its view"]
VALUES = {
    "small": (pa.int8(), [-128, -1, 0, 1, 2, 127]),
    "big": (pa.int64(), [-(2**40), 0, 1, 2, 16777217]),
    "unsigned": (pa.uint64(), [0, 1, 2, 2**63 + 1]),
    "single": (pa.float32(), FLOATS),
    "double": (pa.float64(), FLOATS),
    "price": (pa.decimal128(15, 2), [decimal.Decimal(text) for text in ("-2.50", "0.00", "0.05", "0.07", "2.50")]),
    "flag": (pa.bool_(), [False, True]),
    "text": (pa.string(), WORDS),
    "blob": (pa.binary(), [b"", b"\0", b"\xff"]),
    "category": (pa.dictionary(pa.int8(), pa.string()), WORDS[::-1]),
    "day": (pa.date32(), [dt.date(1969, 12, 31), NOON.date(), dt.date(2024, 3, 2)]),
    "millis": (pa.timestamp("ms"), [time for time in TIMES if time.microsecond != 1]),
    "nanos": (pa.timestamp("ns"), TIMES),
    "zoned": (pa.timestamp("us", "UTC"), [time.replace(tzinfo=dt.UTC) for time in TIMES]),
    "clock": (pa.time64("us"), [dt.time(0), dt.time(12), dt.time(12, 0, 0, 1)]),
    "span": (pa.duration("ms"), [dt.timedelta(milliseconds=n) for n in (-1, 0, 1, 2)]),
}
NUMBERS = ["small", "big", "unsigned", "single", "double", "price"]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def make_source(rows=1500):
    rng = random.Random(2)
    columns = {name: pa.array(rng.choices([None, *values], k=rows), kind) for name, (kind, values) in VALUES.items()}
    # One nanosecond past a time that Python can write.
    columns["nanos"] = pc.add(columns["nanos"], pa.array(rng.choices([0, 1], k=rows), pa.duration("ns")))
    return pa.table({"id": range(rows), **columns})


SOURCE = make_source()


@pytest.fixture(params=["MEMORY_ONLY_SER", "OFF_HEAP"])
def table(store, request):
    return store.cache(SOURCE, level=request.param)


def constant(rng, name):
    """Mostly one of the column's own values, and otherwise one of a type that engines convert."""
    others = NUMBERS if name in NUMBERS else ["day", "millis", "nanos"] if name in ("day", "millis", "nanos") else []
    return rng.choice(VALUES[rng.choice([name, name, *others[: rng.randrange(7)]])][1])


def condition(rng, leaf, depth=2):
    if depth and rng.random() < 0.5:
        made = rng.choice([operator.and_, operator.or_])(*(condition(rng, leaf, depth - 1) for _ in range(2)))
    else:
        made = leaf(rng, rng.choice(list(VALUES)))
    return ~made if rng.random() < 0.3 else made


def polars_leaf(rng, name):
    column, value = pl.col(name), pl.lit(constant(rng, name))
    if name in NUMBERS and rng.random() < 0.3:
        column = column.cast(rng.choice([pl.Int16, pl.Float64, pl.Decimal(20, 1), pl.Decimal(9, 3)]), strict=False)
    listed = rng.sample([None, *VALUES[name][1]], 2)
    return rng.choice(
        [
            *(compare(column, value) for compare in COMPARISONS),
            rng.choice(COMPARISONS)(value, column),
            column.is_between(value, pl.lit(constant(rng, name)), rng.choice(["both", "left", "right", "none"])),
            column.is_in(listed, nulls_equal=rng.random() < 0.5),
            rng.choice([column.is_null(), column.is_not_null(), pl.col("flag"), pl.col("id") % 3 == 0]),
            rng.choice([column.eq_missing(value), pl.col("text").str.starts_with(rng.choice(WORDS))]),
        ]
    )


def pyarrow_leaf(rng, name):
    column, value = pc.field(name), pc.scalar(pa.scalar(constant(rng, name)) if name != "unsigned" else 1)
    listed = pa.array(rng.sample([None, *VALUES[name][1]], 2), None if name == "category" else VALUES[name][0])
    return rng.choice(
        [
            *(compare(column, value) for compare in COMPARISONS),
            rng.choice(COMPARISONS)(value, column),
            column.isin(listed),
            column.isin([constant(rng, name)]),
            rng.choice([column.is_null(), column.is_valid(), column.is_null(nan_is_null=True), pc.field("flag")]),
            pc.starts_with(pc.field("text"), rng.choice(WORDS), ignore_case=rng.random() < 0.2),
        ]
    )


def assert_same_answers(make, uncached, cached, refusals):
    rng, compared = random.Random(3), 0
    for _ in range(700):
        try:
            filter = make(rng)
            expected = uncached(filter)
        except refusals:
            continue
        assert cached(filter) == expected, filter
        compared += 1
    assert compared > 400


def test_polars_gets_the_uncached_answers(table):
    def ids(frame):
        return lambda filter: frame.filter(filter).select("id").collect()["id"].to_list()

    make, refusals = functools.partial(condition, leaf=polars_leaf), (pl.exceptions.PolarsError, OverflowError)
    assert_same_answers(make, ids(pl.DataFrame(SOURCE).lazy()), ids(table.to_polars()), refusals)


def test_pyarrow_gets_the_uncached_answers(table):
    def ids(dataset):
        return lambda filter: dataset.to_table(columns=["id"], filter=filter)["id"].to_pylist()

    make, refusals = functools.partial(condition, leaf=pyarrow_leaf), (pa.ArrowException, OverflowError)
    assert_same_answers(make, ids(ds.dataset(SOURCE)), ids(table.to_pyarrow_dataset()), refusals)


@pytest.mark.parametrize("through", [lambda source: source, pl.DataFrame])
def test_duckdb_gets_the_uncached_answers(store, through):
    connection = duckdb.connect()
    connection.register("cached", store.cache(through(SOURCE)).to_pyarrow_dataset())
    connection.from_arrow(pa.table(through(SOURCE))).create("uncached")

    def make(rng):
        def test(name):
            forms = ["{} < ?", "{} >= ?", "{} = ?", "{} <> ?", "{} IN (?, ?)", "{} NOT IN (?, ?)", "{} IS NULL"]
            form = rng.choice([*forms, "{} BETWEEN ? AND ?", "({0} = ? OR {0} > ?)", "{} IS NOT NULL"])
            return form.format(name), [rng.choice(VALUES[name][1]) for _ in range(form.count("?"))]

        tests = [test(name) for name in rng.sample(list(VALUES), rng.choice([1, 1, 2]))]
        return " AND ".join(text for text, _ in tests), [value for _, values in tests for value in values]

    def ids(name):
        return lambda where: connection.execute(
            f"SELECT id FROM {name} WHERE {where[0]} ORDER BY 1", where[1]
        ).fetchall()

    assert_same_answers(make, ids("uncached"), ids("cached"), duckdb.Error)


def test_tuples_mean_what_sql_means(table):
    connection = duckdb.connect()
    connection.from_arrow(SOURCE).create("uncached")
    for name, (_, values) in VALUES.items():
        # SQL would round these constants to the column's type.
        values = [value for value in values if name != "single" or value in (INF, 0.0, 2.5) or value != value]
        tests = [(op, value, "?") for op in ("<", "<=", ">", ">=", "=", "!=") for value in values]
        tests += [(op, values[:2], "(SELECT unnest(?))") for op in ("in", "not in")]
        for op, value, form in [*tests, ("is", None, "NULL"), ("is not", None, "NULL")]:
            query = f"SELECT id FROM uncached WHERE {name} {op} {form} ORDER BY id"
            expected = [row for (row,) in connection.execute(query, [] if value is None else [value]).fetchall()]
            assert pa.table(table.scan(["id"], [(name, op, value)]))["id"].to_pylist() == expected, (name, op, value)


@pytest.fixture
def handed_over(monkeypatch):
    """The columns and the number of rows of each frame that the store gives an engine."""
    seen, frames = [], _polars.frames

    def watch(*arguments):
        for batches in frames(*arguments):
            seen.append((set(pa.table(batches).schema.names), pa.table(batches).num_rows))
            yield batches

    monkeypatch.setattr(_polars, "frames", watch)
    monkeypatch.setattr(_pyarrow, "frames", watch)
    return seen


@pytest.mark.parametrize(
    "filter",
    [
        pl.col("small") > 1,
        pl.col("double") == 2.5,
        pl.col("single") < 0.5,
        pl.col("price").is_between(0.05, 0.07),
        pl.col("price") >= decimal.Decimal("0.07"),
        pl.col("price").is_between(pl.lit(decimal.Decimal("0.05")), pl.lit(decimal.Decimal("0.07"))),
        pl.col("text").is_in(["a", "b"]) & ~pl.col("flag"),
        pl.col("text").str.starts_with("a") | pl.col("blob").is_null(),
        pl.col("blob") == b"\xff",
        pl.col("category") == "é",
        pl.col("day").is_in([NOON.date()]),
        pl.col("day") > NOON,
        pl.col("zoned") >= NOON.replace(tzinfo=dt.UTC),
        pl.col("clock") > dt.time(12),
        pl.col("span") > dt.timedelta(days=-1),
        ~(pl.col("big") <= 1),
    ],
    ids=str,
)
def test_polars_is_handed_only_what_it_needs(table, handed_over, filter):
    passed = table.to_polars().filter(filter).select("id").collect()
    assert handed_over[0][0] == {"id", *filter.meta.root_names()}
    assert sum(rows for _, rows in handed_over) == len(passed) and 0 < len(passed) < len(SOURCE)


@pytest.mark.parametrize(
    ("column", "test"),
    [
        ("day", "= DATE '2024-03-01'"),
        ("price", "BETWEEN 0.05 AND 0.07"),
        ("text", "IN ('a', 'é')"),
        ("category", "= 'a'"),
        ("double", "< 0.5"),
        ("big", "IS NULL"),
    ],
)
def test_duckdb_is_handed_only_what_it_needs_of_a_polars_frame(store, handed_over, column, test):
    connection = duckdb.connect()
    connection.register("cached", store.cache(pl.DataFrame(SOURCE)).to_pyarrow_dataset())
    passed = connection.sql(f"SELECT id FROM cached WHERE {column} {test}").fetchall()
    columns = {"id", column} if column == "double" else {"id"}
    assert handed_over[0][0] <= columns and sum(rows for _, rows in handed_over) == len(passed)
    assert 0 < len(passed) < len(SOURCE)


def test_polars_limits_joins_and_odd_filters_get_the_uncached_answers(table):
    alternating = functools.reduce(
        lambda all, n: (all | (pl.col("id") == n)) & (pl.col("id") != n - 1), range(80), pl.col("flag")
    )
    for query in [
        lambda frame: frame.head(40).filter(pl.col("small") > 0),
        lambda frame: frame.filter(pl.col("small") > 0).head(40),
        lambda frame: frame.head(0),
        lambda frame: frame.slice(1490, 50),
        lambda frame: frame.filter(pl.col("id") < 0),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.sort("big", "id").head(5),
        lambda frame: frame.filter(pl.col("id") > pl.col("id").mean()),
        lambda frame: frame.filter(pl.col("id").map_batches(lambda ids: ids > 9, pl.Boolean, is_elementwise=True)),
        lambda frame: frame.filter(pl.any_horizontal(pl.col("id") == n for n in range(300))),
        lambda frame: frame.filter(alternating),
        lambda frame: frame.join(frame.filter(pl.col("flag")), on="id").sort("id"),
    ]:
        for engine in "in-memory", "streaming":
            expected = query(pl.DataFrame(SOURCE).lazy()).collect()
            pl.testing.assert_frame_equal(query(table.to_polars()).collect(engine=engine), expected)


@pytest.mark.parametrize(("name", "value"), [("day", NOON), ("price", 0.054)])
def test_a_set_that_pyarrow_rounds_gets_the_uncached_answer(table, name, value):
    filter = pc.field(name).isin([value])
    assert table.to_pyarrow_dataset().count_rows(filter=filter) == ds.dataset(SOURCE).count_rows(filter=filter) > 0


def test_nested_columns_can_be_read_through_the_dataset(store):
    words = pa.DictionaryArray.from_arrays([0, 0], pa.array(["word"], pa.string_view()))
    source = pa.table({"a": [{"a": 1}], "words": pa.ListViewArray.from_arrays([0], [2], words)})
    dataset = store.cache(source).to_pyarrow_dataset()
    assert dataset.to_table(columns=["a.a"]).to_pydict() == {"a": [1]} and dataset.to_table() == source


def test_the_dataset_reads_as_pyarrows_own(table):
    ours, theirs, some = table.to_pyarrow_dataset(), ds.dataset(SOURCE), pc.field("small") > 0
    for read in [
        lambda dataset: dataset.to_table(columns=["text", "id"]),
        lambda dataset: dataset.to_table(columns={"twice": pc.field("id") * 2}, filter=some),
        lambda dataset: dataset.to_table(columns=["text"], filter=pc.field(0) < 9),
        lambda dataset: (
            dataset.filter(some).filter(pc.field("flag")).to_table(columns=["id"], filter=pc.field("id") > 9)
        ),
        lambda dataset: dataset.count_rows(filter=some),
        lambda dataset: dataset.count_rows(),
        lambda dataset: dataset.head(7, columns=["id"]),
        lambda dataset: dataset.take([3, 1499, 1, 3], columns=["id"]),
        lambda dataset: max(map(len, dataset.to_batches(batch_size=100))),
    ]:
        assert read(ours) == read(theirs)
    assert pa.table(table.scan(["id"], some)) == theirs.to_table(columns=["id"], filter=some)
    with pytest.raises(OSError, match="to_table"):
        ours.sort_by("id")


@pytest.mark.parametrize(
    ("filter", "error", "message"),
    [
        ([("nowhere", "<", 1)], offheap.SchemaError, "'nowhere' is not among"),
        ([("day", "<", "2024-03-01")], offheap.SchemaError, "'day' cannot be compared"),
        ([("zoned", "<", NOON)], offheap.SchemaError, "time zone"),
        ([("big", "==", None)], offheap.SchemaError, "'is'"),
        ([("text", "in", "ab")], TypeError, "collection"),
        ([("big", "~", 1)], ValueError, "not one of"),
        ([("big", 1)], TypeError, "column, operator, value"),
        (pl.col("big") > 1, TypeError, "to_polars"),
    ],
)
def test_a_wrong_filter_is_refused_at_once(store, filter, error, message):
    with pytest.raises(error, match=message):
        store.cache(SOURCE).scan(filter=filter)
