"""Object stores as they differ: markers of folders, limited logins, conditions, large parts and endpoints."""

import gzip
import json
import os
import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import echo, job_with, lines, objects_in, run_here, upload, write
from proxy import Reply, xml_reply
from servers import client

import p2pmr
from p2pmr.files import urls
from p2pmr.files.cloud import aws_client, objects, s3_requests
from p2pmr.jobs.publishing import open_output
from p2pmr.jobs.state.progress import Publication

pytestmark = pytest.mark.slow

S3FS = {"ContentType": "application/x-directory"}


def put(bucket, key, content=b"", **more):
    client("s3").put_object(Bucket=bucket[5:], Key=key, Body=content, **more)


def finish(output, job, parts, overwrite=True):
    names = [f"part-{number}" for number in range(len(parts))]
    output.publish(job, names, lambda number, path: path.write_bytes(parts[number]), overwrite, Path())
    output.clear_staging(job)


@pytest.mark.parametrize("suffix", ["", "/", "_$folder$", "/_$folder$"])
def test_a_marker_is_a_folder_in_input_and_output(bucket, suffix):
    pq.write_table(pa.table({"n": [7]}), "table")
    upload("table", f"{bucket}/logs/day/a.parquet")
    for folder in ("logs", "logs/day", "out"):
        put(bucket, folder + suffix)
    put(bucket, "logs/empty" + suffix, **S3FS)
    job = job_with(mapper=lambda _, row: [(row["n"], 1)])
    for pattern in ("logs", "logs/", "logs/*", "l*/day/*", "logs/**"):
        found = p2pmr.run_inline(job, inputs=f"{bucket}/{pattern}", input_format="parquet").output
        assert found == [(7, 1)]
    run_here(job, f"{bucket}/logs", f"{bucket}/out", input_format="parquet")
    put(bucket, "out/old" + suffix)
    handle = run_here(job, f"{bucket}/logs", f"{bucket}/out", input_format="parquet", overwrite=True)
    assert list(handle.output()) == ["7\t1"]
    assert objects_in(f"{bucket}/out").keys() - {"", "_$folder$"} == {"_SUCCESS", "part-00000"}


@pytest.mark.parametrize(
    "says", [{"x-amz-meta-hdi_isfolder": "true"}, {"content-type": "httpd/unix-directory"}]
)
def test_the_marker_of_an_empty_folder_is_no_empty_file(bucket, proxy, says):
    def saying(request):
        reply = request.forward()
        if request.path.endswith("/logs"):
            reply.headers |= says
        return reply

    proxy.usual = saying
    put(bucket, "logs")
    put(bucket, "empty")
    with pytest.raises(p2pmr.BadInput, match="holds no files"):
        p2pmr.submit_job("wordcount", f"{bucket}/logs", "out")
    assert p2pmr.run_inline("wordcount", inputs=f"{bucket}/empty").output == []


def limited_to_team(request):
    """Serves a login whose policy names `team/*`. It is denied what is missing, as it cannot list it all."""
    denied = xml_reply("<Error><Code>AccessDenied</Code></Error>", 403)
    url = urlsplit(request.path)
    if key := unquote(url.path).lstrip("/").partition("/")[2]:
        names = [key]
    elif request.operation == "POST delete":
        names = re.findall("<Key>(.*?)</Key>", request.body.decode())
    else:
        names = parse_qs(url.query).get("prefix", [""]) if request.operation == "GET list-type" else [""]
    reply = request.forward() if all(name.startswith("team/") for name in names) else denied
    if reply.status == 404 and "uploadId" not in request.operation:
        reply = denied
    reply.body *= request.method != "HEAD"
    return reply


