"""Puts an archive of `make` in place, as if it had been stored here.

Only what belongs to a machine is changed: its folder, its name, its ports and its files' inodes.
"""

import ast
import contextlib
import hashlib
import os
import socket
import sqlite3
import subprocess

import msgpack
import servers


class Restored:
    def __init__(self, archive, root):
        subprocess.run(["tar", "xf", archive, "--no-same-owner"], cwd=root, check=True)
        self.root, self._facts = root, ast.literal_eval((root / "facts.txt").read_text())
        self.jobs = self._facts["jobs"]
        for name, (_, modified) in self._facts["files"].items():
            with contextlib.suppress(FileNotFoundError):
                os.utime(root / name, ns=(modified, modified))
        self._inodes = {self._facts["files"][path.name][0]: path.stat().st_ino for path in root.glob("in.*")}
        outputs = (f"/out/{kind}-{name}" for kind, jobs in self.jobs.items() for name in jobs)
        self._claims = {_claim(self._facts["root"] + name): _claim(f"{root}{name}") for name in outputs}
        self.addresses = [f"127.0.0.1:{servers.free_port()}" for _ in self._facts["addresses"]]
        for path in (*root.glob("*.toml"), *root.glob("home-*/peers/*.json")):
            text = path.read_text().replace(self._facts["root"], str(root))
            for old, new in zip(self._facts["addresses"], self.addresses, strict=True):
                text = text.replace(old, new)
            path.write_text(text)

    def folder_store(self):
        with contextlib.closing(sqlite3.connect(self.root / "home/jobs/jobs.sqlite")) as database, database:
            database.execute("UPDATE store SET host = ?", [socket.gethostname()])
            for row, key, value in database.execute("SELECT rowid, key, value FROM status").fetchall():
                moved = self._claims.get(key, key), self._record(value), row
                database.execute("UPDATE status SET key = ?, value = ? WHERE rowid = ?", moved)
        return str(self.root / "home/jobs")

    def renew_fingerprint(self, job):
        """Hashes a job of the folder store as version 1 did, since that took in its paths and inodes."""
        with contextlib.closing(sqlite3.connect(self.root / "home/jobs/jobs.sqlite")) as database, database:
            records = dict(database.execute("SELECT key, value FROM status WHERE name = ?", [job]))
            spec, tasks = (msgpack.unpackb(records[key][1:]) for key in ("spec", "inputs"))
            sides = [[name, *blob[1:]] for name, blob in spec["side_files"].items()]
            shaping = [spec["code"], sides, spec["settings"], spec["stages"], tasks, spec["files_url"], False]
            spec["fingerprint"] = hashlib.sha256(b"\x01" + msgpack.packb(shaping)).hexdigest()
            renewed = b"\x01" + msgpack.packb(spec), job
            database.execute("UPDATE status SET value = ? WHERE name = ? AND key = 'spec'", renewed)

    def redis_store(self, server):
        claims = {old.encode(): new for old, new in self._claims.items()}
        for key, (kind, content) in self._facts["redis"].items():
            if kind == b"string":
                server.run("SET", key, content)
            elif kind == b"hash":
                for field, value in content.items():
                    server.run("HSET", key, claims.get(field, field), self._record(value))
            else:
                for member, score in content:
                    server.run("ZADD", key, score, claims.get(member, member))
        return server.url

    def aws_store(self):
        aws, (dynamodb, sqs, s3) = self._facts["aws"], map(servers.client, ("dynamodb", "sqs", "s3"))
        keys = {"pk": "HASH", "sk": "RANGE"}
        dynamodb.create_table(
            TableName=aws["table"],
            KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys.items()],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
            BillingMode="PAY_PER_REQUEST",
        )
        for item in aws["items"]:
            dynamodb.put_item(TableName=aws["table"], Item=item | {"v": {"B": self._record(item["v"]["B"])}})
        for name, bodies in aws["queues"].items():
            url = sqs.create_queue(QueueName=name)["QueueUrl"]
            for body in bodies:
                sqs.send_message(QueueUrl=url, MessageBody=body)
        for bucket, objects in aws["buckets"].items():
            servers.new_bucket(bucket)
            for key, (body, metadata) in objects.items():
                s3.put_object(Bucket=bucket, Key=key, Body=body, Metadata=metadata)
        return "aws://stored"

    def _record(self, data):
        """A job's record is a byte for its version, and then MessagePack."""
        if data[:1] != b"\x01":
            return data
        return b"\x01" + msgpack.packb(self._moved(msgpack.unpackb(data[1:], strict_map_key=False)))

    def _moved(self, value):
        old = self._facts["root"].encode()
        match value:
            case dict():
                return {key: self._moved(item) for key, item in value.items()}
            case list():
                return [self._moved(item) for item in value]
            case bytes() if value.startswith(old):
                return bytes(self.root) + value.removeprefix(old)
            case str() if value == self._facts["host"]:
                return socket.gethostname()
            case int():
                return self._inodes.get(value, value)
        return value


def _claim(output):
    return f"output/{hashlib.sha256(output.encode()).hexdigest()}/"
