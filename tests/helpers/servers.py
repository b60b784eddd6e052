"""Real servers on loopback, for the tests and benchmarks of the stores."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from support import need, wait_until

# So that no client looks for the instance metadata service, for the user's own keys, or for real AWS.
NO_REAL_CLOUD = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def keep_off_the_cloud():
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ.update(NO_REAL_CLOUD)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A context manager. `start` after `kill` brings it back on the same port."""

    def __init__(self, folder, *options):
        self.folder, self.options, self.port = Path(folder), options, free_port()
        self.folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with (self.folder / "log").open("ab") as log:
            command = [*map(str, self.command()), *map(str, self.options)]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        try:
            wait_until(lambda: self.process.poll() is not None or self._listens(), 90)
            assert self.process.poll() is None, (self.folder / "log").read_text()
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class RedisServer(Server):
    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", ""]

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def run(self, *command):
        import redis

        with redis.Redis("127.0.0.1", self.port) as client:
            return client.execute_command(*command)


def tls_options(folder):
    """A port, the path of a new certificate, and the options with which a RedisServer serves TLS there."""
    need("openssl")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run(
        [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        check=True,
        capture_output=True,
        cwd=folder,
    )
    port, cert, key = free_port(), folder / "cert", folder / "key"
    return (
        port,
        cert,
        ["--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"],
    )


class MotoServer(Server):
    """S3, SQS and DynamoDB."""

    def command(self):
        return [sys.executable, Path(__file__).with_name("moto_server.py"), self.port]

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


class SeaweedServer(Server):
    """A real S3 server, which checks signatures."""

    def command(self):
        keys = {
            "accessKey": NO_REAL_CLOUD["AWS_ACCESS_KEY_ID"],
            "secretKey": NO_REAL_CLOUD["AWS_SECRET_ACCESS_KEY"],
        }
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        return [
            *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=100", "-volume.max=40", "-filer.localSocket=filer.sock", "-s3"),
            *("-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"),
            f"-s3.port={self.port}",
            *(f"-{name}={free_port()}" for name in [*ports, "s3.port.grpc"]),
        ]

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


def client(service):
    import boto3

    return boto3.client(service, endpoint_url=os.environ["AWS_ENDPOINT_URL"])


def new_bucket(name=None):
    """Its URL."""
    name = name or f"test-{os.urandom(4).hex()}"
    region = {"LocationConstraint": NO_REAL_CLOUD["AWS_DEFAULT_REGION"]}
    client("s3").create_bucket(Bucket=name, CreateBucketConfiguration=region)
    return f"s3://{name}"