def test_a_login_limited_to_a_prefix_reads_and_writes_there(bucket, proxy, redis_server):
    put(bucket, "team/a.txt", b"a b a\n")
    put(bucket, "other/a.txt", b"secret\n")
    proxy.usual = limited_to_team
    for pattern in ("team/", "team", "team/*.txt", "team/a.txt"):
        assert p2pmr.run_inline("wordcount", inputs=f"{bucket}/{pattern}").output == [("a", 2), ("b", 1)]
    for pattern, message in [("other", "Denied"), ("other/a.txt", "Denied"), ("team/b.txt", "no such file")]:
        with pytest.raises(p2pmr.BadInput, match=message):
            p2pmr.submit_job("wordcount", f"{bucket}/{pattern}", "out")
    options = {"store": redis_server.url, "files": f"{bucket}/team/files", "overwrite": True}
    for reducers in (3, 1):
        handle = run_here(
            "wordcount", f"{bucket}/team/a.txt", f"{bucket}/team/out", reducers=reducers, **options
        )
    assert list(handle.output()) == ["a\t2", "b\t1"]
    assert handle.stored_job.files.read("missing", 0, 1) == b""
    assert objects_in(f"{bucket}/team").keys() == {"a.txt", "out/_SUCCESS", "out/part-00000"}
    run_here("wordcount", write("in", "c\n"), f"{bucket}/team", overwrite=True)
    assert objects_in(f"{bucket}/team") == {"_SUCCESS": b"", "part-00000": b"c\t1\n"}


def refusing(_):
    return xml_reply("<Error><Code>NotImplemented</Code></Error>", 501)


def ignoring(request):
    del request.headers["if-match"]
    return request.forward()


@pytest.mark.parametrize("server", [refusing, ignoring])
def test_a_store_without_conditional_deletes_replaces_nothing(bucket, proxy, server):
    def usual(request):
        is_conditional = request.method == "DELETE" and "if-match" in request.headers
        return server(request) if is_conditional else request.forward()

    proxy.usual = usual
    first = run_here("wordcount", write("in", "a\n"), f"{bucket}/out", overwrite=True)
    for overwrite in (True, False):
        with pytest.raises(p2pmr.BadInput, match="overwrite=True is not safe"):
            p2pmr.submit_job("sort", "in", f"{bucket}/out", overwrite=overwrite)
    assert [job.id for job in p2pmr.list_jobs()] == [first.id]
    with pytest.raises(p2pmr.BadInput, match="--overwrite is not safe"):  # it was empty when that job began
        finish(open_output(f"{bucket}/out"), "late", [b"late"])
    assert objects_in(bucket) == {"out/_SUCCESS": b"", "out/part-00000": b"a\t1\n"}


def test_such_a_store_still_lets_a_retry_replace_the_partial_output(bucket, proxy):
    def usual(request):
        is_conditional = request.method == "DELETE" and "if-match" in request.headers
        return refusing(request) if is_conditional else request.forward()

    proxy.usual = usual
    output = open_output(f"{bucket}/out")
    output.publication = Publication(failures=b"one failed")
    finish(output, "job", [b"some"])
    assert objects_in(bucket) == {"out/_PARTIAL": b"one failed", "out/part-0": b"some"}
    output.publication = Publication(is_again=True)
    finish(output, "job-1", [b"all"])
    assert objects_in(bucket) == {"out/_SUCCESS": b"", "out/part-0": b"all"}


def test_a_large_part_moves_by_ranges_and_shows_progress(bucket, proxy, monkeypatch):
    monkeypatch.setattr(objects, "LARGEST_COPY", 1)
    monkeypatch.setattr(s3_requests, "COPIED_BYTES", 5 << 20)
    content, told = os.urandom(11 << 20), []
    output = open_output(f"{bucket}/out", told.append)
    client("s3").create_multipart_upload(Bucket=bucket[5:], Key="out/.p2pmr-job/of a killed publisher")
    finish(output, "job", [content])
    assert {f"uploading part-0, {done} of 11 MiB" for done in (8, 11)} < set(told)
    assert {f"placing part-0, {done} of 11 MiB" for done in (5, 10, 11)} < set(told)
    assert objects_in(output.location) == {"_SUCCESS": b"", "part-0": content}
    assert "Uploads" not in client("s3").list_multipart_uploads(Bucket=bucket[5:])


