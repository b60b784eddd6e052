"""The queue and the status store on Redis or Valkey. Each call is one atomic command that may be repeated."""

import os
import re
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote

from p2pmr.common.formats import check_version
from p2pmr.common.retries import retried
from p2pmr.errors import BadInput, StoreError, needing
from p2pmr.jobs.stores.clock import Clock
from p2pmr.jobs.stores.interfaces import Lease, Queue, Status, StoreFull

with needing("redis", "a redis:// store"):
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

FORMAT = 1
_BATCH = 1000
_CLOCK_SECONDS = 5.0
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
# Up to the last @ is the login, so that no odd character makes part of a password pass for the host.
_URL = re.compile(
    r"(?P<scheme>rediss?)://(?:(?P<user>[^:?]*):(?P<password>.*)@)?(?P<host>[\w.-]+|\[[\da-f:.]+\])"
    r"(?::(?P<port>\d{1,5}))?(?:/(?P<db>\d{1,9})?)?(?:\?(?P<options>[^@]*))?",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)


class Server:
    def __init__(self, address: str) -> None:
        match = _URL.fullmatch(address)
        options: dict[str, Any] = dict(parse_qsl(match["options"] or "")) if match else {}
        is_tls = address.lower().startswith("rediss")
        if not match or int(match["port"] or 0) >> 16 or options.keys() - (_TLS_OPTIONS if is_tls else ()):
            raise BadInput(
                "--store must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// with the same and "
                f"perhaps ?NAME=FILE&... for {', '.join(_TLS_OPTIONS)}"
            )
        port, db = int(match["port"] or 6379), int(match["db"] or 0)
        self.url = f"{match['scheme'].lower()}://{match['host']}:{port}/{db}"
        self._has_answered, self._password = False, unquote(match["password"] or "")
        self._client: Any = redis.Redis(
            host=match["host"].strip("[]"),
            port=port,
            db=db,
            username=unquote(match["user"] or "") or None,
            password=self._password or None,
            ssl=is_tls,
            protocol=2,
            socket_connect_timeout=5,
            socket_timeout=20,
            max_connections=1 << 16,
            retry=Retry(NoBackoff(), 0),
            **options,
        )
        found = self.script(_CLAIM, ["p2pmr:format"], FORMAT)
        check_version(self.url, int(found) if found.isdigit() else found, FORMAT, StoreError)

    def run(self, *command: Any) -> Any:
        try:
            result = retried(lambda: self._client.execute_command(*command), self._is_transient)
        except (redis.AuthenticationError, redis.exceptions.AuthenticationWrongNumberOfArgsError):
            raise StoreError(
                f"{self.url} refused the login; give the right one as in redis://USER:PASSWORD@HOST"
            ) from None
        except redis.OutOfMemoryError:
            raise StoreFull(
                f"the job store {self.url} is full; free room with `p2pmr job rm`, or raise its maxmemory"
            ) from None
        except (redis.RedisError, UnicodeError) as error:
            why, start = str(error), self._password[:16]
            # A server quotes the start of an unknown command, which for a login is the password.
            if start and isinstance(error, redis.ResponseError) and start in why:
                why = "it does not know the command for a login"
            raise StoreError(f"cannot use the job store {self.url}: {why}") from None
        self._has_answered = True
        return result

    def script(self, source: str, keys: Sequence[str], *arguments: Any) -> Any:
        return self.run("EVAL", source, len(keys), *keys, *arguments)

    def _is_transient(self, error: Exception) -> bool:
        """Say whether to retry.

        A server that has answered may be restarting; a wrong address fails at once.
        """
        if isinstance(error, redis.ReadOnlyError):  # after a failover, the name leads to the new primary
            self._client.connection_pool.disconnect(inuse_connections=False)
        elif isinstance(error, redis.AuthenticationError) or not isinstance(
            error, redis.ConnectionError | redis.TimeoutError
        ):
            return False
        return self._has_answered or isinstance(error, redis.BusyLoadingError)


# A full server refuses a script only at its first write, and only if that one may need memory.
_EVEN_IF_FULL = "redis.call('DEL', 'p2pmr:nothing') "
_CLAIM = _EVEN_IF_FULL + "redis.call('SETNX', KEYS[1], ARGV[1]) return redis.call('GET', KEYS[1])"
_NOW = "local time = redis.call('TIME') local now = time[1] * 1000 + math.floor(time[2] / 1000) "
_TAG_BYTES = 24
_RECEIVE = f"""{_NOW}
local first = redis.call('ZRANGEBYSCORE', KEYS[1], 0, now, 'LIMIT', 0, 1)[1]
if not first then return false end
local body = string.sub(first, {_TAG_BYTES + 1})
redis.call('ZADD', KEYS[1], now + ARGV[1], ARGV[2] .. body)
redis.call('ZREM', KEYS[1], first)
return body"""
_RENEW = _NOW + "redis.call('ZADD', KEYS[1], 'XX', now + ARGV[1], ARGV[2])"


