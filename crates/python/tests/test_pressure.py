"""Tables that are larger than their room: they spill, are computed again, or are refused."""

import collections
import concurrent.futures
import time

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from support import MIB, damage, figures, is_empty, noise, run

import offheap


class Days:
    """Partitions of 0.8 MB when packed, which count their loads."""

    def __init__(self):
        self.loads = collections.Counter()

    def __call__(self, day):
        self.loads[day] += 1
        return noise(100_000, day)

    @staticmethod
    def all(count):
        return pa.concat_tables(noise(100_000, day) for day in range(count))


def test_a_table_of_five_budgets_stays_within_one(tmp_path):
    program = """
        import sys
        import duckdb, polars as pl, pyarrow as pa
        import offheap
        from support import MIB, figures, noise, resident

        def use(budget, batches):
            with offheap.Store(budget, sys.argv[1], threads=2) as store:
                source = (noise(100_000, n).to_batches()[0] for n in range(batches))
                table = store.cache(pa.RecordBatchReader.from_batches(noise(1).schema, source))
                assert figures(store)["disk_bytes"] > 4 * budget
                rows, dataset = 100_000 * batches, table.to_pyarrow_dataset()
                assert sum(map(len, pa.RecordBatchReader.from_stream(table))) == rows
                assert duckdb.sql("SELECT max(id), count(noise) FROM dataset").fetchall() == [(rows - 1, rows)]
                query = table.to_polars().select(pl.col("id").max(), pl.col("noise").count())
                assert query.collect(engine="streaming").row(0) == (rows - 1, rows)

        # A small run first, so that the engines' own code and buffers are not counted.
        use(4 * MIB, 30)
        open("/proc/self/clear_refs", "w").write("5")
        before = resident("VmRSS")
        use(128 * MIB, 840)
        print(resident("VmHWM") - before)
    """
    assert 100 * MIB < int(run(program, tmp_path)) < 1.25 * 128 * MIB + 16 * MIB


@pytest.mark.parametrize(
    "source",
    [
        'pl.DataFrame({"doc": ["", "x" * 60_000, "y" * 60_000]})[[0] * 20_000 + [1, 2] * 4096]',
        "pa.RecordBatchReader.from_batches(with_own_dictionary(0).schema, map(with_own_dictionary, range(60)))",
    ],
    ids=["views that share their bytes", "large dictionaries"],
)
def test_what_is_larger_than_it_looks_is_not_held_all_at_once(tmp_path, source):
    program = f"""
        import sys, time
        import polars as pl, pyarrow as pa, offheap
        from support import noise, resident

        def with_own_dictionary(n):
            return pa.record_batch([pa.DictionaryArray.from_arrays([0], noise(1_000_000, n)["id"].chunk(0))], ["id"])

        source, store = {source}, offheap.Store("32MiB", sys.argv[1], threads=16)
        before = resident("VmHWM")
        reader = pa.RecordBatchReader.from_stream(store.cache(source))
        reader.read_next_batch()
        time.sleep(0.5)
        print(resident("VmHWM") - before)
    """
    assert int(run(program, tmp_path)) < 200 * MIB


def test_the_memory_of_batches_goes_back_to_the_system():
    program = """
        import time
        import pyarrow as pa, offheap
        from support import MIB, resident

        table = offheap.Store("64MiB").cache(pa.table({"zeros": pa.chunked_array([pa.repeat(0, MIB)] * 40)}))
        before = resident("VmRSS")
        batches = pa.table(table)
        assert resident("VmRSS") > before + 250 * MIB
        del batches
        while resident("VmRSS") > before + 50 * MIB:
            time.sleep(0.1)
    """
    run(program)


def test_unpersist_and_garbage_give_the_room_back(store):
    table = store.cache(noise(100_000))
    store.cache(noise(100_000, 1))
    assert len(store.report().to_dict()["datasets"]) == 1
    table.unpersist()
    table.unpersist()
    assert is_empty(store)
    with pytest.raises(offheap.ClosedError, match="unpersisted"):
        pa.table(table)


@pytest.mark.parametrize("setting", ["memory", "disk_quota"])
def test_a_source_with_no_room_raises_and_harms_no_other_table(tmp_path, setting):
    disk = {"disk": tmp_path, "disk_quota": "4MiB"} if setting == "disk_quota" else {}
    with offheap.Store("8MiB", **disk) as store:
        kept = store.cache(noise(200_000), name="kept")
        with pytest.raises(offheap.NoRoomError, match=setting):
            store.cache(noise(3_000_000), name="kept")
        assert pa.table(kept).equals(noise(200_000)) and len(store.report().to_dict()["datasets"]) == 1
        assert len(store.cache(noise(200_000))) == 200_000


def test_partitions_are_loaded_only_when_they_are_read(store):
    days = Days()
    table = store.cache_partitions(days, 5)
    frame = table.to_polars()
    assert "5 lazy partitions" in repr(table) and not days.loads
    assert len(frame.head(3).collect()) == 3 and days.loads == {0: 1}
    assert len(table) == 500_000 and pa.table(table).equals(Days.all(5))
    assert days.loads == dict.fromkeys(range(5), 1)


