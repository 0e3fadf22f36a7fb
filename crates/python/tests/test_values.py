"""Byte strings and NumPy arrays by key."""

import gc

import numpy as np
import pytest
from support import MIB, damage

import offheap

ARRAYS = [
    np.arange(12.0).reshape(3, 4),
    np.arange(24, dtype=">i2").reshape(2, 3, 4).T,
    np.arange(10)[::3],
    np.array(1 + 2j),
    np.zeros((0, 3), "f4"),
    np.array(["2024-03-01", "NaT"], "datetime64[D]"),
    np.array(["é", "long"]),
    np.array([(1, [2.0, 3.0])], np.dtype([("a", "u1"), ("b", "f8", 2)], align=True)),
    np.arange(1_000_000, dtype=np.longdouble),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.dtype))
def test_an_array_comes_back_aligned_and_read_only(store, array):
    assert store.put("key", array)
    found = store.get("key")
    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.aligned and not found.flags.writeable
    with pytest.raises(ValueError):
        found.flags.writeable = True


@pytest.mark.parametrize("value", [b"", b"abc", bytearray(b"abc"), memoryview(b"abcdef")[::2], bytes(5 * MIB)], ids=len)
def test_a_byte_string_comes_back_read_only(store, value):
    assert store.put("key", value)
    assert store.get("key") == value and store.get("key").readonly


@pytest.mark.parametrize("value", [bytes(100), bytes(MIB), np.zeros(100), np.zeros(MIB)], ids=len)
def test_a_get_copies_nothing(store, value):
    store.put("key", value)
    assert np.shares_memory(np.frombuffer(store.get("key"), "u1"), np.frombuffer(store.get("key"), "u1"))


def test_a_put_replaces_a_value_of_either_kind_and_takes_a_copy(store):
    array = np.arange(3)
    store.put("key", b"bytes")
    store.put("key", array)
    array[0] = 9
    assert store.get("key").tolist() == [0, 1, 2]
    store.put("key", b"again")
    assert store.get("key") == b"again"
    assert store.remove("key") and not store.remove("key") and store.get("key") is None


def test_values_stay_valid_after_they_are_removed_and_the_store_is_gone():
    store = offheap.Store("8MiB")
    store.put("array", np.arange(100_000))
    store.put("bytes", b"abc")
    array, view = store.get("array"), store.get("bytes")
    store.remove("array")
    for n in range(20):
        store.put(str(n), b"\xff" * 800_000)
    store.close()
    del store
    gc.collect()
    assert (array == np.arange(100_000)).all() and view == b"abc"


def test_more_than_the_budget_can_be_held_at_once_from_disk(tmp_path):
    with offheap.Store("8MiB", tmp_path) as store:
        values = [np.random.default_rng(n).integers(0, 255, MIB, "u1") for n in range(30)]
        assert all(store.put(str(n), value if n % 2 else value.tobytes()) for n, value in enumerate(values))
        found = [store.get(str(n)) for n in range(30)]
        assert [bytes(value) for value in found] == [bytes(value) for value in values]


def test_a_value_with_no_room_is_refused_aloud():
    with offheap.Store("4MiB") as store:
        for large in bytes(5 * MIB), np.zeros(MIB):
            store.put("key", b"old")
            assert not store.put("key", large) and store.get("key") is None
            with pytest.raises(offheap.NoRoomError):
                store.put("key", large, irreplaceable=True)
        store.put("kept", bytes(MIB), irreplaceable=True)
        assert all(store.put(str(n), bytes(MIB)) for n in range(10)) and store.get("kept") == bytes(MIB)


def test_a_damaged_value_is_a_miss_unless_it_is_irreplaceable(tmp_path):
    with offheap.Store("4MiB", tmp_path) as store:
        store.put("spare", b"a" * MIB)
        store.put("needed", b"b" * MIB, irreplaceable=True)
        assert all(store.put(str(n), bytes(MIB)) for n in range(10))
        damage(tmp_path)
        assert store.get("spare") is None
        with pytest.raises(offheap.StorageError, match="needed"):
            store.get("needed")


@pytest.mark.parametrize("value", ["text", [1], np.float64(1), np.array([{}]), np.ma.array([1], mask=[True])], ids=repr)
def test_what_is_not_plain_bytes_is_refused(store, value):
    with pytest.raises(TypeError):
        store.put("key", value)