class RedisQueue(Queue):
    """A sorted set of tag and body, scored by when each is due. A delivery's tag is its receipt.

    In a stream, the reader and not the holder would decide how long a lease is, and a stale holder could
    renew or finish another's.
    """

    def __init__(self, server: Server) -> None:
        self._server = server

    def send(self, queue: str, bodies: Sequence[bytes]) -> None:
        batch = b"%016x" % time.time_ns()
        members = [b"%b%08x%b" % (batch, number, body) for number, body in enumerate(bodies)]
        for start in range(0, len(members), _BATCH):
            scored = (item for member in members[start : start + _BATCH] for item in (0, member))
            self._server.run("ZADD", _queue(queue), *scored)

    def receive(self, queue: str, seconds: float) -> Lease | None:
        receipt = os.urandom(_TAG_BYTES // 2).hex()
        body = self._server.script(_RECEIVE, [_queue(queue)], int(seconds * 1000), receipt)
        return None if body is None else Lease(queue, receipt, body)

    def renew(self, lease: Lease, seconds: float) -> None:
        member = lease.receipt.encode() + lease.body
        self._server.script(_RENEW, [_queue(lease.queue)], int(seconds * 1000), member)

    def finish(self, lease: Lease) -> None:
        self._server.run("ZREM", _queue(lease.queue), lease.receipt.encode() + lease.body)

    def drop(self, queue: str) -> None:
        self._server.run("DEL", _queue(queue))


def _queue(name: str) -> str:
    return f"p2pmr:{{{name}}}:queue"


_PUT = "redis.call('ZADD', KEYS[1], 0, ARGV[1]) redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])"
_PUT_IF_ABSENT = """
redis.call('ZADD', KEYS[1], 0, ARGV[1])
if redis.call('HSETNX', KEYS[2], ARGV[1], ARGV[2]) == 1 then return false end
return redis.call('HGET', KEYS[2], ARGV[1])"""
_EACH_KEY = "for _, key in ipairs(redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], ARGV[2])) do "
_SCAN = f"""local found = {{}}
{_EACH_KEY} found[#found + 1] = key found[#found + 1] = redis.call('HGET', KEYS[2], key) end
return found"""
_DELETE = _EACH_KEY + "redis.call('HDEL', KEYS[2], key) redis.call('ZREM', KEYS[1], key) end"
_EVICTS = """
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' or string.match(info, '%smaxmemory:0%s') then return false end
return string.match(info, 'maxmemory_policy:(allkeys%S+)')"""


class RedisStatus(Status):
    """Keeps each table as a hash, with a sorted set of its keys for ranges."""

    def __init__(self, server: Server) -> None:
        self._server, self._clock, self._asked = server, Clock(), float("-inf")

    def put_if_absent(self, table: str, key: str, value: bytes, script: str = _PUT_IF_ABSENT) -> bytes:
        earlier = self._server.script(script, _table(table), key, value)
        return value if earlier is None else bytes(earlier)

    def put_even_if_full(self, table: str, key: str, value: bytes) -> bytes:
        return self.put_if_absent(table, key, value, _EVEN_IF_FULL + _PUT_IF_ABSENT)

    def put(self, table: str, key: str, value: bytes) -> None:
        self._server.script(_PUT, _table(table), key, value)

    def get(self, table: str, key: str) -> bytes | None:
        value: bytes | None = self._server.run("HGET", _table(table)[1], key)
        return value

    def keys(self, table: str, prefix: str) -> list[str]:
        return [key.decode() for key in self._server.run("ZRANGEBYLEX", _table(table)[0], *_range(prefix))]

    def scan(self, table: str, prefix: str) -> dict[str, bytes]:
        found = self._server.script(_SCAN, _table(table), *_range(prefix))
        pairs = zip(found[::2], found[1::2], strict=True)
        return {key.decode(): value for key, value in pairs if value is not None}

    def delete(self, table: str, prefix: str) -> None:
        self._server.script(_DELETE, _table(table), *_range(prefix))

    def check_keeps_records(self) -> None:
        # Its other policies take only keys that expire, and none of these does.
        if policy := self._server.script(_EVICTS, []):
            raise StoreError(
                f"{self._server.url} may drop a job's records, since its maxmemory-policy is "
                f"{policy.decode()}; set that to noeviction, or use another server"
            )

    def now(self) -> float:
        if (asked := time.monotonic()) - self._asked > _CLOCK_SECONDS:
            seconds, microseconds = self._server.run("TIME")
            self._clock.correct(seconds + microseconds / 1e6, asked)
            self._asked = asked
        return self._clock.now()


def _table(name: str) -> list[str]:
    return [f"p2pmr:{{{name}}}:keys", f"p2pmr:{{{name}}}:values"]


def _range(prefix: str) -> list[bytes]:
    return [b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"]
