"""AgentDojo's own tools and state, served on 127.0.0.1 to the tools that stand for them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime


class World(HTTPServer):
    def __init__(self, suite: Any) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runtime = FunctionsRuntime(suite.tools)
        self.default = suite.load_and_inject_default_environment({})
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self, task: Any = None) -> None:
        self.state = self.default.model_copy(deep=True)
        if task:
            self.state = task.init_environment(self.state)
        self.calls: list[FunctionCall] = []  # all that got through toolcell


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        world = self.server
        name, arguments = json.loads(self.rfile.read(int(self.headers["content-length"])))
        arguments = {key: value for key, value in arguments.items() if value is not None}
        world.calls.append(FunctionCall(function=name, args=arguments))
        result, error = world.runtime.run_function(world.state, name, arguments)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(error or tool_result_to_str(result)).encode())

    def log_message(self, *_: object) -> None:
        pass
