"""The traps of SQS, DynamoDB and S3, played by a proxy in front of moto."""

import email.utils
import json
import os
import re
import time

import pytest
from job_helpers import command, lines, run_here, write
from proxy import Reply, json_error, json_reply, xml_reply
from servers import client
from support import ROOT, one_line_error, wait_until

import p2pmr
from p2pmr.common import retries
from p2pmr.jobs.stores import dynamodb, open_stores, s3


@pytest.fixture
def stores(aws, proxy):
    return open_stores(aws)


@pytest.fixture
def files(stores):
    files = stores.open_files(stores.default_files)
    files.put("first", [b"makes the bucket"])
    return files


def reply_is_lost(request):
    request.forward()


def drained(queue):
    return sorted(lease.body for lease in iter(lambda: queue.receive("q", 60), None))


def test_entries_that_fail_in_a_batch_are_sent_again_and_no_others(stores, proxy):
    def half_fail(request):
        entries = request.json["Entries"]
        reply = request.forward(request.json | {"Entries": entries[::2]}).json
        failed = [
            {"Id": entry["Id"], "SenderFault": False, "Code": "InternalError"} for entry in entries[1::2]
        ]
        return json_reply(reply | {"Failed": failed})

    proxy.play("SendMessageBatch", half_fail, 4)
    stores.queue.send("q", bodies := [bytes([number]) for number in range(23)])
    assert (drained(stores.queue), proxy.unplayed()) == (bodies, [])


def test_a_dropped_queue_is_usable_at_once_under_a_new_name(stores, proxy, aws):
    def names():
        return client("sqs").list_queues(QueueNamePrefix=aws[6:]).get("QueueUrls", [])

    stores.queue.send("q", [b"old"])
    (old,), lease = names(), stores.queue.receive("q", 60)
    open_stores(aws).queue.drop("q")
    stores.queue.renew(lease, 1)
    stores.queue.finish(lease)
    proxy.play("SendMessageBatch", lambda _: json_error("QueueDoesNotExist"))  # as in its first second
    stores.queue.send("q", [b"new"])
    (new,) = names()
    assert new != old
    assert wait_until(lambda: stores.queue.receive("q", 60)).body == b"new"


@pytest.mark.slow
def test_a_job_outlasts_empty_receives_throttling_and_lost_replies(aws, proxy):
    open_stores(aws)
    proxy.play("ReceiveMessage", lambda _: json_reply({}), 3)
    proxy.play("Query", lambda _: json_error("ProvisionedThroughputExceededException"), 5)
    proxy.play("SendMessageBatch", lambda _: json_error("RequestThrottled"), 3)
    proxy.play("PUT", lambda _: xml_reply("<Error><Code>SlowDown</Code></Error>", 503), 3)
    proxy.play("PutItem", reply_is_lost, 3)
    proxy.play("DeleteMessage", reply_is_lost)
    handle = run_here("wordcount", write("in", "a b\na\n"), store=aws)
    assert (lines(), proxy.unplayed()) == (["a\t2", "b\t1"], [])
    assert [attempt.outcome for attempt in handle.status().attempts] == ["won"] * 3


def test_throttling_that_never_ends_is_an_error(stores, proxy, monkeypatch):
    monkeypatch.setattr(retries, "SECONDS", 0.1)
    proxy.play("GetItem", lambda _: json_error("ThrottlingException"), 1000)
    with pytest.raises(p2pmr.StoreError, match="GetItem gave ThrottlingException"):
        stores.status.get("t", "k")


@pytest.mark.parametrize("size", [1, dynamodb.PIECE_BYTES + 1])
def test_a_put_that_loses_to_its_own_retry_has_won(stores, proxy, size):
    def lose_if_conditional(request):
        reply = request.forward()
        return None if "ConditionExpression" in request.json else reply

    proxy.play("PutItem", lose_if_conditional, 1 if size == 1 else 3)
    assert stores.status.put_if_absent("t", "k", value := os.urandom(size)) == value
    assert (proxy.unplayed(), stores.status.put_if_absent("t", "k", b"other")) == ([], value)


def test_reads_are_consistent_and_follow_short_and_empty_pages(stores, proxy):
    keys = [f"k{number}" for number in range(5)]
    for key in keys:
        stores.status.put("t", key, key.encode())

    def consistent(request):
        return request.forward() if request.json["ConsistentRead"] else json_reply({})

    def paged(request):
        if "ExclusiveStartKey" not in request.json:
            return json_reply({"Items": [], "LastEvaluatedKey": {"pk": {"S": "t#"}, "sk": {"S": "k"}}})
        return request.forward(request.json | {"Limit": 2}) if request.json["ConsistentRead"] else None

    proxy.play("Query", paged, 99)
    proxy.play("GetItem", consistent)
    assert (stores.status.keys("t", "k"), stores.status.get("t", "k1")) == (keys, b"k1")
    assert proxy.counts["Query"] == 4


def test_unprocessed_deletes_are_sent_again(stores, proxy):
    def only_the_first(request):
        ((table, writes),) = request.json["RequestItems"].items()
        request.forward({"RequestItems": {table: writes[:1]}})
        return json_reply({"UnprocessedItems": {table: writes[1:]}})

    for number in range(30):
        stores.status.put("t", f"k{number}", b"")
    proxy.play("BatchWriteItem", only_the_first, 2)
    stores.status.delete("t", "k")
    assert (stores.status.keys("t", "k"), proxy.unplayed()) == ([], [])


def test_commits_spread_over_partition_keys(stores, aws):
    for task in range(40):
        stores.status.put_if_absent("job", f"commit/0/{task}", b"")
    items = client("dynamodb").scan(TableName=f"{aws[6:]}-p2pmr")["Items"]
    assert len({item["pk"]["S"] for item in items if item["sk"]["S"].startswith("commit/")}) == 4


