"""What goes in comes back, or the error names the column."""

import datetime as dt
import decimal
import random

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
from support import figures, in_batches, is_empty, noise

import offheap

ROWS = 9000
LEVELS = ["MEMORY_AND_DISK_SER", "OFF_HEAP", "DISK_ONLY"]


def every_type():
    rng = random.Random(1)

    def column(kind, make):
        return pa.array([None if rng.random() < 0.1 else make(rng.randrange(100)) for _ in range(ROWS)], kind)

    def text(n):
        return "é" * (n % 20) + str(n)

    category = pa.dictionary(pa.int8(), pa.string())
    numbers = [pa.int8(), pa.uint16(), pa.int32(), pa.uint64(), pa.float16(), pa.float32(), pa.float64(), pa.date32()]
    times = [pa.time32("s"), pa.time64("ns"), pa.duration("ms"), pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo")]
    decimals = [pa.decimal32(5, 2), pa.decimal64(12, 2), pa.decimal128(30, 2), pa.decimal256(50, 2)]
    lists = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
    ids = pa.array([n % 2 for n in range(ROWS)], pa.int8())
    variants = [column(pa.int64(), int), column(pa.string(), text)]
    columns = [
        *(column(kind, int) for kind in numbers + times),
        *(column(kind, lambda n: decimal.Decimal(n) / 4) for kind in decimals),
        *(column(kind, text) for kind in (pa.string(), pa.large_string(), pa.string_view(), category)),
        *(column(kind, bytes) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
        *(column(make(pa.int32()), lambda n: [n, None][: n % 3]) for make in lists),
        column(pa.bool_(), lambda n: n < 50),
        column(pa.null(), lambda n: None),
        column(pa.date64(), lambda n: n * 86_400_000),
        column(pa.month_day_nano_interval(), lambda n: (n, -n, n)),
        column(pa.binary(3), lambda n: bytes([n] * 3)),
        column(pa.list_(pa.float32(), 2), lambda n: [n, -n]),
        column(pa.list_(category), lambda n: [text(n)] * (n % 3)),
        column(pa.list_(pa.string_view()), lambda n: [text(n)] * (n % 3)),
        column(pa.struct([("a", pa.int8()), ("b", category)]), lambda n: {"a": n, "b": text(n)}),
        column(pa.map_(pa.string(), pa.int16(), keys_sorted=True), lambda n: [("a", n), ("b", None)][: n % 3]),
        column(pa.uuid(), lambda n: bytes([n] * 16)),
        pa.UnionArray.from_sparse(ids, variants),
        pa.UnionArray.from_dense(ids, pa.array(range(ROWS), pa.int32()), variants),
        pa.RunEndEncodedArray.from_arrays(pa.array(range(9, ROWS + 1, 9), pa.int16()), variants[1][: ROWS // 9]),
        pa.DictionaryArray.from_arrays(ids, pa.array([1.5, None, 7.0]), ordered=True),
    ]
    fields = [pa.field(f"{n} {array.type}", array.type, metadata={"unit": str(n)}) for n, array in enumerate(columns)]
    return pa.table(columns, schema=pa.schema(fields, metadata={"source": "tests", "b": "2"}))


EVERY_TYPE = every_type()


def assert_same(found, expected):
    found.validate(full=True)
    assert found.schema.equals(expected.schema, check_metadata=True)
    for name in expected.schema.names:
        assert found[name].equals(expected[name]), name


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("sizes", [[ROWS], [1, 7, 300, 5000]])
def test_every_arrow_type_comes_back(store, level, sizes):
    source = in_batches(EVERY_TYPE.slice(3), sizes)
    table = store.cache(source, level=level)
    assert len(table) == ROWS - 3 and table.schema == source.schema
    assert_same(pa.table(table), source)


def test_every_arrow_type_comes_back_when_computed_when_stored_and_after_a_restart(tmp_path):
    with offheap.Store("8MiB", tmp_path, persistent=True) as store:
        table = store.cache_partitions(lambda _: EVERY_TYPE, 2, name="all")
        for _ in range(2):
            assert_same(pa.table(table), pa.concat_tables([EVERY_TYPE] * 2))
    with offheap.Store("8MiB", tmp_path, persistent=True) as store:
        assert_same(pa.table(store.table("all")), pa.concat_tables([EVERY_TYPE] * 2))


@pytest.mark.parametrize("level", LEVELS)
def test_every_arrow_type_can_be_filtered_by_another_column(store, level):
    source = EVERY_TYPE.append_column("n", pa.array(range(ROWS)))
    found = pa.table(store.cache(source, level=level).scan(filter=[[("n", "<", 5)], [("n", ">=", ROWS - 5)]]))
    assert_same(found, pa.concat_tables([source[:5], source[-5:]]))


def test_pandas_categories_and_index_come_back(store):
    sizes = pd.Categorical(["large"] * 70_000 + ["small"] * 70_000, ["small", "unused", "large"], ordered=True)
    index = pd.date_range("2024-03-01", periods=len(sizes), freq="s", tz="Europe/Paris", name="at")
    frame = pd.DataFrame({"size": sizes, "count": pd.array([1, None] * 70_000, "Int32")}, index)
    table = store.cache(frame)
    pd.testing.assert_frame_equal(pd.DataFrame.from_arrow(table), frame, check_freq=False)
    assert pd.DataFrame.from_arrow(table.scan(filter=("count", ">", 1)))["size"].dtype == sizes.dtype


def test_polars_types_come_back(store):
    columns = {
        "enum": pl.Series(["b", None], dtype=pl.Enum(["c", "b", "a"])),
        "category": pl.Series(["x", "y"], dtype=pl.Categorical),
        "categories": pl.Series([["x"], ["z", None]], dtype=pl.List(pl.Categorical)),
        "nothing": [None, None],
        "text": ["a string that is too long for its view", ""],
        "at": pl.Series([dt.datetime(2024, 3, 1), None], dtype=pl.Datetime("ns", "America/Lima")),
        "vector": pl.Series([[1, 2], None], dtype=pl.Array(pl.Float32, 2)),
        "nested": [{"a": [1], "b": "x", "c": None}, None],
        "price": [decimal.Decimal("1.25"), None],
        "clock": [dt.time(1, 2), None],
    }
    frame = pl.concat([pl.DataFrame(columns)] * 3).gather([0, 1, 3] * 30_000)
    table = store.cache(frame)
    pl.testing.assert_frame_equal(pl.DataFrame(table), frame)
    pl.testing.assert_frame_equal(table.to_polars().collect(), frame)
    pl.testing.assert_frame_equal(pl.DataFrame(store.cache(frame.lazy().collect_batches(chunk_size=999))), frame)


def test_a_duckdb_relation_comes_back(store):
    query = "SELECT i, i::HUGEINT h, 'b'::ENUM('a', 'b') e, MAP {i: [i]} m, INTERVAL (i) DAY d FROM range(200000) t(i)"
    assert_same(pa.table(store.cache(duckdb.sql(query))), pa.table(duckdb.sql(query)))


def test_dictionaries_that_change_between_batches_come_back(store):
    chunks = [pa.array([f"{n}-{k}" for k in range(120)] * 9, pa.dictionary(pa.int8(), pa.string())) for n in range(5)]
    source = pa.table({"code": pa.chunked_array(chunks)})
    for table in store.cache(source), store.cache_partitions(lambda _: source, 1):
        assert [chunk.dictionary for chunk in pa.table(table)["code"].chunks] == [chunk.dictionary for chunk in chunks]
        assert (
            pa.table(table.scan(filter=("code", "in", ["1-5", "4-0"])))["code"].to_pylist() == ["1-5"] * 9 + ["4-0"] * 9
        )


def test_a_large_dictionary_is_stored_once(store):
    words = pa.array([random.Random(n).randbytes(20) for n in range(50_000)])
    source = pa.table({"word": pa.DictionaryArray.from_arrays(np.arange(1_000_000, dtype="i4") % len(words), words)})
    table = store.cache(in_batches(source, [10_000]))
    assert pa.table(table).equals(source)
    assert figures(store)["serialized_bytes"] < 1.2 * (words.nbytes + 2 * len(source))


@pytest.mark.parametrize(
    ("source", "column"),
    [
        (pl.DataFrame({"fine": [1], "thing": pl.Series([object()], dtype=pl.Object)}), "thing"),
        (pl.DataFrame({"fine": [1], "huge": pl.Series([1], dtype=pl.Int128)}), "huge"),
        (pa.table({"fine": [1], "latin": pa.array([b"caf\xe9"]).view(pa.string())}), "latin"),
        (pa.table({"short": pa.array([b"caf\xe9"], pa.binary_view()).view(pa.string_view())}), "short"),
        (pa.table({"long": pa.array([b"a" * 20 + b"\xe9"], pa.binary_view()).view(pa.string_view())}), "long"),
        (pa.table([[1]], schema=pa.schema([pa.field("tagged", pa.int8(), metadata={b"k": b"\xff"})])), "tagged"),
        (pa.table({"ids": pa.DictionaryArray.from_arrays([0], pa.array([bytes(16)], pa.uuid()))}), "ids"),
        (pa.table({"runs": pa.RunEndEncodedArray.from_arrays([1], pa.array([bytes(16)], pa.uuid()))}), "runs"),
    ],
)
def test_a_column_that_cannot_come_back_is_named(store, source, column):
    with pytest.raises(offheap.SchemaError, match=column):
        store.cache(source)
    assert is_empty(store)


@pytest.mark.parametrize("rows", [0, 1, 8191, 8192, 8193, 65_536, 65_537])
def test_any_number_of_rows_comes_back(store, rows):
    table = store.cache(noise(rows))
    assert len(table) == rows == pa.table(table.scan([])).num_rows
    assert pa.table(table).equals(noise(rows))
    assert table.to_polars().collect().shape == (rows, 2)


def test_tiny_batches_pack_as_well_as_large_ones(store):
    source = pa.table({"n": np.arange(40_000) % 7})
    whole, rows = store.cache(source, name="whole"), store.cache(in_batches(source, [1, 2]), name="rows")
    assert pa.table(rows).equals(pa.table(whole))
    assert figures(store, "rows")["serialized_bytes"] == figures(store, "whole")["serialized_bytes"] < 20_000


def test_long_values_and_wide_tables_pass_through_a_small_store(tmp_path):
    long = pa.table({"blob": [random.Random(n).randbytes(300_000 if n % 10 == 3 else n) for n in range(300)]})
    wide = pa.table({f"c{n}": np.arange(3000) * n for n in range(1500)})
    with offheap.Store("4MiB", tmp_path) as store:
        for source in long, wide:
            assert pa.table(store.cache(source)).equals(source)


def test_columns_of_one_name_are_kept_and_cannot_be_asked_for(store):
    source = pa.table([[1], ["a"], [2.0]], names=["x", "x", "y"])
    table = store.cache(source)
    assert pa.table(table).equals(source) and pa.table(table.scan("y")).to_pydict() == {"y": [2.0]}
    with pytest.raises(offheap.SchemaError, match="'x' is the name of several"):
        table.scan(["x"])


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ([1, 2], TypeError, "list"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect_batches"),
        (pl.Series([1]), TypeError, "one column"),
        (pa.table({}), offheap.SchemaError, "no columns"),
    ],
)
def test_what_is_not_a_table_is_refused(store, source, error, message):
    with pytest.raises(error, match=message):
        store.cache(source)
