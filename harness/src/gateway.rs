//! The gateway's records, through either generation of the CLI.

use std::collections::HashSet;
use std::process::Stdio;
use std::time::SystemTime;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cli::{Cli, Reply, words};
use crate::timeline::What;
use crate::{Error, Record, Result};

/// Before 0.1, a list holds this many records unless asked for more.
const DEFAULT_LIMIT: usize = 100;
const LARGEST_LIMIT: usize = 1000;

#[derive(Deserialize)]
#[serde(untagged)]
enum Page {
    ByOffset(Vec<Record>),
    ByToken {
        sandboxes: Vec<Record>,
        #[serde(default)]
        next_page_token: String,
    },
}

impl Cli {
    /// The record that now has this name, whoever's it is.
    pub fn get(&self, name: &str) -> Result<Option<Record>> {
        let asked = SystemTime::now();
        let reply = self.start(["sandbox", "get", name, "-o", "json"], Stdio::null())?.finish()?;
        if reply.complains_of(&["sandbox not found", &format!("sandbox '{name}' not found")]) {
            return Ok(None);
        }
        let record: Record = parse(reply)?;
        self.recorder.note(Some(name), What::Phase { phase: record.phase.clone(), asked });
        Ok(Some(record))
    }

    /// Every record that has all of `labels`, from every page.
    pub fn list(&self, labels: &[(&str, &str)]) -> Result<Vec<Record>> {
        let cli = self.by(self.deadline());
        let mut list = words(["sandbox", "list", "-o", "json"]);
        if !labels.is_empty() {
            list.extend(words(["--selector", &selector(labels)?]));
        }
        let (mut records, mut paging, mut offset) = (Vec::new(), Vec::new(), None);
        loop {
            let (page, next) = match parse(cli.start(list.iter().chain(&paging), Stdio::null())?.finish()?)? {
                Page::ByToken { sandboxes, next_page_token: token } => {
                    (sandboxes, (!token.is_empty()).then(|| words(["--page-token", &token])))
                }
                // Offsets shift when a neighbour deletes, so begin again with the largest page.
                Page::ByOffset(page) => {
                    let full = page.len() >= offset.map_or(DEFAULT_LIMIT, |_| LARGEST_LIMIT);
                    let next = *offset.insert(offset.map_or(0, |offset| offset + page.len()));
                    (page, full.then(|| words(["--limit", &LARGEST_LIMIT.to_string(), "--offset", &next.to_string()])))
                }
            };
            records.extend(page);
            let Some(next) = next else { break };
            paging = next;
        }
        let mut seen = HashSet::new();
        records.retain(|record| seen.insert(record.id.clone()));
        Ok(records)
    }

    /// The CLI's version, such as `0.0.111`.
    pub fn version(&self) -> Result<String> {
        Ok(self.run(["--version"])?.stdout().split_whitespace().nth(1).unwrap_or_default().to_owned())
    }
}

fn selector(labels: &[(&str, &str)]) -> Result<String> {
    let term = |(key, value): &(&str, &str)| match [key, value].into_iter().find(|text| text.contains([',', '='])) {
        Some(text) => Err(Error::Invalid(format!("cannot select by {text:?}: no label holds `,` or `=`"))),
        None => Ok(format!("{key}={value}")),
    };
    Ok(labels.iter().map(term).collect::<Result<Vec<_>>>()?.join(","))
}

fn parse<T: DeserializeOwned>(reply: Reply) -> Result<T> {
    let action = format!("read the JSON from `{}`", reply.line);
    serde_json::from_str(reply.checked()?.stdout()).map_err(|cause| Error::Io { action, cause: cause.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Phase;

    #[test]
    fn unknown_phases_and_fields_are_accepted() {
        let json = r#"{"id":"1","name":"a","workspace":"default","phase":"Hibernating","exit_code":null}"#;
        assert_eq!(serde_json::from_str::<Record>(json).unwrap().phase, Phase::Other("Hibernating".into()));
    }

    #[test]
    fn a_label_cannot_add_a_term_to_a_selector() {
        assert_eq!(selector(&[("env", "dev"), ("team", "a")]).unwrap(), "env=dev,team=a");
        assert_eq!(
            selector(&[("env", "dev,team=a")]).unwrap_err().to_string(),
            "cannot select by \"dev,team=a\": no label holds `,` or `=`"
        );
    }
}
