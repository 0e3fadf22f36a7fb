"""Named tables and values outlive the interpreter."""

import datetime as dt
import functools
import pathlib
import shutil
import signal

import numpy as np
import pyarrow as pa
import pytest
from support import damage, figures, noise, run

import offheap

OPEN = """
    import os, signal, sys
    import numpy, pyarrow, offheap
    from support import noise
    store = offheap.Store("32MiB", sys.argv[1], persistent=True)
"""


def reopen(folder, memory="32MiB"):
    return offheap.Store(memory, folder, persistent=True)


def never(partition):
    raise AssertionError(f"partition {partition} was loaded")


@pytest.mark.parametrize(
    ("end", "returncode"), [("pass", 0), ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL)]
)
def test_named_tables_are_there_after_the_interpreter_exits_or_is_killed(tmp_path, end, returncode):
    program = f"""
    store.cache(noise(9), name="trips")
    store.cache(noise(300_000), name="trips")
    store.cache(noise(5), name="gone").unpersist()
    unnamed = store.cache(noise(5), level="DISK_ONLY")
    len(store.cache_partitions(lambda n: noise(1000, n), 3, name="days"))
    {end}
    """
    run(OPEN + program, tmp_path, returncode=returncode)
    with reopen(tmp_path, "2MiB") as store:
        assert store.tables() == ["days", "trips"]
        assert pa.table(store.table("trips")).equals(noise(300_000))
        assert pa.table(store.cache_partitions(never, 3, name="days"))["id"].to_pylist() == list(range(3000))
        with pytest.raises(KeyError):
            store.table("gone")


def test_a_named_table_is_read_from_memory_though_it_is_on_disk_too(tmp_path):
    with reopen(tmp_path) as store:
        pa.table(store.cache(noise(300_000), name="trips"))
        trips = figures(store, "trips")
        assert trips["disk_bytes"] >= trips["serialized_bytes"] > 0 == trips["disk_hits"]


def test_values_are_there_after_the_interpreter_exits(tmp_path):
    run(OPEN + '    store.put("bytes", b"abc"); store.put("array", numpy.eye(3), irreplaceable=True)', tmp_path)
    with reopen(tmp_path) as store:
        assert store.get("bytes") == b"abc" and (store.get("array") == np.eye(3)).all()


def test_a_kill_during_a_fill_leaves_the_earlier_table_and_nothing_else(tmp_path):
    program = """
    store.cache(noise(9), name="trips")
    store.put("needed", b"abc", irreplaceable=True)
    store.cache(noise(2_000_000), name="trips", progress=lambda _: os.kill(os.getpid(), signal.SIGKILL))
    """
    run(OPEN + program, tmp_path, returncode=-signal.SIGKILL)
    with pytest.warns(RuntimeWarning, match='has lost value "needed"$'), reopen(tmp_path) as store:
        assert pa.table(store.table("trips")).equals(noise(9))
        assert store.report().to_dict()["disk_bytes"] < 100_000
    reopen(tmp_path).close()


def test_a_damaged_folder_says_what_it_lost(tmp_path):
    with reopen(tmp_path) as store:
        store.cache(noise(1000), name="trips")
    damage(tmp_path)
    with pytest.warns(RuntimeWarning, match="has lost"), reopen(tmp_path) as store:
        assert store.tables() == [] and store.report().to_dict()["datasets"] == []


def test_a_lazy_table_keeps_its_partitions_only_for_the_same_count_and_level(tmp_path):
    with reopen(tmp_path) as store:
        assert store.cache_partitions(lambda n: noise(10, n), 2, name="days").schema.names == ["id", "noise"]
    with reopen(tmp_path) as store:
        with pytest.raises(offheap.ProducerError, match="partition 1.*cache_partitions"):
            len(store.table("days"))
        earlier = store.cache_partitions(lambda n: noise(20, n), 2, name="days")
        assert len(earlier) == len(store.table("days")) == 30
        assert len(store.cache_partitions(lambda n: noise(20, n), 3, name="days")) == 60
        with pytest.raises(offheap.ClosedError, match="replaced"):
            len(earlier)


def test_a_folder_has_one_store_at_a_time_and_needs_a_level_with_disk(tmp_path):
    with reopen(tmp_path) as store:
        with pytest.raises(offheap.StorageError, match="another store has it open"):
            reopen(tmp_path)
        with pytest.raises(ValueError, match="needs a level with disk"):
            store.cache(noise(1), name="trips", level="MEMORY_ONLY_SER")


def test_no_call_loses_a_table_or_the_folder_unasked(tmp_path):
    deep = functools.reduce(lambda inner, _: pa.list_(inner), range(62), pa.int8())
    with reopen(tmp_path) as store:
        table = store.cache(noise(9), name="trips")
        with pytest.raises(ValueError, match="unpersist it first"):
            store.cache_partitions(never, 2, name="trips")
        with pytest.raises(offheap.SchemaError, match='"deep": it is nested too deeply'):
            store.cache(pa.table({"deep": pa.nulls(1, deep)}), name="trips")
    with pytest.raises(offheap.ClosedError):
        table.unpersist()
    with reopen(tmp_path) as store:
        assert pa.table(store.table("trips")).equals(noise(9))


def fixture_table():
    """What `data/tables_1` holds as the table `trips`, and twice as the lazy table `days`."""
    columns = {
        "at": pa.array(
            [dt.datetime(2024, 3, 1) + dt.timedelta(minutes=n) for n in range(400)], pa.timestamp("s", "UTC")
        ),
        "zone": pa.DictionaryArray.from_arrays(
            pa.array([2, None, 0, 2] * 100, pa.int8()), ["c", "b", "a"], ordered=True
        ),
        "stops": pa.array([["x"], None, [], ["y", "z"]] * 100, pa.list_(pa.dictionary(pa.int32(), pa.string()))),
    }
    return pa.table(columns, metadata={"city": "Lima"})


def test_version_1_opens(tmp_path):
    shutil.copytree(pathlib.Path(__file__).parent / "data/tables_1", tmp_path / "copy")
    with reopen(tmp_path / "copy") as store:
        assert pa.table(store.table("trips")).equals(fixture_table(), check_metadata=True)
        assert pa.table(store.cache_partitions(never, 2, name="days")).equals(pa.concat_tables([fixture_table()] * 2))
        assert store.get("bytes") == b"abc"
        np.testing.assert_array_equal(store.get("array"), np.eye(2, dtype="f4"), strict=True)
