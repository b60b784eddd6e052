"""Input and output in an object store."""

import gzip
import itertools
import os
import random
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import command, echo, finish_inline, job_with, objects_in, run_here, thorough, upload, write
from proxy import xml_reply
from servers import client

import p2pmr
from p2pmr import appscale
from p2pmr.files import text
from p2pmr.files.cloud import filesystem, objects, s3_requests
from p2pmr.jobs.publishing import open_output
from p2pmr.jobs.streaming import flags, shipping, translation
from p2pmr.mrjob import MRJob


def folder(path="out"):
    return {each.name: each.read_bytes() for each in Path(path).iterdir()}


def batch_sizes(batch):
    yield batch["line"][:1], pa.array([len(batch)])


def test_files_as_people_save_them_give_the_same_bytes_as_on_disk(bucket):
    write("in/a b+#%20[1]é.txt", b"\xef\xbb\xbfone two\r\nstray \xff\r\n" * 40 + b"no end")
    write("in/deep/er.gz", gzip.compress(b"one\n") + gzip.compress(b"three\n"))
    for name in ("in/empty", "in/_SUCCESS", "in/.x.crc"):
        write(name, "" if name == "in/empty" else "hidden\n")
    upload("in", f"{bucket}/in")
    for marker in ("in/", "in/deep/"):  # as a web console leaves them
        client("s3").put_object(Bucket=bucket[5:], Key=marker)
    options = {"split_size": 300, "reducers": 2, "compress": "gzip"}
    local = run_here("wordcount", "in", **options)
    handle = run_here(
        "wordcount", [f"{bucket}/in/", f"{bucket}/i?/**/*.gz"], f"{bucket}/o u#t%41/", **options
    )
    assert objects_in(f"{bucket}/o u#t%41") == folder()
    assert list(handle.output()) == list(local.output())
    assert {"three\t1", "stray\t40"} <= set(local.output())
    assert handle.parts()[1] == f"{bucket}/o u#t%41/part-00001.gz"


def test_batches_end_where_they_do_on_disk_with_few_requests(bucket, proxy, monkeypatch):
    monkeypatch.setattr(filesystem, "READ_AHEAD_BYTES", 3 * text.CHUNK_BYTES)
    draw, job = random.Random(1), job_with(batch_mapper=batch_sizes)
    upload(
        write("in", "".join(f"{draw.randbytes(draw.randrange(900)).hex()}\n" for _ in range(9000))),
        f"{bucket}/in",
    )
    found = p2pmr.run_inline(job, inputs=f"{bucket}/in", split_size="1GiB").output
    assert found == p2pmr.run_inline(job, inputs="in", split_size="1GiB").output
    assert len(found) == 8 > proxy.counts["GET"]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "bytes", "files"])
def test_every_format_is_read_and_parquet_is_written(bucket, kind):
    rows = [{"n": str(number)} for number in range(9)]
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), "in", row_group_size=4)
    else:
        write(
            "in",
            "n\n" + "\n".join("012345678")
            if kind == "csv"
            else "".join(f'{{"n": "{n}"}}\n' for n in range(9)),
        )
    upload("in", f"{bucket}/in")
    job, options = job_with(mapper=lambda _, value: [(None, value)]), {"input_format": kind, "split_size": 50}
    handle = run_here(job, f"{bucket}/in", f"{bucket}/out", format="parquet", **options)
    assert list(handle.output()) == list(run_here(job, "in", format="parquet", **options).output())
    assert objects_in(f"{bucket}/out") == folder()


def test_an_input_that_is_replaced_fails_the_job(bucket):
    upload(write("in", "a\n"), f"{bucket}/in")
    handle = p2pmr.submit_job(job := job_with(mapper=echo), f"{bucket}/in", "out")
    stream = filesystem.Objects().open(f"{bucket}/in")
    upload(write("in", "b\n"), f"{bucket}/in")
    with pytest.raises(OSError, match="replaced"):
        stream.read()
    with pytest.raises(p2pmr.BadInput, match="has changed"):
        finish_inline(handle, job)


