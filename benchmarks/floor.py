"""The least that a trusted call must do: run the tool on a thread, and commit its entry.

It has no framework, token check, validation, labels, queue or time limit.
"""

import asyncio
import queue
import socket
import sys
import threading
from pathlib import Path
from typing import Any

import uvicorn
import uvloop
from tools.normalize import normalize

from toolcell import jsontext
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.store.database import Database

jobs: queue.SimpleQueue[tuple[dict[str, Any], asyncio.Future[str]]] = queue.SimpleQueue()


def work() -> None:
    while True:
        arguments, done = jobs.get()
        done.get_loop().call_soon_threadsafe(done.set_result, normalize(**arguments))


async def serve(listener: socket.socket, record: RecordWriter) -> None:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        sent = (await receive())["body"]
        done = asyncio.get_running_loop().create_future()
        jobs.put((jsontext.loads(sent)["arguments"], done))
        body = jsontext.dumps({"ok": True, "result": await done})
        entry = Entry("call", "default", "agent:a", {}, "tool", "v", arguments=sent, result=body)
        await record.append(entry)
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    config = uvicorn.Config(
        app, lifespan="off", log_level="warning", access_log=False, timeout_keep_alive=600
    )
    serving = asyncio.create_task(uvicorn.Server(config).serve([listener]))
    while not (await asyncio.wait([serving], timeout=1))[0]:
        await asyncio.to_thread(record.database.fold_log)


if __name__ == "__main__":
    threading.Thread(target=work, daemon=True).start()
    uvloop.run(serve(socket.socket(fileno=int(sys.argv[1])), RecordWriter(Database(Path.cwd()))))
