//! What cloud-init configures in a guest.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::Node;
use crate::fields::Shape::{List, Text};
use crate::fields::{Fields, Object, Result, Secrets, Table, Written, field, keys_of};
use crate::limits;
use crate::problem::quote;
use crate::value::Secret;

const SSH_KEYS: usize = 256;
/// How user data may begin for cloud-init or Cloudbase-Init to act on it.
const USER_DATA_HEADERS: &[&str] = &[
    "#cloud-config",
    "#!",
    "#include",
    "#cloud-boothook",
    "#part-handler",
    "## template: jinja",
    "#ps1",
    "rem cmd",
];

/// How far into user data cloud-init looks for a MIME header.
const MIME_SEARCH_CHARS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloudInit {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_authorized_keys: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_data: Option<Secret>,
}

pub(super) const KEYS: Table = keys_of!(CloudInit {
    user: [field("user", Text, "The account to create.")],
    ssh_authorized_keys: [field("ssh_authorized_keys", List(&Text), "Public keys for that account.")],
    user_data: [field("user_data", Text, "Passed through as it is.")],
});

impl CloudInit {
    /// The type and the data of the key in a line of `authorized_keys`. Options may come before them.
    pub fn key_in(line: &str) -> Option<(&str, &str)> {
        let is_type =
            |word: &str| ["ssh-", "ecdsa-", "sk-", "rsa-sha2-"].iter().any(|start| word.starts_with(start));
        line.split_whitespace().zip(line.split_whitespace().skip(1)).find(|(word, _)| is_type(word))
    }

    /// What is valid, and would still not do what its writer meant.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = &'static str> + use<> {
        [ignored_user_data(self), damaged_key(self)].into_iter().flatten()
    }
}

impl Written for CloudInit {
    fn written(&self, secrets: Secrets) -> Value {
        let Self { user, ssh_authorized_keys, user_data } = self;
        Object::new(secrets)
            .with("user", user)
            .with("ssh_authorized_keys", ssh_authorized_keys)
            .with("user_data", user_data)
            .into()
    }
}

pub(super) fn read(node: &Node) -> Result<CloudInit> {
    let fields = Fields::of(node, "cloud_init", &[KEYS])?;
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
fn ignored_user_data(cloud_init: &CloudInit) -> Option<&'static str> {
    let data = cloud_init.user_data.as_ref()?.expose().trim_start();
    let start = data.chars().take(MIME_SEARCH_CHARS).collect::<String>().to_lowercase();
    if start.is_empty()
        || start.contains("mime-version:")
        || USER_DATA_HEADERS.iter().any(|header| start.starts_with(header))
    {
        return None;
    }
    // These are gzip's first bytes, and `#cloud` and `#!/`, in base64.
    Some(if ["H4sI", "I2Nsb3Vk", "IyEv"].iter().any(|encoded| data.starts_with(encoded)) {
        "cloud-init will ignore `user_data`, since it is in base64; give the text itself"
    } else {
        "cloud-init will ignore `user_data`, since it has no header; begin it with a line `#cloud-config`, or with `#!`"
    })
}

fn damaged_key(cloud_init: &CloudInit) -> Option<&'static str> {
    let mut keys = cloud_init.ssh_authorized_keys.iter().filter_map(|line| CloudInit::key_in(line));
    let is_damaged = |(kind, data): (&str, &str)| {
        !kind.contains("-cert-") && ssh_key::PublicKey::from_openssh(&format!("{kind} {data}")).is_err()
    };
    keys.any(is_damaged)
        .then_some("one of its `ssh_authorized_keys` cannot be decoded; copy the whole line again")
}
