"""Reverb's gRPC service, as far as Rollcast uses it, spoken through `grpcio`.

Reverb's own client needs TensorFlow, has no deadlines and no TLS, and can be taken over by whoever
inserts an item (CVE-2024-8375). Here an item is only ever bytes: one chunk with one string.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

# gRPC reads these as it is imported. An environment's child processes never use our channels.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "name:type:number", with Reverb's number; `*` repeats it. Where Reverb has a list of
# messages, the field may be single here. Protobuf then merges them, so that the samples of a
# response arrive as one list for each of their fields, with no Python run for each sample.
_SCHEMA = {
    "Tensor": "dtype:int32:1 shape:Shape:2 sized:*bytes:4 contents:*bytes:8",
    "Shape": "dimension:Dimension:2",
    "Dimension": "size:int64:1",
    "Tensors": "tensor:Tensor:1",
    "Steps": "episode:uint64:1",
    "Chunk": "key:uint64:1 steps:Steps:2 tensors:Tensors:5 tensor_count:int32:6",
    "Slice": "chunk_key:uint64:1 length:int32:3",
    "Column": "slice:Slice:1 squeeze:bool:2",
    "Trajectory": "column:Column:1",
    "Item": "key:uint64:1 table:string:2 priority:double:5 trajectory:Trajectory:8",
    "InsertRequest": "chunk:Chunk:1 item:Item:2",
    "InsertResponse": "keys:*uint64:1",
    "Timeout": "milliseconds:int64:1",
    "SampleRequest": "table:string:1 count:int64:2 timeout:Timeout:3",
    "Items": "keys:*uint64:1 priorities:*double:5",
    "Infos": "items:Items:1 probabilities:*double:2 table_sizes:*int64:3",
    "Entries": "infos:Infos:1 chunks:Chunk:2",
    "SampleResponse": "entries:Entries:1",
    "SampleResponseByEntry": "entries:*bytes:1",
    "Priority": "key:uint64:1 priority:double:2",
    "MutateRequest": "table:string:1 updates:*Priority:2 deletes:*uint64:3",
    "Prioritized": "exponent:double:1",
    "Sampler": "prioritized:Prioritized:3",
    "Limiter": "samples_per_insert:double:1 min_size:int64:4",
    "TableInfo": "sampler:Sampler:1 capacity:int64:3 limiter:Limiter:5 size:int64:7 name:string:8",
    "InfoResponse": "tables:*TableInfo:2",
    "ResetRequest": "table:string:1",
}
_STRING_DTYPE = 7
_VARINT_GOES_ON = bytes(range(128, 256))
_OPTIONS = {
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    # Otherwise a new channel would share an old one's connection, stalled or backing off.
    "grpc.use_local_subchannel_pool": 1,
    "SingleThreadedUnaryStream": 1,
}
Columns = list[list[Any]]
"""Some samples, as a list for each field of `tables.Sample`."""
CallError = grpc.RpcError, grpc.FutureCancelledError, ValueError
"""What a call raises when it fails, or when its channel is closed."""
StillWaiting = grpc.FutureTimeoutError


def status_of(error: Exception) -> str:
    return error.code().name if isinstance(error, grpc.RpcError) else ""


def _message_classes() -> Any:
    field_class = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="reverb.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, written, number in (each.split(":") for each in fields.split()):
            kind = written.removeprefix("*")
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED
            if kind in _SCHEMA:
                field.type_name = f".{kind}"
            else:
                field.type = field_class.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    return SimpleNamespace(**message_factory.GetMessages([file], pool))


_messages = _message_classes()
_ONE_STRING = {"tensor": {"dtype": _STRING_DTYPE, "shape": {"dimension": {"size": 1}}}}
_BLANK_INSERT = _messages.InsertRequest(
    chunk={"tensors": _ONE_STRING, "tensor_count": 1},
    item={"trajectory": {"column": {"slice": {"length": 1}, "squeeze": True}}},
).SerializeToString()


def encoded_insert(key: int, table: str, content: bytes, priority: float) -> bytes:
    """Returns the request that inserts one item. Several may simply be joined into one."""
    request = _messages.InsertRequest.FromString(_BLANK_INSERT)
    chunk, item = request.chunk, request.item
    chunk.key = chunk.steps.episode = item.key = item.trajectory.column.slice.chunk_key = key
    chunk.tensors.tensor.contents.append(content)
    item.table = table
    item.priority = priority
    return bytes(request.SerializeToString())


def _columns_in(response: bytes) -> Columns:
    columns = _columns_of(_messages.SampleResponse.FromString(response).entries)
    if len(set(map(len, columns))) == 1:
        return columns
    # A zero is left out on the wire, and another writer's item may have no string, or several.
    entries = _messages.SampleResponseByEntry.FromString(response).entries
    apart = [_columns_of(_messages.Entries.FromString(entry)) for entry in entries]
    blanks = enumerate((b"", 0, 0.0, 0, 0.0))
    return [[each[field][0] if each[field] else blank for each in apart] for field, blank in blanks]


def _columns_of(entries: Any) -> Columns:
    tensor, infos = entries.chunks.tensors.tensor, entries.infos
    # Reverb's own client writes a string after its length, which is a varint.
    contents = tensor.contents[:] or [each.lstrip(_VARINT_GOES_ON)[1:] for each in tensor.sized]
    numbers = infos.items.keys, infos.probabilities, infos.table_sizes, infos.items.priorities
    return [contents, *(each[:] for each in numbers)]


def _sample_request(table: str, count: int, wait_s: float = 0.0) -> bytes:
    """Asks for samples, for which the server waits `wait_s`; with 0, for good."""
    request = _messages.SampleRequest(table=table, count=count)
    request.timeout.milliseconds = int(wait_s * 1000)
    return bytes(request.SerializeToString())


class Channel:
    """One connection to a server. Closing it ends every call that is under way.

    Args:
        target: As gRPC writes it.
        tls: The authority, the key and the certificate, if the server takes TLS.
        peer_name: With `tls`, the name in the server's certificate.
    """

    def __init__(self, target: str, tls: Sequence[bytes] = (), peer_name: str = "") -> None:
        if tls:
            options = _OPTIONS | {"grpc.ssl_target_name_override": peer_name}
            credentials = grpc.ssl_channel_credentials(*tls)
            channel = grpc.secure_channel(target, credentials, list(options.items()))
        else:
            channel = grpc.insecure_channel(target, list(_OPTIONS.items()))
        self.close = channel.close
        path = "/deepmind.reverb.ReverbService/{}".format
        self._info = channel.unary_unary(path("ServerInfo"))
        self._reset = channel.unary_unary(path("Reset"))
        self._mutate = channel.unary_unary(path("MutatePriorities"))
        # The server answers one request in full before it sees that the stream has no other.
        self._sample_one = channel.unary_unary(path("SampleStream"), None, _columns_in)
        self._sample = channel.unary_stream(path("SampleStream"), None, _columns_in)
        confirmation = _messages.InsertResponse.FromString
        self._insert = channel.stream_stream(path("InsertStream"), None, confirmation)

    def tables(self, timeout_s: float) -> dict[str, Any]:
        """Returns each table's `TableInfo`, by name."""
        response = _messages.InfoResponse.FromString(self._info(b"", timeout_s))
        return {table.name: table for table in response.tables}

    def reset(self, table: str, timeout_s: float) -> None:
        self._reset(_messages.ResetRequest(table=table).SerializeToString(), timeout_s)

    def mutate(
        self, table: str, priorities: Mapping[int, float], deletes: Sequence[int], timeout_s: float
    ) -> None:
        request = _messages.MutateRequest(table=table, deletes=deletes)
        for key, priority in priorities.items():
            request.updates.add(key=key, priority=priority)
        self._mutate(request.SerializeToString(), timeout_s)

    def sample_one(self, table: str, wait_s: float, timeout_s: float) -> grpc.Future:
        """Starts a call for the `Columns` of one sample. It fails if none comes in `wait_s`."""
        return self._sample_one.future(_sample_request(table, 1, wait_s), wait_s + timeout_s)

    def sample(self, table: str, count: int) -> Iterator[Columns]:
        """Yields `count` samples in the groups in which they come, however long that takes.

        A deadline here would lose the items of a queue that were on their way when it passed.
        """
        return iter(self._sample(_sample_request(table, count)))

    def insert(self, requests: Iterator[bytes]) -> Iterator[Sequence[int]]:
        """Sends each `encoded_insert`, and yields the keys of the items as they are taken."""
        return (response.keys for response in self._insert(requests))
