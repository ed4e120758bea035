//! The one string that lets a host join.

use std::str::FromStr;

use hostler_model::problem::Invalid;
use hostler_model::value::Secret;

use crate::Address;
use crate::tls::Fingerprint;

const PREFIX: &str = "hostler1";

/// Written `hostler1.<CA fingerprint>.<id>.<secret>@<address>,<address>…`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinToken {
    pub ca: Fingerprint,
    /// Names the token in `token list`, and is no secret.
    pub id: String,
    pub secret: Secret,
    pub servers: Vec<Address>,
}

impl JoinToken {
    pub const ID_DIGITS: usize = 8;
    pub const SECRET_DIGITS: usize = 32;

    pub fn encode(&self) -> Secret {
        let servers: Vec<_> = self.servers.iter().map(Address::to_string).collect();
        Secret::new(format!(
            "{PREFIX}.{}.{}.{}@{}",
            self.ca,
            self.id,
            self.secret.expose(),
            servers.join(",")
        ))
    }
}

impl FromStr for JoinToken {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // A terminal that wraps the line puts white space inside it.
        let text: String = text.chars().filter(|c| !c.is_whitespace() && *c != '\u{feff}').collect();
        let is_hex =
            |part: &str, digits| part.len() == digits && part.bytes().all(|digit| digit.is_ascii_hexdigit());
        let parse = || {
            let (head, servers) = text.split_once('@')?;
            let head = head.to_ascii_lowercase();
            let [PREFIX, ca, id, secret] = head.split('.').collect::<Vec<_>>()[..] else { return None };
            let servers = servers.split(',').map(|server| server.parse().ok()).collect::<Option<Vec<_>>>()?;
            let well_formed = is_hex(id, Self::ID_DIGITS)
                && is_hex(secret, Self::SECRET_DIGITS)
                && servers.iter().all(|server| matches!(server, Address::Tcp { .. }));
            well_formed.then_some(Self {
                ca: ca.parse().ok()?,
                id: id.to_owned(),
                secret: Secret::new(secret),
                servers,
            })
        };
        parse().ok_or_else(|| {
            Invalid("this is not a join token; copy the whole line that `hostler token create` prints".into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> JoinToken {
        let servers = vec!["10.0.0.1".parse().unwrap(), "[fd00::1]:9".parse().unwrap()];
        JoinToken {
            ca: Fingerprint::of(b"ca"),
            id: "0123abcd".into(),
            secret: Secret::new("f".repeat(32)),
            servers,
        }
    }

    #[test]
    fn a_token_survives_line_wrapping() {
        let text = token().encode().expose().to_owned();
        let (left, right) = text.split_at(50);
        assert_eq!(format!(" {left}\r\n{right}\n").parse(), Ok(token()));
    }

    #[test]
    fn a_damaged_token_is_refused_without_being_echoed() {
        let text = token().encode().expose().to_owned();
        for damaged in [&text[1..], &text[..100], &text.replace("ff@", "f@")] {
            assert!(!damaged.parse::<JoinToken>().unwrap_err().0.contains("ffff"));
        }
    }
}
