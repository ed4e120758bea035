//! Runs a command in a guest.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_model::value::{Creation, Id};
use serde_json::{Value, json};

use super::{GuestAgent, garbled};
use crate::Fault;
use crate::vm::Libvirt;

/// The seconds that the agent has to start a command, or to send its output.
const ANSWER_SECONDS: i32 = 15;
/// libvirt refuses a long answer, and after a very long one it gives up on the agent.
const RESULT_IS_LOST: &str = "the command has been started, and its result is lost; if it prints over 3 MiB, restart \
    qemu-guest-agent and have the command write to a file";
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Ended {
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    pub stdout: Output,
    pub stderr: Output,
}

pub struct Output {
    pub bytes: Vec<u8>,
    pub is_truncated: bool,
}

impl Output {
    fn read(status: &Value, stream: &str, limit: usize) -> Result<Self, Fault> {
        let encoded = status[format!("{stream}-data")].as_str().unwrap_or_default();
        let mut bytes = BASE64_STANDARD.decode(encoded).map_err(|_| garbled())?;
        let is_truncated = bytes.len() > limit || status[format!("{stream}-truncated")] == true;
        bytes.truncate(limit);
        Ok(Self { bytes, is_truncated })
    }
}

impl Libvirt {
    /// `stdin` is in Base64, and `limit` is the most bytes to keep of each output. The wait ends at `timeout`, or once
    /// `is_wanted` is false. The command runs on then, since the agent cannot end one.
    pub fn guest_exec(
        &self,
        (vm, creation): (Id, Creation),
        (command, stdin): (&[String], &str),
        (timeout, limit): (Duration, usize),
        is_wanted: impl Fn() -> bool,
    ) -> Result<Ended, Fault> {
        let (program, arguments) =
            command.split_first().ok_or_else(|| Fault::lasting("there is no command"))?;
        let mut request = json!({"path": program, "arg": arguments, "capture-output": true});
        if !stdin.is_empty() {
            request["input-data"] = stdin.into();
        }
        let run = |agent: &GuestAgent<'_>| {
            let began = Instant::now();
            let pid =
                agent.ask("guest-exec", &request, ANSWER_SECONDS)?["pid"].as_i64().ok_or_else(garbled)?;
            while began.elapsed() < timeout && is_wanted() {
                std::thread::sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
                let status = match agent.ask("guest-exec-status", &json!({"pid": pid}), ANSWER_SECONDS) {
                    Ok(status) => status,
                    // An agent refuses this while its guest is frozen, and has no other way to say so.
                    Err(fault) if fault.message.contains("disabled") => continue,
                    Err(fault) => return Err(Fault::passing(format!("{RESULT_IS_LOST} ({fault})"))),
                };
                if status["exited"] == true {
                    return Ok(Ended {
                        exit_code: status["exitcode"].as_i64(),
                        signal: status["signal"].as_i64(),
                        stdout: Output::read(&status, "out", limit)?,
                        stderr: Output::read(&status, "err", limit)?,
                    });
                }
            }
            Err(Fault::passing(format!(
                "the command has not ended after {} s, and runs on as process {pid}",
                timeout.as_secs()
            )))
        };
        self.with_guest_agent(vm, creation, run)
    }
}
