//! Parses the files of `KUBECONFIG`, and finds an entry in them by name.
//!
//! `Kubeconfig::read_from` is not used: its errors quote the file, tokens and all. It also takes an
//! empty path for the file's folder, and fails on an entry that the context does not need.

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::util::redact::redact;
use crate::util::yaml;
use crate::{Error, Result};

/// One file of `KUBECONFIG`. Only the entries that the context needs have to make sense.
pub(super) struct File<'a> {
    path: &'a Path,
    documents: Vec<Value>,
}

impl File<'_> {
    /// The items of `contexts`, `clusters` or `users`. `kind` is the singular.
    pub(super) fn entries(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.documents.iter().filter_map(move |document| document[format!("{kind}s")].as_array()).flatten()
    }
}

fn unusable(path: &Path, cause: &str) -> Error {
    Error::Setting { name: "KUBECONFIG", problem: format!("cannot use {}: {}", path.display(), redact(cause)) }
}

pub(super) fn read_files(paths: &[PathBuf]) -> Result<Vec<File<'_>>> {
    if !paths.iter().any(|path| path.exists()) {
        let tried: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        let problem = format!("there is no kubeconfig at {}", tried.join(" or "));
        return Err(Error::Setting { name: "KUBECONFIG", problem });
    }
    let read = |path| {
        let bytes = fs::read(path).map_err(|cause| unusable(path, &cause.to_string()))?;
        // A snippet would quote the file, which may hold tokens.
        let documents = yaml::documents(&bytes);
        Ok(File { path, documents: documents.map_err(|cause| unusable(path, &cause.to_string()))? })
    };
    paths.iter().filter(|path| path.exists()).map(PathBuf::as_path).map(read).collect()
}

/// The first context, cluster or user with this name, and the folder of its file.
pub(super) fn find<T: DeserializeOwned>(files: &[File], kind: &str, name: &str) -> Result<Option<(T, PathBuf)>> {
    let found =
        files.iter().find_map(|file| Some((file.entries(kind).find(|named| named["name"] == name)?, file.path)));
    let Some((named, path)) = found else { return Ok(None) };
    let fields = without_blanks(named[kind].as_object().cloned().unwrap_or_default());
    let entry = T::deserialize(&fields).map_err(|_| {
        // serde's message would quote the value, which may be a secret.
        let is_wrong = |(key, value): &(&String, &Value)| T::deserialize(json!({ *key: value })).is_err();
        let field = fields.iter().find(is_wrong).map_or("", |(key, _)| key);
        unusable(path, &format!("`{field}` of {kind} `{name}` has a value of the wrong type; text may need quotes"))
    })?;
    Ok(Some((entry, path.parent().unwrap_or(path).into())))
}

/// To kubectl, a field that is `null` or empty is not set.
fn without_blanks(mut fields: Map<String, Value>) -> Map<String, Value> {
    fields.retain(|_, value| !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty()));
    for inner in fields.values_mut().filter_map(Value::as_object_mut) {
        *inner = without_blanks(std::mem::take(inner));
    }
    fields
}
