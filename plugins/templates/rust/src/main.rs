//! This Purlin plugin adds a script that sets the message of the day, and labels the node.
mod purlin;

use serde_json::{json, Value};

fn main() {
    purlin::run(render)
}

fn render(request: &Value) -> Result<Value, String> {
    let message: &str = request["config"]["message"].as_str().ok_or("config.message is required")?;
    let script = format!("#!/bin/bash\nprintf '%s\\n' {} > /etc/motd\n", purlin::shell_quote(message));
    Ok(json!({
        "userData": purlin::append(request["userData"].as_str().unwrap_or(""), &script),
        "node": {"labels": {"example.com/motd": "v1"}},
    }))
}
