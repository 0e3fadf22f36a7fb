"""It behaves as Python's users expect: errors, signals, threads, forks and lifetimes."""

import gc
import html
import pathlib
import pickle
import re
import threading
import traceback

import duckdb
import pyarrow as pa
import pytest
from support import figures, is_empty, noise, run

import offheap


def a_function_that_fails(_=None):
    raise KeyError("no such day")


def failing_reader():
    def batches():
        yield from noise(200_000).to_batches()
        a_function_that_fails()

    return pa.RecordBatchReader.from_batches(noise(1).schema, batches())


def test_a_source_that_fails_keeps_its_traceback_and_leaves_nothing(store):
    with pytest.raises(offheap.ProducerError) as raised:
        store.cache(failing_reader())
    assert traceback.extract_tb(raised.value.__cause__.__traceback__)[-1].name == "a_function_that_fails"
    assert is_empty(store)
    with pytest.raises(offheap.ProducerError, match="too far"):
        store.cache(
            duckdb.sql("SELECT CASE WHEN i < 3000000 THEN i ELSE error('too far') END FROM range(4000000) t(i)")
        )
    assert is_empty(store)


def test_a_partition_that_fails_keeps_its_traceback_through_every_reader_and_is_tried_again(store):
    loaders = [noise, a_function_that_fails]
    table = store.cache_partitions(lambda n: loaders[n](1), 2)
    dataset = table.to_pyarrow_dataset()
    for read in len, lambda _: dataset.to_table(), lambda _: table.to_polars().collect():
        with pytest.raises(offheap.ProducerError, match="partition 1") as raised:
            read(table)
        assert isinstance(raised.value.__cause__, KeyError)
    # These pass through Arrow's C interface, which carries only text.
    for read in pa.table, lambda _: duckdb.from_arrow(dataset).fetchall():
        with pytest.raises(
            Exception, match=r"(?s)partition 1.*a_function_that_fails|a_function_that_fails.*partition 1"
        ):
            read(table)
    loaders[1] = noise
    assert len(table) == 2


@pytest.mark.parametrize(
    "work",
    [
        "store.cache(endless)",
        "store.cache(pa.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch)))",
        "len(store.cache_partitions(lambda _: batch, 10**9))",
        "pa.table(store.cache_partitions(lambda _: batch, 10**9).scan(filter=('id', '<', 0)))",
        "duckdb.from_arrow(store.cache_partitions(lambda _: batch, 10**9).to_pyarrow_dataset()).sum('id').fetchall()",
        "store.cache_partitions(lambda _: batch, 10**9).to_polars().filter(pl.col('id') < 0).collect()",
    ],
)
def test_ctrl_c_interrupts_work_that_would_never_end(tmp_path, work):
    program = f"""
        import itertools, os, signal, sys, threading, time
        # A test that runs in the background inherits an order to ignore the signal.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        import duckdb, polars as pl, pyarrow as pa, offheap
        # With more threads, DuckDB may run the scan on one that gets no signals.
        duckdb.execute("SET threads = 1")
        store, batch = offheap.Store("64MiB", sys.argv[1]), pa.record_batch({{"id": [0] * 50_000}})
        # Reading it runs no Python code, so the timer's thread can only run if the GIL is released.
        endless = pa.Table.from_batches([pa.record_batch([pa.repeat(0, 10**7)], ["id"])] * 10**5)
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            try:
                {work}
            finally:
                # Through a C stream or Polars, the interrupt comes after an exception of theirs.
                time.sleep(2)
        except KeyboardInterrupt:
            print("interrupted", len(store.cache(batch)))
    """
    assert run(program, tmp_path) == "interrupted 50000\n"


def test_progress_counts_every_row(store, capsys):
    steps = []
    store.cache(noise(200_000), progress=steps.append)
    assert sum(steps) == 200_000 and len(steps) > 1
    len(store.cache_partitions(lambda n: noise(n + 1), 2, progress=steps.append))
    assert steps[-2:] == [1, 2]
    store.cache(noise(200_000), progress=True)
    assert capsys.readouterr().err.endswith("\roffheap: 200,000 rows\n")


@pytest.mark.parametrize("level", ["OFF_HEAP", "MEMORY_AND_DISK_SER", "DISK_ONLY"])
def test_arrays_outlive_their_table_and_store(tmp_path, level):
    with offheap.Store("16MiB", tmp_path) as store:
        table = store.cache(noise(300_000), level=level)
        arrays, reader = pa.table(table), pa.RecordBatchReader.from_stream(table)
        table.unpersist()
        store.cache(noise(2_000_000, 1), level=level)
    for use in store.report, store.tables, lambda: store.get("a"), lambda: len(table), lambda: store.cache(noise(1)):
        with pytest.raises(offheap.ClosedError, match="closed"):
            use()
    with pytest.raises(pa.ArrowException, match="closed"):
        reader.read_all()
    store = table = reader = use = None
    gc.collect()
    assert arrays.equals(noise(300_000))


def test_a_stream_keeps_its_table_and_store_and_the_files_go_with_them(tmp_path):
    reader = pa.RecordBatchReader.from_stream(offheap.Store("4MiB", tmp_path).cache(noise(1_000_000)))
    gc.collect()
    assert reader.read_all().equals(noise(1_000_000))
    del reader
    offheap.Store("4MiB", tmp_path).close()
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_closing_a_store_under_running_threads_gives_them_errors(tmp_path):
    store, outcomes, started = offheap.Store("8MiB", tmp_path), [], threading.Barrier(4)
    lazy = store.cache_partitions(lambda n: noise(50_000, n), 40, level="MEMORY_ONLY_SER").to_pyarrow_dataset()

    def repeat(work):
        work()
        started.wait()
        with pytest.raises(offheap.ClosedError) as raised:
            while True:
                work()
        outcomes.append(raised)

    works = [lazy.to_table, lambda: store.cache(noise(500_000)), lambda: store.put("key", bytes(100_000))]
    threads = [threading.Thread(target=repeat, args=[work]) for work in works]
    for thread in threads:
        thread.start()
    started.wait()
    store.close()
    for thread in threads:
        thread.join()
    assert len(outcomes) == 3