@pytest.mark.parametrize("level", ["MEMORY_ONLY_SER", "OFF_HEAP_ONLY", "AUTO", "NONE"])
def test_a_partition_with_no_room_is_loaded_once_for_each_read(level):
    days = Days()
    with offheap.Store("8MiB") as store:
        table = store.cache_partitions(days, 20, level=level)
        assert len(table) == 2_000_000
        for _ in range(3):
            days.loads.clear()
            assert pa.table(table).equals(Days.all(20))
            assert set(days.loads.values()) == {1} and (len(days.loads) < 20 or level == "NONE")
        assert level == "NONE" or figures(store)["recomputes"] > 0


def test_a_dropped_partition_is_loaded_again():
    days = Days()
    with offheap.Store("8MiB") as store:
        table = store.cache_partitions(days, 4)
        assert len(table) == 400_000
        store.cache(noise(700_000)).unpersist()
        assert pa.table(table).equals(Days.all(4)) and days.loads[0] == 2


def test_damage_is_recomputed_or_reported(store, tmp_path):
    days = Days()
    lazy, whole = store.cache_partitions(days, 2, level="DISK_ONLY"), store.cache(noise(1000), level="DISK_ONLY")
    len(lazy)
    damage(tmp_path)
    assert pa.table(lazy).equals(Days.all(2)) and days.loads == {0: 2, 1: 2}
    for _ in range(2):
        with pytest.raises(offheap.StorageError):
            whole.to_pyarrow_dataset().to_table()


def test_threads_that_miss_a_partition_load_it_once(store):
    days = Days()
    table = store.cache_partitions(lambda day: time.sleep(0.05) or days(day), 4)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda _: pa.table(table).equals(Days.all(4)), range(6)))
    assert days.loads == dict.fromkeys(range(4), 1)


def test_keys_never_meet_the_dictionary_of_another_load():
    loads = iter(range(10**9))

    def load(_):
        words = ["even", "odd"] if next(loads) % 2 else ["odd", "even"]
        keys = pa.array([words.index("even"), words.index("odd")] * 25_000, pa.int8())
        return noise(50_000).append_column("word", pa.DictionaryArray.from_arrays(keys, words))

    def read(number):
        found = pa.table(tables[number % 2].scan(["id"], [("word", "==", "odd")]))["id"].to_numpy()
        return len(found) == 6 * 25_000 and (found % 2 == 1).all()

    with offheap.Store("4MiB") as store, concurrent.futures.ThreadPoolExecutor(4) as pool:
        tables = [store.cache_partitions(load, 6) for _ in range(2)]
        assert all(pool.map(read, range(40))) and next(loads) > 12


def test_a_partition_may_be_computed_from_other_tables_by_the_engines(store):
    base = store.cache(noise(10_000))

    def by_duckdb(n):
        connection = duckdb.connect()
        connection.register("base", base.to_pyarrow_dataset())
        return connection.sql(f"SELECT id FROM base WHERE id % 3 = {n}")

    def by_polars(n):
        return base.to_polars().filter(pl.col("id") % 3 == n).select("id").collect()

    for load in by_duckdb, by_polars:
        assert store.cache_partitions(load, 3).to_polars().sum().collect().item() == sum(range(10_000))
        dataset = store.cache_partitions(load, 3).to_pyarrow_dataset()  # noqa: F841
        assert duckdb.sql("SELECT sum(id) FROM dataset").fetchall() == [(sum(range(10_000)),)]


def test_a_partition_that_needs_itself_is_an_error(store):
    table = store.cache_partitions(lambda _: pa.table(table), 1)
    with pytest.raises(offheap.ProducerError, match="needed to compute itself"):
        len(table)


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"a": [1.0], "b": ["x"]}, '"a": it was Int64 at first, and is now Float64'),
        ({"a": [1]}, '"b": it is missing'),
        ({"a": [1], "b": ["x"], "c": [1]}, '"c": it was not there'),
        ({"b": ["x"], "a": [1]}, '"a": "b" is in its place'),
    ],
)
def test_a_partition_with_other_columns_is_named(store, later, message):
    table = store.cache_partitions(lambda n: pa.table(later if n else {"a": [1], "b": ["x"]}), 2)
    with pytest.raises(offheap.SchemaError, match=f"partition 1: column {message}"):
        len(table)


def test_values_and_tables_share_the_budget():
    with offheap.Store("8MiB") as store:
        assert all(store.put(str(n), bytes(MIB)) for n in range(20))
        table = store.cache(noise(500_000))
        assert store.report().to_dict()["storage_bytes"] <= 8 * MIB and store.get("0") is None
        assert all(store.put(str(n), bytes(MIB)) for n in range(20))
        assert pa.table(table).equals(noise(500_000))
