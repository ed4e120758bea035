//! QEMU's own monitor, for what libvirt has no call for. Nothing that libvirt knows of is changed through it.

use serde_json::{Value, json};

use super::fault;
use crate::Fault;

pub(super) fn ask(handle: &virt::domain::Domain, command: &str, arguments: &Value) -> Result<Value, Fault> {
    let request = json!({"execute": command, "arguments": arguments}).to_string();
    let answer = handle.qemu_monitor_command(&request, 0).map_err(|error| fault("ask QEMU", &error))?;
    let mut answer: Value = serde_json::from_str(&answer).map_err(Fault::passing)?;
    match answer["error"]["desc"].as_str() {
        Some(why) => Err(Fault::passing(Fault::one_line(why))),
        None => Ok(answer["return"].take()),
    }
}