def test_a_forked_child_gets_errors_and_harms_nothing(tmp_path):
    program = """
        import os, sys, warnings
        import pyarrow as pa, offheap
        from support import noise
        warnings.simplefilter("ignore", DeprecationWarning)
        with offheap.Store("4MiB", sys.argv[1], persistent=True) as store:
            table, named = store.cache(noise(1_000_000)), store.cache(noise(9), name="named")
            store.put("key", b"abc")
            view, reader = store.get("key"), pa.RecordBatchReader.from_stream(table)
            reader.read_next_batch()
            if os.fork() == 0:
                uses = [store.report, named.unpersist, reader.read_all, table.scan, lambda: store.put("key", b"")]
                for use in uses:
                    try:
                        use()
                        print("no error")
                    except Exception as error:
                        assert "forked" in str(error)
                assert view == b"abc" and len(offheap.Store("4MiB").cache(noise(9))) == 9
                sys.exit()
            assert os.wait()[1] == 0
            assert pa.table(table).equals(noise(1_000_000)) and store.get("key") == b"abc"
        print(offheap.Store("4MiB", sys.argv[1], persistent=True).tables())
    """
    assert run(program, tmp_path) == "['named']\n"


def test_exiting_in_the_middle_of_scans_is_quiet_and_leaves_no_files(tmp_path):
    program = """
        import sys
        import duckdb, pyarrow as pa, offheap
        from support import noise
        store = offheap.Store("8MiB", sys.argv[1])
        store.put("key", b"abc")
        held = store.get("key")
        for table in store.cache(noise(2_000_000)), store.cache_partitions(lambda n: noise(50_000, n), 1000):
            dataset, reader = table.to_pyarrow_dataset(), pa.RecordBatchReader.from_stream(table)
            reader.read_next_batch()
            table.to_polars().filter(id=5).head(1).collect()
            duckdb.sql("SELECT * FROM dataset LIMIT 1").fetchall()
    """
    assert run(program, tmp_path) == "" and not list(tmp_path.iterdir())


def test_exiting_waits_for_a_load_that_polars_began_after_its_limit():
    program = """
        import time
        import polars as pl, offheap
        store = offheap.Store("8MiB")
        table = store.cache_partitions(lambda _: time.sleep(0.02) or pl.DataFrame({"a": range(99)}), 300)
        print(table.to_polars().filter(pl.col("a") > 5).head(1).collect().item())
    """
    assert [run(program) for _ in range(3)] == ["6\n"] * 3


def test_it_needs_no_other_package():
    program = """
        import importlib.machinery, sys
        find, absent = importlib.machinery.PathFinder.find_spec, ["pyarrow", "numpy", "pandas", "duckdb"]
        importlib.machinery.PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
        import offheap
        assert "polars" not in sys.modules
        store = offheap.Store("4MiB")
        store.put("key", b"abc")
        import polars as pl
        table = store.cache(pl.DataFrame({"a": [1, 2, 3]}))
        copy = store.cache(table.scan(filter=[("a", ">", 1)]))
        print(bytes(store.get("key")), copy.schema, copy.to_polars().filter(pl.col("a").is_in([3])).collect().item())
    """
    assert run(program) == "b'abc' a: Int64 3\n"


def test_the_report_is_text_or_a_page_in_which_names_stay_text(store):
    name = '<script>"x"</script>'
    store.cache(noise(1000), name=name)
    assert name in repr(store.report()) and figures(store, name)["level"] == "MEMORY_AND_DISK_SER"
    [page] = re.findall(r'srcdoc="([^"<]*)"></iframe>$', store.report()._repr_html_())
    assert "<script>" not in html.unescape(page) and name in html.unescape(html.unescape(page))


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: offheap.Store("lots"), ValueError, '`memory` is "lots"'),
        (lambda: offheap.Store(-1), ValueError, "`memory`"),
        (lambda: offheap.Store("1KiB"), ValueError, "budget"),
        (lambda: offheap.Store("1GiB", persistent=True), ValueError, "`disk`"),
        (lambda: offheap.Store("1GiB", "/dev/null/spill"), offheap.StorageError, "/dev/null/spill"),
        (lambda: offheap.Store("1GiB").cache(noise(1), level="FAST"), ValueError, "the levels are"),
        (lambda: offheap.Store("1GiB").cache(noise(1), level="DISK_ONLY"), ValueError, "`disk`"),
        (lambda: offheap.Store("1GiB").cache(noise(1), level="NONE"), ValueError, "keeps nothing"),
        (lambda: offheap.Store("1GiB").cache_partitions(noise, 0), ValueError, "at least one"),
        (lambda: pickle.dumps(offheap.Store("1GiB").cache(noise(1))), TypeError, "pickle"),
    ],
)
def test_a_wrong_setting_is_named(use, error, message):
    with pytest.raises(error, match=message):
        use()


def test_the_manuals_programs_run(tmp_path, monkeypatch):
    page = (pathlib.Path(__file__).parents[3] / "docs/python.md").read_text()
    programs = re.findall(r"(?ms)^```python\n(.*?)^```", page)
    monkeypatch.chdir(tmp_path)
    assert len(programs) >= 4
    for program in programs:
        run(program)