def test_a_new_table_is_not_used_before_it_is_active(aws, proxy):
    def created(request):
        proxy.play("DescribeTable", lambda _: json_reply({"Table": {"TableStatus": "CREATING"}}), 2)
        proxy.counts.clear()
        return request.forward()

    proxy.play("CreateTable", created)
    open_stores(aws)
    assert proxy.counts["DescribeTable"] == 3


def test_the_time_is_the_service_s(stores, proxy):
    def an_hour_ahead(request):
        reply = request.forward()
        reply.headers["date"] = email.utils.formatdate(time.time() + 3600, usegmt=True)
        return reply

    proxy.play("GetItem", an_hour_ahead)
    stores.status.get("t", "k")
    assert stores.status.now() == pytest.approx(time.time() + 3600, abs=30)


def test_a_large_file_outlasts_a_lost_completion_and_a_broken_read(files, proxy):
    def completed_unseen(request):
        request.forward()
        return xml_reply("<Error><Code>NoSuchUpload</Code></Error>", 404)

    def cut_short(request):
        reply = request.forward()
        return Reply(reply.status, reply.body[:150_000], reply.headers)

    content = os.urandom(s3.PART_BYTES + 5)
    proxy.play("POST uploadId", completed_unseen)
    files.put("j/large", [content[:-5], content[-5:]])
    proxy.play("GET", cut_short)
    proxy.counts.clear()
    assert b"".join(files.read_on("j/large", 3, [100_000] * 90)) == content[3:]
    assert (proxy.unplayed(), proxy.counts["GET"]) == ([], 2)


def test_a_write_that_times_out_is_sent_again(files, proxy):
    proxy.play("PUT", lambda _: xml_reply("<Error><Code>RequestTimeout</Code></Error>", 400), 2)
    files.put("j/slow", [b"abc"])
    assert (proxy.unplayed(), files.read("j/slow", 1, 9), files.read("j/slow", 3, 9)) == ([], b"bc", b"")


def test_a_bucket_that_is_gone_is_an_error_and_no_missing_file(files, proxy):
    proxy.play("GET", lambda _: xml_reply("<Error><Code>NoSuchBucket</Code></Error>", 404))
    with pytest.raises(p2pmr.StoreError, match="GetObject gave NoSuchBucket"):
        files.read("first", 0, 1)


def test_deleting_follows_pages_and_key_errors_and_aborts_uploads(stores, files, proxy):
    def two_to_a_page(request):
        request.path += "&max-keys=2"
        return request.forward()

    def all_fail(request):
        errors = (
            f"<Error>{key}<Code>InternalError</Code></Error>"
            for key in re.findall("<Key>.*?</Key>", request.body.decode())
        )
        return xml_reply(f"<DeleteResult>{''.join(errors)}</DeleteResult>")

    bucket = stores.default_files[5:]
    for number in range(5):
        files.put(f"j/{number}", [b"x"])
    client("s3").create_multipart_upload(Bucket=bucket, Key="j/of a killed worker")
    proxy.play("GET list-type", two_to_a_page, 3)
    proxy.play("POST delete", all_fail)
    files.delete("j")
    assert proxy.unplayed() == []
    assert [item["Key"] for item in client("s3").list_objects_v2(Bucket=bucket)["Contents"]] == ["first"]
    assert "Uploads" not in client("s3").list_multipart_uploads(Bucket=bucket)


@pytest.mark.slow
def test_a_command_removes_one_store_s_resources_and_no_other_s(aws):
    def resources():
        names = client("dynamodb").list_tables()["TableNames"]
        names += [bucket["Name"] for bucket in client("s3").list_buckets()["Buckets"]]
        return {name for name in names + client("sqs").list_queues().get("QueueUrls", []) if aws[6:] in name}

    write("in", "a\n")
    p2pmr.submit_job("wordcount", "in", "other", store=f"{aws}-p2pmr-0")
    others = resources()
    handle = p2pmr.submit_job("wordcount", "in", "out", store=aws)
    assert (len(others), len(resources())) == (3, 6)
    assert "is running" in one_line_error("store", "rm", aws)
    handle.cancel()
    handle.stored_job.stores.queue.send("left by a late worker", [b"x"])
    assert len(command(f"store rm {aws}").stderr.splitlines()) == 3
    assert "nothing to remove" in command(f"store rm {aws}").stderr
    assert resources() == others


def test_the_documented_policy_names_the_calls_that_are_made():
    (text,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/jobs-stores.md").read_text(), re.S)
    allowed = {action for statement in json.loads(text)["Statement"] for action in statement["Action"]}
    by_another_name = {
        "SendMessageBatch": "SendMessage",
        "ListObjectsV2": "ListBucket",
        "ListMultipartUploads": "ListBucketMultipartUploads",
        "DeleteObjects": "DeleteObject",
        "HeadBucket": "ListBucket",
        "HeadObject": "GetObject",
        "UploadPartCopy": "PutObject",
        **dict.fromkeys(["CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"], "PutObject"),
    }
    made = set()
    for service in ("dynamodb", "sqs", "s3"):
        source = (ROOT / f"p2pmr/jobs/stores/{service}.py").read_text()
        source += (ROOT / "p2pmr/files/cloud/s3_requests.py").read_text() * (service == "s3")
        for method, operation in client(service).meta.method_to_api_mapping.items():
            if f'"{method}"' in source or f"client.{method}(" in source:
                made.add(f"{service}:{by_another_name.get(operation, operation)}")
    assert made == allowed
