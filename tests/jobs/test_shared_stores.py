"""Whole jobs on each kind of store."""

from .helpers import command, parts, write


def test_a_job_gives_the_same_bytes_on_every_store(store):
    write("in", "a b a\nc a b\n" * 50)
    command(f"job run wordcount -i in -o out --reducers 2 --split-size 300 --sorted --store {store}")
    assert b"".join(parts()) == b"a\t150\nb\t100\nc\t50\n"
