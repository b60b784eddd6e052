from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StartRequest(_message.Message):
    __slots__ = ("task_name", "map_arg_json", "gen_arg_json", "reduce_arg_json", "on", "timeout", "query_id", "alive", "signed_query", "signature", "follow", "trace")
    TASK_NAME_FIELD_NUMBER: _ClassVar[int]
    MAP_ARG_JSON_FIELD_NUMBER: _ClassVar[int]
    GEN_ARG_JSON_FIELD_NUMBER: _ClassVar[int]
    REDUCE_ARG_JSON_FIELD_NUMBER: _ClassVar[int]
    ON_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    QUERY_ID_FIELD_NUMBER: _ClassVar[int]
    ALIVE_FIELD_NUMBER: _ClassVar[int]
    SIGNED_QUERY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    task_name: str
    map_arg_json: str
    gen_arg_json: str
    reduce_arg_json: str
    on: str
    timeout: float
    query_id: str
    alive: bool
    signed_query: bytes
    signature: bytes
    follow: bool
    trace: bool
    def __init__(self, task_name: _Optional[str] = ..., map_arg_json: _Optional[str] = ..., gen_arg_json: _Optional[str] = ..., reduce_arg_json: _Optional[str] = ..., on: _Optional[str] = ..., timeout: _Optional[float] = ..., query_id: _Optional[str] = ..., alive: _Optional[bool] = ..., signed_query: _Optional[bytes] = ..., signature: _Optional[bytes] = ..., follow: _Optional[bool] = ..., trace: _Optional[bool] = ...) -> None: ...