@pytest.mark.parametrize("later", [[], [b"later"]])
@pytest.mark.parametrize("moment", ["POST uploads", "POST uploadId"])
def test_a_large_copy_that_ends_late_changes_no_later_output(bucket, proxy, monkeypatch, moment, later):
    def late(request):
        finish(output, "two", later)
        reply = request.forward()  # moto crashes on an upload that it does not know
        return xml_reply("<Error><Code>NoSuchUpload</Code></Error>", 404) if reply.status == 500 else reply

    monkeypatch.setattr(objects, "LARGEST_COPY", 1)
    output = open_output(f"{bucket}/out")
    proxy.play(moment, late)
    with pytest.raises(FileNotFoundError):
        finish(output, "one", [b"first"])
    assert objects_in(output.location) == {"_SUCCESS": b""} | ({"part-0": b"later"} if later else {})


@pytest.mark.parametrize(
    ("settings", "bucket_name", "endpoint", "is_virtual"),
    [
        ("", "data", "https://data.s3.us-west-2.amazonaws.com", True),
        ("", "da.ta", "https://s3.us-west-2.amazonaws.com", False),
        ("use_fips_endpoint = true", "data", "https://data.s3-fips.us-west-2.amazonaws.com", True),
        ("use_dualstack_endpoint = true", "data", "https://data.s3.dualstack.us-west-2.amazonaws.com", True),
        ("s3 =\n addressing_style = path", "data", "https://s3.us-west-2.amazonaws.com", False),
        ("endpoint_url = https://s3.test/data", "data", "https://s3.test/data", False),
    ],
)
def test_obstore_is_given_the_endpoint_of_boto3(monkeypatch, settings, bucket_name, endpoint, is_virtual):
    def unsent(*_, **__):
        raise AssertionError("a request was about to be sent")

    found = {"ResponseMetadata": {"HTTPHeaders": {"x-amz-bucket-region": "us-west-2"}}}
    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", unsent)
    monkeypatch.setattr(aws_client.Service, "call", lambda *_, **__: found)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.path.abspath(write("config", f"[default]\n{settings}\n")))
    given, _ = s3_requests.S3Bucket(urls.Url("s3", bucket_name)).obstore_settings()
    assert (given["endpoint"], given["virtual_hosted_style_request"]) == (endpoint, is_virtual)
    assert given["region"] == "us-west-2"


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_a_job_on_a_server_that_takes_only_virtual_hosted_requests(bucket, proxy, monkeypatch, variable):
    def virtual_only(request):
        url = urlsplit(request.path)
        if url.hostname != f"{bucket[5:]}.s3.localhost":
            return xml_reply("", 400)
        request.path = f"/{bucket[5:]}{url.path.rstrip('/')}?{url.query}"
        request.headers["host"] = "127.0.0.1"
        return request.forward()

    put(bucket, "in", b"a\n")
    proxy.usual = virtual_only
    config = write("config", "[default]\ns3 =\n addressing_style = virtual\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.path.abspath(config))
    monkeypatch.setenv(variable, f"http://s3.localhost:{proxy.server_port}")
    for name in ("http_proxy", "HTTP_PROXY"):  # so that no name is looked up
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    handle = run_here("wordcount", f"{bucket}/in", f"{bucket}/out", files=f"{bucket}/files")
    assert list(handle.output()) == ["a\t1"]


def test_an_object_with_a_content_encoding_is_read_as_it_is_stored(bucket):
    put(bucket, "in", gzip.compress(b"a\nb\n"), ContentEncoding="gzip")
    run_here(job_with(mapper=lambda _, line: echo(None, line)), f"{bucket}/in")
    assert lines() == ["a", "b"]


def test_an_object_that_gcs_would_unpack_is_refused_with_the_cause(proxy, monkeypatch):
    def unpacking(request):
        headers = {"etag": '"1"', "last-modified": "Sat, 02 Jan 2027 12:00:00 GMT", "content-length": 4}
        return Reply(200, b"a\nb\n" * (request.method == "GET"), headers)

    def over_http(url, client_options, **more):
        return real(url, client_options=client_options | {"allow_http": True}, **more)

    proxy.usual, real = unpacking, objects.store.from_url
    key = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
    key |= {"gcs_base_url": proxy.url, "disable_oauth": True}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(key))
    monkeypatch.setattr(objects.store, "from_url", over_http)
    with pytest.raises(p2pmr.BadInput, match="clear the object's Content-Encoding"):
        p2pmr.submit_job("wordcount", "gs://bucket/in", "out")
    assert proxy.counts["GET"] == 1
