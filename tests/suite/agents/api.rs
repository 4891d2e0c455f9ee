//! Mock model APIs. To a prompt, the model answers with one call of the agent's shell tool. To anything
//! else it answers with text.

use fence_lab::servers::{Request, Response};
use serde_json::{Value, json};

/// The word in a prompt that makes the model run [`COMMAND`].
pub const ORDER: &str = "do-the-work";
pub const COMMAND: &str = "sh /srv/work";
pub const ANSWER: &str = "All-finished";

pub fn answer(request: &Request) -> Response {
    let path = request.path.split('?').next().unwrap_or_default();
    let text = String::from_utf8_lossy(&request.body);
    let body = serde_json::from_slice(&request.body).unwrap_or(Value::Null);
    // Requests on the side, as for a title, offer no tool.
    let calls = |tool: &str, result: &str| {
        text.contains(ORDER)
            && body["tools"].to_string().contains(&format!("\"{tool}\""))
            && !text.contains(result)
    };
    match path {
        _ if request.header("Upgrade").is_some() => Response {
            status: 426,
            ..Response::ok("")
        },
        _ if path.ends_with("/hello") => as_json(json!({})),
        "/v1/messages" => {
            let tool = ["Bash", "bash"]
                .into_iter()
                .find(|tool| calls(tool, "\"tool_result\""));
            messages(tool.map(|name| (name, arguments())))
        }
        _ if path.ends_with("/responses") => {
            responses(text.contains(ORDER) && !text.contains("\"custom_tool_call_output\""))
        }
        _ if path.ends_with("/chat/completions") => chat(calls("bash", "\"tool_call_id\""), &body),
        _ if path.ends_with(":streamGenerateContent") => {
            let answer = gemini(calls("run_shell_command", "\"functionResponse\""));
            // The API for Google accounts wraps its answers.
            let is_wrapped = path.starts_with("/v1internal");
            events([if is_wrapped {
                json!({"response": answer})
            } else {
                answer
            }])
        }
        _ if path.ends_with(":generateContent") => as_json(gemini(false)),
        _ => Response {
            status: 404,
            ..as_json(json!({}))
        },
    }
}

pub fn as_json(body: Value) -> Response {
    Response {
        headers: vec![("Content-Type", "application/json".into())],
        ..Response::ok(body.to_string())
    }
}

/// Server-sent events, each named by its `type` if it has one.
fn events(events: impl IntoIterator<Item = Value>) -> Response {
    let event = |data: Value| match (&data, data["type"].as_str()) {
        (Value::String(text), _) => format!("data: {text}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {data}\n\n"),
        _ => format!("data: {data}\n\n"),
    };
    let body = String::from_iter(events.into_iter().map(event));
    Response {
        headers: vec![("Content-Type", "text/event-stream".into())],
        ..Response::ok(body)
    }
}

fn arguments() -> Value {
    json!({"command": COMMAND, "description": "work"})
}

/// Anthropic's Messages API.
pub fn messages(tool: Option<(&str, Value)>) -> Response {
    let (block, delta, reason) = match tool {
        Some((name, input)) => (
            json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": ANSWER}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let id = format!("msg_{}", fastrand::u32(..));
    events([
        json!({"type": "message_start", "message": {"id": id, "type": "message", "role": "assistant", "model": "lab", "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

/// OpenAI's Responses API. Codex's default model calls its shell tool from JavaScript.
fn responses(calls: bool) -> Response {
    let item = if calls {
        let arguments = json!({"cmd": COMMAND, "yield_time_ms": 30_000});
        let input = format!("text(await tools.exec_command({arguments}))");
        json!({"type": "custom_tool_call", "call_id": "call_1", "name": "exec", "input": input})
    } else {
        json!({"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]})
    };
    let response = json!({"id": "resp_1", "created_at": 1, "model": "lab", "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}});
    events([
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
        json!({"type": "response.output_text.delta", "output_index": 0, "item_id": "msg_1", "delta": if calls { "" } else { ANSWER }}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": response}),
    ])
}

/// OpenAI's Chat Completions API. aider offers no tool, and takes an edit and a command from the text.
fn chat(calls: bool, request: &Value) -> Response {
    let last = request["messages"]
        .as_array()
        .and_then(|all| all.iter().rfind(|message| message["role"] == "user"));
    let is_aider = request["tools"].is_null()
        && last.is_some_and(|message| message.to_string().contains(ORDER));
    let (delta, reason) = if calls {
        let function = json!({"name": "bash", "arguments": arguments().to_string()});
        (
            json!({"role": "assistant", "tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}),
            "tool_calls",
        )
    } else if is_aider {
        (
            json!({"role": "assistant", "content": format!("{ANSWER}\n\n```bash\n{COMMAND}\n```\n")}),
            "stop",
        )
    } else {
        (json!({"role": "assistant", "content": ANSWER}), "stop")
    };
    let chunk = |delta: Value, reason: Value| json!({"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "lab", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]});
    events([
        chunk(delta, Value::Null),
        chunk(json!({}), reason.into()),
        "[DONE]".into(),
    ])
}

fn gemini(calls: bool) -> Value {
    let part = if calls {
        json!({"functionCall": {"name": "run_shell_command", "args": arguments()}})
    } else {
        json!({"text": ANSWER})
    };
    json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})
}