class SendRequest(_message.Message):
    __slots__ = ("start", "data")
    START_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    start: StartRequest
    data: bytes
    def __init__(self, start: _Optional[_Union[StartRequest, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class StartReply(_message.Message):
    __slots__ = ("value_json", "complete", "answered", "missing", "failed", "skipped", "stopped_early", "height", "elapsed", "why_missing", "notes", "scope", "tree")
    class FailedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class WhyMissingEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    VALUE_JSON_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    STOPPED_EARLY_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_FIELD_NUMBER: _ClassVar[int]
    WHY_MISSING_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    value_json: str
    complete: bool
    answered: int
    missing: _containers.RepeatedScalarFieldContainer[str]
    failed: _containers.ScalarMap[str, str]
    skipped: _containers.RepeatedScalarFieldContainer[str]
    stopped_early: bool
    height: int
    elapsed: float
    why_missing: _containers.ScalarMap[str, str]
    notes: _containers.RepeatedCompositeFieldContainer[Note]
    scope: str
    tree: _containers.RepeatedCompositeFieldContainer[Edge]
    def __init__(self, value_json: _Optional[str] = ..., complete: _Optional[bool] = ..., answered: _Optional[int] = ..., missing: _Optional[_Iterable[str]] = ..., failed: _Optional[_Mapping[str, str]] = ..., skipped: _Optional[_Iterable[str]] = ..., stopped_early: _Optional[bool] = ..., height: _Optional[int] = ..., elapsed: _Optional[float] = ..., why_missing: _Optional[_Mapping[str, str]] = ..., notes: _Optional[_Iterable[_Union[Note, _Mapping]]] = ..., scope: _Optional[str] = ..., tree: _Optional[_Iterable[_Union[Edge, _Mapping]]] = ...) -> None: ...

class StreamEvent(_message.Message):
    __slots__ = ("peer", "item_json", "dropped_out", "returned", "reply")
    PEER_FIELD_NUMBER: _ClassVar[int]
    ITEM_JSON_FIELD_NUMBER: _ClassVar[int]
    DROPPED_OUT_FIELD_NUMBER: _ClassVar[int]
    RETURNED_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    peer: str
    item_json: str
    dropped_out: str
    returned: bool
    reply: StartReply
    def __init__(self, peer: _Optional[str] = ..., item_json: _Optional[str] = ..., dropped_out: _Optional[str] = ..., returned: _Optional[bool] = ..., reply: _Optional[_Union[StartReply, _Mapping]] = ...) -> None: ...

class Note(_message.Message):
    __slots__ = ("text", "peers")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    text: str
    peers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, text: _Optional[str] = ..., peers: _Optional[_Iterable[str]] = ...) -> None: ...

class Edge(_message.Message):
    __slots__ = ("parent", "child", "seconds")
    PARENT_FIELD_NUMBER: _ClassVar[int]
    CHILD_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    parent: str
    child: str
    seconds: float
    def __init__(self, parent: _Optional[str] = ..., child: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("ask", "stop", "credits", "block")
    ASK_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    CREDITS_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    ask: AskEnvelope
    stop: bool
    credits: bytes
    block: PayloadBlock
    def __init__(self, ask: _Optional[_Union[AskEnvelope, _Mapping]] = ..., stop: _Optional[bool] = ..., credits: _Optional[bytes] = ..., block: _Optional[_Union[PayloadBlock, _Mapping]] = ...) -> None: ...

class PayloadBlock(_message.Message):
    __slots__ = ("number", "data")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    number: int
    data: bytes
    def __init__(self, number: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class WantedBlocks(_message.Message):
    __slots__ = ("numbers",)
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    numbers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, numbers: _Optional[_Iterable[int]] = ...) -> None: ...

class AskEnvelope(_message.Message):
    __slots__ = ("age", "protocol", "body")
    AGE_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    age: float
    protocol: int
    body: bytes
    def __init__(self, age: _Optional[float] = ..., protocol: _Optional[int] = ..., body: _Optional[bytes] = ...) -> None: ...

class RunEvent(_message.Message):
    __slots__ = ("ready", "progress", "reply", "items", "wanted", "chunk")
    READY_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    WANTED_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    ready: bool
    progress: Progress
    reply: StartReply
    items: bytes
    wanted: WantedBlocks
    chunk: bytes
    def __init__(self, ready: _Optional[bool] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., reply: _Optional[_Union[StartReply, _Mapping]] = ..., items: _Optional[bytes] = ..., wanted: _Optional[_Union[WantedBlocks, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("answered", "expected")
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    answered: int
    expected: int
    def __init__(self, answered: _Optional[int] = ..., expected: _Optional[int] = ...) -> None: ...

class MembersRequest(_message.Message):
    __slots__ = ("on", "alive", "task")
    ON_FIELD_NUMBER: _ClassVar[int]
    ALIVE_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    on: str
    alive: bool
    task: str
    def __init__(self, on: _Optional[str] = ..., alive: _Optional[bool] = ..., task: _Optional[str] = ...) -> None: ...

class MembersReply(_message.Message):
    __slots__ = ("members", "scope")
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[Member]
    scope: str
    def __init__(self, members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., scope: _Optional[str] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("name", "address", "status", "tags", "ring_address", "certificate", "version")
    class TagsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    RING_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    address: str
    status: str
    tags: _containers.ScalarMap[str, str]
    ring_address: str
    certificate: str
    version: str
    def __init__(self, name: _Optional[str] = ..., address: _Optional[str] = ..., status: _Optional[str] = ..., tags: _Optional[_Mapping[str, str]] = ..., ring_address: _Optional[str] = ..., certificate: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class TasksRequest(_message.Message):
    __slots__ = ("name", "forwarded")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FORWARDED_FIELD_NUMBER: _ClassVar[int]
    name: str
    forwarded: bool
    def __init__(self, name: _Optional[str] = ..., forwarded: _Optional[bool] = ...) -> None: ...

class TasksReply(_message.Message):
    __slots__ = ("tasks",)
    TASKS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[Task]
    def __init__(self, tasks: _Optional[_Iterable[_Union[Task, _Mapping]]] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("name", "version", "help", "fields_json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HELP_FIELD_NUMBER: _ClassVar[int]
    FIELDS_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    help: str
    fields_json: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., help: _Optional[str] = ..., fields_json: _Optional[str] = ...) -> None: ...

class ForgetRequest(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class ForgetReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ExamineRequest(_message.Message):
    __slots__ = ("dial_back", "prove")
    DIAL_BACK_FIELD_NUMBER: _ClassVar[int]
    PROVE_FIELD_NUMBER: _ClassVar[int]
    dial_back: str
    prove: bool
    def __init__(self, dial_back: _Optional[str] = ..., prove: _Optional[bool] = ...) -> None: ...

class ExamineReply(_message.Message):
    __slots__ = ("name", "boot", "protocol", "version", "clock", "not_ready", "registrar", "dialled_boot", "dial_error", "address", "certificate", "proof")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    NOT_READY_FIELD_NUMBER: _ClassVar[int]
    REGISTRAR_FIELD_NUMBER: _ClassVar[int]
    DIALLED_BOOT_FIELD_NUMBER: _ClassVar[int]
    DIAL_ERROR_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    name: str
    boot: int
    protocol: int
    version: str
    clock: float
    not_ready: str
    registrar: bool
    dialled_boot: int
    dial_error: str
    address: str
    certificate: bytes
    proof: bytes
    def __init__(self, name: _Optional[str] = ..., boot: _Optional[int] = ..., protocol: _Optional[int] = ..., version: _Optional[str] = ..., clock: _Optional[float] = ..., not_ready: _Optional[str] = ..., registrar: _Optional[bool] = ..., dialled_boot: _Optional[int] = ..., dial_error: _Optional[str] = ..., address: _Optional[str] = ..., certificate: _Optional[bytes] = ..., proof: _Optional[bytes] = ...) -> None: ...

class EnrolRequest(_message.Message):
    __slots__ = ("public_key",)
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    public_key: bytes
    def __init__(self, public_key: _Optional[bytes] = ...) -> None: ...

class EnrolReply(_message.Message):
    __slots__ = ("certificate",)
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    certificate: bytes
    def __init__(self, certificate: _Optional[bytes] = ...) -> None: ...

class AddHandlerRequest(_message.Message):
    __slots__ = ("task_name", "address", "version", "help", "own_tree", "map_from", "reduce_from", "tree_from", "finish_from")
    TASK_NAME_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HELP_FIELD_NUMBER: _ClassVar[int]
    OWN_TREE_FIELD_NUMBER: _ClassVar[int]
    MAP_FROM_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FROM_FIELD_NUMBER: _ClassVar[int]
    TREE_FROM_FIELD_NUMBER: _ClassVar[int]
    FINISH_FROM_FIELD_NUMBER: _ClassVar[int]
    task_name: str
    address: str
    version: str
    help: str
    own_tree: bool
    map_from: str
    reduce_from: str
    tree_from: str
    finish_from: str
    def __init__(self, task_name: _Optional[str] = ..., address: _Optional[str] = ..., version: _Optional[str] = ..., help: _Optional[str] = ..., own_tree: _Optional[bool] = ..., map_from: _Optional[str] = ..., reduce_from: _Optional[str] = ..., tree_from: _Optional[str] = ..., finish_from: _Optional[str] = ...) -> None: ...

class AddHandlerReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class HandlerContext(_message.Message):
    __slots__ = ("task_name", "peer_name", "peer_tags", "map_arg_json", "reduce_arg_json")
    class PeerTagsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TASK_NAME_FIELD_NUMBER: _ClassVar[int]
    PEER_NAME_FIELD_NUMBER: _ClassVar[int]
    PEER_TAGS_FIELD_NUMBER: _ClassVar[int]
    MAP_ARG_JSON_FIELD_NUMBER: _ClassVar[int]
    REDUCE_ARG_JSON_FIELD_NUMBER: _ClassVar[int]
    task_name: str
    peer_name: str
    peer_tags: _containers.ScalarMap[str, str]
    map_arg_json: str
    reduce_arg_json: str
    def __init__(self, task_name: _Optional[str] = ..., peer_name: _Optional[str] = ..., peer_tags: _Optional[_Mapping[str, str]] = ..., map_arg_json: _Optional[str] = ..., reduce_arg_json: _Optional[str] = ...) -> None: ...

class MapRequest(_message.Message):
    __slots__ = ("context", "index", "count")
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    context: HandlerContext
    index: int
    count: int
    def __init__(self, context: _Optional[_Union[HandlerContext, _Mapping]] = ..., index: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class ReduceRequest(_message.Message):
    __slots__ = ("context", "acc_json", "value_json")
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    ACC_JSON_FIELD_NUMBER: _ClassVar[int]
    VALUE_JSON_FIELD_NUMBER: _ClassVar[int]
    context: HandlerContext
    acc_json: str
    value_json: str
    def __init__(self, context: _Optional[_Union[HandlerContext, _Mapping]] = ..., acc_json: _Optional[str] = ..., value_json: _Optional[str] = ...) -> None: ...

class HandlerValue(_message.Message):
    __slots__ = ("value_json", "done")
    VALUE_JSON_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    value_json: str
    done: bool
    def __init__(self, value_json: _Optional[str] = ..., done: _Optional[bool] = ...) -> None: ...

class TreeRequest(_message.Message):
    __slots__ = ("context", "arc", "gen_arg_json")
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    ARC_FIELD_NUMBER: _ClassVar[int]
    GEN_ARG_JSON_FIELD_NUMBER: _ClassVar[int]
    context: HandlerContext
    arc: _containers.RepeatedScalarFieldContainer[str]
    gen_arg_json: str
    def __init__(self, context: _Optional[_Union[HandlerContext, _Mapping]] = ..., arc: _Optional[_Iterable[str]] = ..., gen_arg_json: _Optional[str] = ...) -> None: ...

class TreeReply(_message.Message):
    __slots__ = ("routes",)
    class Route(_message.Message):
        __slots__ = ("child", "behind", "gen_arg_json")
        CHILD_FIELD_NUMBER: _ClassVar[int]
        BEHIND_FIELD_NUMBER: _ClassVar[int]
        GEN_ARG_JSON_FIELD_NUMBER: _ClassVar[int]
        child: str
        behind: _containers.RepeatedScalarFieldContainer[str]
        gen_arg_json: str
        def __init__(self, child: _Optional[str] = ..., behind: _Optional[_Iterable[str]] = ..., gen_arg_json: _Optional[str] = ...) -> None: ...
    ROUTES_FIELD_NUMBER: _ClassVar[int]
    routes: _containers.RepeatedCompositeFieldContainer[TreeReply.Route]
    def __init__(self, routes: _Optional[_Iterable[_Union[TreeReply.Route, _Mapping]]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("hello", "my_clock", "your_clock", "frames", "chunk", "last_chunk", "receiving", "notice")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    MY_CLOCK_FIELD_NUMBER: _ClassVar[int]
    YOUR_CLOCK_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    LAST_CHUNK_FIELD_NUMBER: _ClassVar[int]
    RECEIVING_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    my_clock: float
    your_clock: float
    frames: _containers.RepeatedScalarFieldContainer[bytes]
    chunk: bytes
    last_chunk: bool
    receiving: bool
    notice: Notice
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., my_clock: _Optional[float] = ..., your_clock: _Optional[float] = ..., frames: _Optional[_Iterable[bytes]] = ..., chunk: _Optional[bytes] = ..., last_chunk: _Optional[bool] = ..., receiving: _Optional[bool] = ..., notice: _Optional[_Union[Notice, _Mapping]] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("certificate", "proof", "revocations")
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    REVOCATIONS_FIELD_NUMBER: _ClassVar[int]
    certificate: bytes
    proof: bytes
    revocations: bytes
    def __init__(self, certificate: _Optional[bytes] = ..., proof: _Optional[bytes] = ..., revocations: _Optional[bytes] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "name", "address", "local_pool", "revocations_version", "origin")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    LOCAL_POOL_FIELD_NUMBER: _ClassVar[int]
    REVOCATIONS_VERSION_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    name: str
    address: str
    local_pool: str
    revocations_version: int
    origin: int
    def __init__(self, protocol: _Optional[int] = ..., name: _Optional[str] = ..., address: _Optional[str] = ..., local_pool: _Optional[str] = ..., revocations_version: _Optional[int] = ..., origin: _Optional[int] = ...) -> None: ...
