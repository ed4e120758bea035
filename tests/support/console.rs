//! The shell on a test guest's serial port.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use nix::libc::{O_NOCTTY, O_NONBLOCK};

use crate::lab::Lab;
use crate::support::{until, until_some};

pub struct Guest {
    port: File,
    heard: String,
    commands: usize,
}

impl Guest {
    /// Returns when the VM's guest has booted.
    pub fn of(lab: &Lab, vm: &str) -> Self {
        Self::of_domain(lab, &lab.field("vm", vm, "node"), &lab.field("vm", vm, "id"))
    }

    pub fn of_domain(lab: &Lab, node: &str, domain: &str) -> Self {
        let path = lab.sh(node, &format!("virsh ttyconsole {domain}"));
        let port =
            File::options().read(true).write(true).custom_flags(O_NOCTTY | O_NONBLOCK).open(path).unwrap();
        let mut guest = Self { port, heard: String::new(), commands: 0 };
        // What is typed before the shell starts is lost, in whole or in part.
        until(&format!("{domain} has a shell"), || {
            guest.type_line("uname");
            guest.listen();
            guest.heard.contains("\nLinux\n") || guest.heard.starts_with("Linux\n")
        });
        guest
    }

    fn listen(&mut self) {
        let mut bytes = Vec::new();
        drop(self.port.read_to_end(&mut bytes));
        self.heard += &String::from_utf8_lossy(&bytes).replace('\r', "");
    }

    /// Returns what the guest said before `text`.
    #[track_caller]
    pub fn hear(&mut self, text: &str) -> String {
        until_some(&format!("the guest says {text:?}"), || {
            self.listen();
            let at = self.heard.find(text)?;
            Some(self.heard.drain(..at + text.len()).as_str()[..at].to_owned())
        })
    }

    pub fn type_line(&mut self, line: &str) {
        self.port.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Whether the command succeeded, and its output.
    #[track_caller]
    fn run(&mut self, script: &str) -> (bool, String) {
        self.commands += 1;
        let number = self.commands;
        // Printed by one write, so that the guest's own messages cannot land inside it.
        self.type_line(&format!("said=$( ({script}) 2>&1 ); echo \"<<\"{number}\":$?:$said>>\""));
        self.hear(&format!("<<{number}:"));
        let answer = self.hear(">>\n");
        let (status, output) = answer.split_once(':').unwrap();
        (status == "0", output.to_owned())
    }

    #[track_caller]
    pub fn holds(&mut self, script: &str) -> bool {
        self.run(script).0
    }

    #[track_caller]
    pub fn sh(&mut self, script: &str) -> String {
        let (succeeded, output) = self.run(script);
        assert!(succeeded, "{script}: {output}");
        output
    }

    pub fn boot_id(&mut self) -> String {
        self.sh("cat /proc/sys/kernel/random/boot_id")
    }

    #[track_caller]
    pub fn until_it_has(&mut self, address: &str) {
        until(&format!("the guest has {address}"), || {
            self.holds(&format!("ip address | grep -F 'inet {address}/'"))
        });
    }

    #[track_caller]
    pub fn until_it_reaches(&mut self, address: &str) {
        until(&format!("the guest reaches {address}"), || self.holds(&format!("ping -c 1 -W 2 {address}")));
    }

    pub fn write_disk(&mut self, disk: &str, text: &str) {
        self.sh(&format!("printf {text} | dd of=/dev/{disk} bs=64 conv=sync,fsync"));
    }

    pub fn read_disk(&mut self, disk: &str) -> String {
        self.sh(&format!("head -c 64 /dev/{disk} | tr -d '\\000'"))
    }
}
