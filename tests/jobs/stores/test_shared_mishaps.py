"""What can go wrong around shared stores and object stores."""

import os
from pathlib import Path

import pytest
from job_helpers import objects_in, upload, write
from servers import RedisServer, client
from support import need

import p2pmr
from p2pmr.jobs.publishing import open_output


def finish(output, job, parts):
    names = [f"part-{number}" for number in range(parts)]
    output.publish(job, names, lambda _, path: path.write_bytes(b"same"), True, Path())
    output.clear_staging(job)


def test_a_delete_that_arrives_after_a_later_job_has_written_the_same_bytes(bucket, proxy):
    def late(request):
        if not request.path.endswith("part-1"):
            proxy.play("DELETE", late)
        else:
            finish(output, "two", 2)
        return request.forward()

    output = open_output(f"{bucket}/out")
    client("s3").put_object(Bucket=bucket[5:], Key="out/part-1", Body=b"same")
    proxy.play("DELETE", late)
    with pytest.raises(FileNotFoundError):
        finish(output, "one", 1)
    assert objects_in(output.location) == {"part-0": b"same", "part-1": b"same", "_SUCCESS": b""}


@pytest.mark.parametrize(
    "where",
    [
        {"store": '"redis://:hush@127.0.0.1:1/0"'},
        {"store": " redis://:hush@127.0.0.1:1/0"},
        {"store": ":hush@127.0.0.1:1/0"},
        {"store": "127.0.0.1:1"},
        {"files": "'s3://bucket/files'"},
        {"output": " s3://bucket/out"},
        {"inputs": " s3://key:hush@bucket/in"},
    ],
)
def test_a_mistyped_url_is_not_taken_for_a_folder(where):
    with pytest.raises(p2pmr.BadInput, match=r"its scheme|put redis://") as caught:
        p2pmr.submit_job("wordcount", **{"inputs": write("in", "a\n"), "output": "out"} | where)
    assert "hush" not in str(caught.value)
    assert os.listdir() == ["in"]


def test_an_output_below_an_object_is_refused_as_below_a_file(bucket):
    upload(write("in", "a\n"), f"{bucket}/data/in")
    with pytest.raises(p2pmr.BadInput, match="data/in is not a folder"):
        p2pmr.submit_job("wordcount", "in", f"{bucket}/data/in/deep/out")


def test_a_server_that_quotes_the_login_does_not_tell_the_password(tmp_path):
    need("redis-server")
    with RedisServer(tmp_path / "redis", "--rename-command", "AUTH", "") as server:
        with pytest.raises(p2pmr.StoreError, match="the command for a login") as caught:
            p2pmr.list_jobs(server.url.replace("//", "//:hush@"))
        assert "hush" not in str(caught.value)
