"""Whatever bytes a tool writes, the service's reader ends in an outcome or a known error."""

import asyncio
import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.jails import Hooks
from toolcell.policy import make_policy
from toolcell.runners.exchange import GUEST_CODES, Exchange
from toolcell.runners.frames import BadFrame, FrameStream
from toolcell.runners.job import Job, Program
from toolcell_jail import protocol
from toolcell_jail.protocol import PREFIX

POLICY = make_policy()
NAMES = st.sampled_from(["code", "message", "details", "trace", "warnings", "percent", "limit"])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(st.characters()) | st.just("resource_limit"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=8,
)
HEADS = VALUES.map(lambda value: json.dumps(value).encode()) | st.binary() | st.just(b"[" * 5000)
FRAMES = st.builds(
    lambda kind, head, body: PREFIX.pack(kind, len(head), len(body)) + head + body,
    st.integers(15, 21),
    HEADS,
    st.binary(),
)


async def read(data):
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(data)
    stream = await FrameStream.open(ours, 1 << 20)
    exchange = Exchange(Job("call", Program("t", "k", b""), Hooks(), 1), POLICY, {})
    exchange.job_frame("/tool", {}, "/tmp")
    with contextlib.closing(stream), contextlib.suppress(BadFrame, EOFError):
        while exchange.outcome is None:
            await exchange.accept(*await stream.receive())
    return exchange.outcome


@settings(deadline=None, max_examples=300, database=None)
@given(st.lists(FRAMES | st.binary(), max_size=4).map(b"".join))
def test_no_bytes_break_the_reader(data):
    outcome = asyncio.run(read(data))
    assert outcome is None or outcome.error is None or outcome.error.code in GUEST_CODES


@pytest.mark.parametrize("size", [0, 64 << 10, (64 << 10) + 1, 3 << 20])
def test_a_cells_channel_reads_whole_frames_and_notices_a_cut_one(size):
    body = os.urandom(size)
    frame = protocol.pack(protocol.RESPONSE, {"id": 1}, body)
    ours, theirs = socket.socketpair()

    def send():
        with theirs:
            theirs.sendall(frame * 2 + frame[:-1])

    with ours, ThreadPoolExecutor() as threads:
        threads.submit(send)
        channel = protocol.Channel(ours.fileno())
        assert channel.receive() == (protocol.RESPONSE, {"id": 1}, body)
        assert channel.receive_packed() == (protocol.RESPONSE, frame)
        with pytest.raises(EOFError):
            channel.receive()


def request(number, body=b""):
    return protocol.pack(protocol.REQUEST, {"id": number}, body)


@pytest.mark.parametrize(
    ("arrivals", "passed_on", "received"),
    [
        ([request(1), request(2), protocol.pack(protocol.END, {"id": 3})], [1, 2], 3),
        ([request(1) + request(2)], [], 1),
        ([request(1, bytes(5000))], [], 1),
        ([request(1, request(2))[: -len(request(2))], request(2)], [], 1),
        ([protocol.pack(protocol.PROGRESS, {"id": 1}), request(2)], [], 1),
    ],
    ids=["alone", "two at once", "long", "inside another", "behind another"],
)
def test_only_a_short_request_that_comes_alone_skips_the_receiver(arrivals, passed_on, received):
    async def follow():
        ours, theirs = socket.socketpair()
        with theirs, contextlib.closing(await FrameStream.open(ours, 1 << 20)) as stream:
            seen = []
            frame = asyncio.create_task(stream.receive(lambda head, _: seen.append(head["id"])))
            await asyncio.sleep(0)
            for data in arrivals:
                stream.data_received(data)
            return seen, (await frame)[1]["id"]

    assert asyncio.run(follow()) == (passed_on, received)