def test_mistakes_are_refused_before_anything_is_deleted(bucket):
    upload(write("in", "a\n"), f"{bucket}/data/in")
    for source, output, message in [
        (f"{bucket}/data/in", f"{bucket}//data/./", "holds the input"),
        (f"{bucket}/data/in", bucket, "holds the input"),
        ("in", f"{bucket}/data/in", "is not a folder"),
        (f"{bucket}/data/*.txt", "out", r"data/\*.txt: no such file"),
        (f"{bucket}/dat", "out", "no such file"),
        (f"{bucket}-not/in", "out", "no such bucket"),
        ("in", f"{bucket}-not/out", "no such bucket"),
        ("in", f"{bucket}/x/../data", "without `..`"),
        ("ftp://127.0.0.1/in", "out", "ftp:// is not supported"),
    ]:
        with pytest.raises(p2pmr.BadInput, match=message):
            p2pmr.submit_job("wordcount", source, output, overwrite=True)
    assert objects_in(bucket) == {"data/in": b"a\n"}


def test_overwriting_leaves_only_the_new_parts(bucket, monkeypatch):
    upload(write("in", "a\n"), f"{bucket}/out-kept")
    first = run_here("wordcount", "in", f"{bucket}/out", reducers=5)
    upload("in", f"{bucket}/out/extra/file")
    with pytest.raises(p2pmr.BadInput, match="overwrite=True"):
        run_here("wordcount", "in", f"{bucket}/out")
    monkeypatch.setattr(objects, "LARGEST_COPY", 1)  # as for a part of over 1 GiB
    run_here("wordcount", "in", f"{bucket}/out", overwrite=True)
    assert objects_in(bucket) == {"out-kept": b"a\n", "out/_SUCCESS": b"", "out/part-00000": b"a\t1\n"}
    with pytest.raises(p2pmr.BadInput, match="removed or replaced"):
        first.parts()


def test_a_choice_of_draft_outlasts_a_race_and_its_own_retry(bucket, proxy):
    def lost(request):
        request.forward()
        return xml_reply("<Error><Code>InternalError</Code></Error>", 500)

    target = objects.Bucket("s3", bucket[5:])
    for key, fault in enumerate(
        [lost, lambda _: xml_reply("<Error><Code>ConditionalRequestConflict</Code></Error>", 409)]
    ):
        proxy.play("PUT", fault)
        assert [target.put_if_absent(str(key), content) for content in (b"first", b"second")] == [
            b"first"
        ] * 2
        assert proxy.unplayed() == []


