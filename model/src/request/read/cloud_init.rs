//! Reads a VM's `cloud_init`.

use super::node::{Fields, Result};
use crate::document::Node;
use crate::limits;
use crate::problem::quote;
use crate::request::fields;
use crate::resource::CloudInit;
use crate::value::Secret;

const SSH_KEYS: usize = 256;

pub(super) fn read(node: &Node) -> Result<CloudInit> {
    let fields = Fields::of(node, "cloud_init", &[fields::CLOUD_INIT])?;
    let mut ssh_authorized_keys = Vec::new();
    for keys in fields.list("ssh_authorized_keys", SSH_KEYS)? {
        let text = keys.text()?;
        if text.contains("PRIVATE KEY") || text.contains("PuTTY-User-Key-File") {
            return Err(keys.problem("this is a private key; give the public one, from the `.pub` file"));
        }
        if text.contains("BEGIN SSH2 PUBLIC KEY") {
            return Err(
                keys.problem("this key is not in OpenSSH's format; convert it with `ssh-keygen -i -f FILE`")
            );
        }
        // One item may be a whole `authorized_keys` file.
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            keys.check_length("this key", line, limits::SSH_KEY_BYTES)?;
            if CloudInit::key_in(line).is_none() {
                return Err(keys.problem(
                    "this is not a public key, such as `ssh-ed25519 AAAA…`; to read one from a file, write \
                     `\"${{ params.key }}\"` here, declare it under `params`, and add `--set-file key=FILE`",
                ));
            }
            ssh_authorized_keys.push(line.to_owned());
        }
        if ssh_authorized_keys.len() > SSH_KEYS {
            return Err(keys
                .problem(format!("this is past the limit of {SSH_KEYS} `ssh_authorized_keys`; use fewer")));
        }
    }
    Ok(CloudInit {
        user: fields.read("user", account)?,
        ssh_authorized_keys,
        user_data: fields.read("user_data", Node::text)?.map(Secret::new),
    })
}

fn account(node: &Node) -> Result<String> {
    let name = node.trimmed()?;
    node.check_length("this name", &name, limits::WORD_BYTES)?;
    if name.is_empty()
        || name.starts_with('-')
        || name.contains(|c: char| c.is_whitespace() || c.is_control() || ":,/".contains(c))
    {
        return Err(
            node.problem(format!("{} cannot name an account; choose one such as `admin`", quote(&name)))
        );
    }
    Ok(name)
}
