//! `file`: replaces a file at once, so that a reader never sees half of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use hostler_api::durable;
use hostler_model::fields::{Field, Fields, Table};
use serde_json::{Value, json};

use crate::value::{Result, Scope, Setting, Text, Tree, if_known};

pub const FIELDS: Table =
    &[Field::named("path"), Field::named("content").or(&["contents"]), Field::named("mode")];

pub struct File {
    path: Text,
    content: Tree,
    mode: Option<Setting<u32>>,
}

pub struct Ready {
    path: PathBuf,
    content: String,
    mode: u32,
}

fn mode(text: &str) -> std::result::Result<u32, String> {
    let mode = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|mode| *mode <= 0o777);
    mode.ok_or_else(|| "this is not a file's mode; write one in octal, such as `0644`".to_owned())
}

/// Text as it is, and a list or a map as JSON.
pub fn content(tree: &Tree, scope: &Scope) -> Result<String> {
    Ok(match tree {
        Tree::Literal(_, typed) => typed.clone(),
        Tree::Text(text) if text.value(scope)?.is_null() => text.fill(scope)?,
        _ => match tree.value(scope)? {
            Value::String(text) => text,
            nested @ (Value::Array(_) | Value::Object(_)) => format!("{nested:#}\n"),
            scalar => scalar.to_string(),
        },
    })
}

impl File {
    pub fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            path: Text::read(fields.need("path")?)?,
            content: Tree::read(fields.need("content")?)?,
            mode: fields.read("mode", |node| Setting::read(node, mode))?,
        })
    }

    pub fn texts(&self) -> Vec<&Text> {
        self.content
            .texts()
            .into_iter()
            .chain([&self.path])
            .chain(self.mode.iter().map(|mode| &mode.text))
            .collect()
    }

    pub fn check(&self, scope: &Scope) -> Result<()> {
        if_known(&self.path, || self.path(scope))?;
        self.mode.iter().try_for_each(|mode| if_known(&mode.text, || mode.get(scope)))
    }

    /// What a server has said can name a file, but cannot choose its folder.
    pub fn path(&self, scope: &Scope) -> Result<PathBuf> {
        let path = self.path.template.fill(|reference, _| {
            let value = Text { at: self.path.at, template: reference.clone().into() }.fill(scope)?;
            if !reference.is_param() && (value.contains('/') || value == "..") {
                return Err(self
                    .path
                    .problem(format!("`{reference}` cannot stand here: it would lead to another folder")));
            }
            Ok(value)
        })?;
        if Path::new(&path).file_name().is_none() || path.ends_with('/') {
            return Err(self.path.problem("this path names no file"));
        }
        Ok(path.into())
    }

    pub fn prepare(&self, folder: &Path, scope: &Scope) -> Result<Ready> {
        let mode = Setting::get_or(self.mode.as_ref(), scope, 0o600)?;
        Ok(Ready { path: folder.join(self.path(scope)?), content: content(&self.content, scope)?, mode })
    }
}

impl Ready {
    pub fn target(&self) -> String {
        format!("write {}", self.path.display())
    }

    pub fn act(&self) -> anyhow::Result<Value> {
        let failed = || format!("cannot write {}", self.path.display());
        let path = std::path::absolute(&self.path).with_context(failed)?;
        // A link is followed, and a device such as /dev/null is never replaced.
        let path = path.canonicalize().unwrap_or(path);
        anyhow::ensure!(path.is_file() || !path.exists(), "{} is not a plain file", self.path.display());
        path.parent().map(fs::create_dir_all).transpose().with_context(failed)?;
        durable::write_for_user(&path, self.content.as_bytes(), self.mode)?;
        // The umask may have taken some away.
        fs::set_permissions(&path, fs::Permissions::from_mode(self.mode)).with_context(failed)?;
        Ok(json!({"path": path.to_string_lossy()}))
    }
}