class Crash(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("after", ["dies", thorough("wakes"), "wakes after another job"])
def test_a_publisher_that_dies_or_wakes_late_at_any_write_never_leaves_a_false_success(
    bucket, after, monkeypatch
):
    def place(job, parts):
        def fetch(number, path):
            if job in finished:  # its files are deleted
                raise Crash
            path.write_bytes(parts[number])

        output.publish(job, [f"part-{number}" for number in range(len(parts))], fetch, True, Path())

    def finish(job, parts):
        place(job, parts)
        finished.add(job)
        output.clear_staging(job)

    def whole(parts):
        return {"_SUCCESS": b""} | {f"part-{number}": part for number, part in enumerate(parts)}

    def interrupting(call):
        def interrupted(*arguments):
            if next(calls) == moment:
                found = {name: data for name, data in objects_in(output.location).items() if name[0] != "."}
                assert "_SUCCESS" not in found or found | {"_SUCCESS": b""} == whole(old)
                finish("one", new)
                if after.endswith("job"):
                    finish("two", newest)
                reached.append(moment)
                if after == "dies":
                    raise Crash
            return call(*arguments)

        return interrupted

    old, new, newest = [b"old"] * 2, [b"new"], [b"newest"] * 2
    for name in ("put", "upload", "put_if_absent", "copy", "delete"):
        monkeypatch.setattr(objects.Bucket, name, interrupting(getattr(objects.Bucket, name)))
    monkeypatch.setattr(s3_requests.S3Bucket, "delete_if", interrupting(s3_requests.S3Bucket.delete_if))
    reached, moments = [], [0, *range(6, 16)]  # the first seven writes are alike
    for moment in moments:
        output, finished, calls = open_output(f"{bucket}/{moment}"), set(), itertools.repeat(None)
        for name, data in whole(old).items():
            client("s3").put_object(Bucket=bucket[5:], Key=f"{moment}/{name}", Body=data)
        calls = itertools.count()
        with pytest.raises((Crash, FileNotFoundError)):
            place("one", new)
            raise Crash
        assert objects_in(output.location) == whole(newest if after.endswith("job") else new)
    assert reached == moments


def test_streaming_reads_ships_and_writes_objects(bucket):
    upload(write("in", "b\na\n"), f"{bucket}/in/text")
    upload(write("elsewhere/map.sh", 'sed "s|$|\t$map_input_file|"'), f"{bucket}/code/map.sh")
    words = [
        "streaming",
        "-input",
        f"s3a://{bucket[5:]}/in",
        "-mapper",
        "sh map.sh",
        "-files",
        f"{bucket}/code/map.sh",
    ]
    command([*words, "-output", f"{bucket}/out", "--workers", "1"])
    expected = f"a\t{bucket}/in/text\nb\t{bucket}/in/text\n"
    assert objects_in(f"{bucket}/out") == {"_SUCCESS": b"", "part-00000": expected.encode()}
    upload("in", f"{bucket}/in/sub/text")
    assert "holds the folder sub" in command([*words, "-output", "out"], status=5).stderr


def test_an_mrjob_program_reads_and_writes_objects(bucket):
    program = """
from p2pmr.mrjob import MRJob
class Count(MRJob):
    def mapper(self, _, line):
        yield line, 1
    def reducer(self, line, counts):
        yield line, sum(counts)
if __name__ == "__main__":
    Count.run()
"""
    upload(write("in", "b\na\nb\n"), f"{bucket}/in")
    words = [write("count.py", program), f"{bucket}/in", "--output-dir", f"{bucket}/out", "--no-conf"]
    subprocess.run([sys.executable, *words], check=True)
    assert objects_in(f"{bucket}/out") == {"_SUCCESS": b"", "part-00000": b'"a"\t1\n"b"\t2\n'}


def test_an_mrjob_raw_mapper_gets_a_copy_of_an_object(bucket):
    class Unpacks(MRJob):
        def mapper_raw(self, path, uri):
            yield uri, gzip.decompress(Path(path).read_bytes()).decode()

    upload(write("in.gz", gzip.compress(b"a\r\n")), f"{bucket}/in.gz")
    job = Unpacks([f"{bucket}/in.gz", "--no-conf", "--num-cores", "1"]).sandbox()
    job.execute()
    assert list(job.parse_output([job.stdout.getvalue()])) == [(f"{bucket}/in.gz", "a\r\n")]


@pytest.mark.parametrize(
    "option", ["-D fs.s3a.secret.key=hush", "-D fs.s3n.awsAccessKeyId=hush", "-fs s3://hush"]
)
def test_streaming_refuses_keys_as_properties_and_a_bucket_as_the_default(option):
    words = f"{option} -input in -output out -mapper cat".split()
    with pytest.raises(p2pmr.BadInput, match=r"its environment|as a URL") as caught:
        translation.translate(flags.parse(words), shipping.ShippedFiles())
    assert "hush" not in str(caught.value)


def test_appscale_s_locations_may_be_objects(bucket):
    appscale.putMRInput("b\na\n", f"{bucket}/in")
    appscale.runMRJob(os.path.abspath(write("map.sh", "cat")), "NONE", f"{bucket}/in", f"{bucket}/out")
    assert appscale.getMROutput(f"{bucket}/out/") == "b\t\na\t\n"
    assert b"".join(objects_in(f"{bucket}/out").values()) == b"b\t\na\t\n"
