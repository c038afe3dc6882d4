from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.translation import translate


def test_a_tool_found_by_the_clients_search_is_named_and_offered_to_chat():
    search = {"type": "tool_use", "id": "t1", "name": "ToolSearch", "input": {"query": "notebook"}}
    found = [{"type": "tool_reference", "tool_name": "NotebookEdit"}]
    result = {"type": "tool_result", "tool_use_id": "t1", "content": found}
    request = {
        "messages": [
            {"role": "user", "content": "Edit the notebook."},
            {"role": "assistant", "content": [search]},
            {"role": "user", "content": [result]},
        ],
        "tools": [
            {"name": "ToolSearch", "input_schema": {"type": "object"}},
            {"name": "NotebookEdit", "input_schema": {"type": "object"}, "defer_loading": True},
        ],
    }
    chat = translate(
        request, DIALECTS["messages"], DIALECTS["chat"], Target(), with_usage=False
    ).request
    assert chat["messages"][-1] == {
        "role": "tool",
        "tool_call_id": "t1",
        "content": "The tool `NotebookEdit` is available.",
    }
    assert [tool["function"]["name"] for tool in chat["tools"]] == ["ToolSearch", "NotebookEdit"]
