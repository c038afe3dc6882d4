"""An MCP server on standard input and output, with one tool whose name is long."""

import json
import sys

SERVER = "warehouse_inventory_service"
TOOL = "look_up_the_number_of_crates_that_are_in_stock_today"
ANSWER = "There are 4217 crates of "

_SCHEMA = {"type": "object", "properties": {"fruit": {"type": "string"}}, "required": ["fruit"]}


def result_of(method: str, params: dict) -> dict:
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": SERVER, "version": "1"}}
        return about | {"protocolVersion": params["protocolVersion"]}
    if method == "tools/list":
        tool = {"name": TOOL, "description": "Counts crates of fruit.", "inputSchema": _SCHEMA}
        return {"tools": [tool | {"annotations": {"readOnlyHint": True}}]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": ANSWER + params["arguments"]["fruit"]}]}
    return {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = result_of(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
