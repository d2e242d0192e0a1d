//! The CLI commands that read the gateway's records, for either generation of OpenShell.
//!
//! Each takes a function that runs the CLI, so that the caller can record the calls.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::Display;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Reply, words};
use crate::model::error::Complaint;
use crate::model::upstream::{DEFAULT_PAGE, LARGEST_PAGE, no_such_sandbox};
use crate::util::process::{quote, quote_under};
use crate::{Error, Record, Result};

#[derive(Deserialize)]
#[serde(untagged)]
enum Page<T> {
    ByOffset(Vec<T>),
    ByToken {
        #[serde(alias = "providers", alias = "workspaces", alias = "profiles")]
        sandboxes: Vec<T>,
        next_page_token: Option<String>,
    },
}

/// The record that now has this name, whoever owns it.
pub(crate) fn get(name: &str, call: impl FnOnce(Vec<OsString>) -> Result<Reply>) -> Result<Option<Record>> {
    let reply = call(words(["sandbox", "get", name, "-o", "json"]))?;
    if reply.complains_of(&no_such_sandbox(name).each_ref().map(String::as_str)) {
        return Ok(None);
    }
    parse(&reply).map(Some)
}

/// Every record that has all of `labels`, from every page.
pub(crate) fn list(labels: &[(&str, &str)], call: impl Fn(Vec<OsString>) -> Result<Reply>) -> Result<Vec<Record>> {
    let id = |record: &Record| record.id.clone();
    match labels {
        [] => read_pages("sandbox", &[], id, call),
        _ => read_pages("sandbox", &["--selector", &selector(labels)?], id, call),
    }
}

/// The records of every workspace, or `None` if the gateway shows those only to its administrators.
pub fn list_everywhere(call: impl Fn(Vec<OsString>) -> Result<Reply>) -> Result<Option<Vec<Record>>> {
    unless_denied(read_pages("sandbox", &["--all-workspaces"], |record: &Record| record.id.clone(), call))
}

pub(super) fn unless_denied<T>(listed: Result<T>) -> Result<Option<T>> {
    match listed {
        Err(error) if error.is(Complaint::PermissionDenied) => Ok(None),
        listed => listed.map(Some),
    }
}

/// The list in `reply`, for a command that has no flag for further pages. `None` if there may be more.
pub(super) fn only_page<T: DeserializeOwned>(reply: &Reply) -> Result<Option<Vec<T>>> {
    Ok(match parse(reply)? {
        Page::ByToken { sandboxes: page, next_page_token: Some(token) } => token.is_empty().then_some(page),
        Page::ByOffset(page) | Page::ByToken { sandboxes: page, .. } => (page.len() < DEFAULT_PAGE).then_some(page),
    })
}

/// Every page of `NOUN list`. `id` tells apart those that are on two pages.
pub(super) fn read_pages<T: DeserializeOwned>(
    noun: &str,
    flags: &[&str],
    id: fn(&T) -> String,
    call: impl Fn(Vec<OsString>) -> Result<Reply>,
) -> Result<Vec<T>> {
    let list = words([noun, "list", "-o", "json"].iter().chain(flags));
    let (mut records, mut paging, mut offset) = (Vec::new(), Vec::new(), None);
    loop {
        let reply = call([list.clone(), paging].concat())?;
        let (page, next) = match parse(&reply)? {
            Page::ByToken { sandboxes, next_page_token: None } if sandboxes.len() >= DEFAULT_PAGE => {
                return Err(not_understood(&reply, "its page is full, and does not say whether another follows"));
            }
            Page::ByToken { sandboxes, next_page_token: token } => {
                (sandboxes, token.filter(|token| !token.is_empty()).map(|token| words(["--page-token", &token])))
            }
            // Offsets shift when anybody deletes a sandbox. So after a full first page, start
            // again from offset 0 with the largest page size, which usually holds everything.
            Page::ByOffset(page) => {
                let full = page.len() >= offset.map_or(DEFAULT_PAGE, |_| LARGEST_PAGE);
                let next = *offset.insert(offset.map_or(0, |offset| offset + page.len()));
                (page, full.then(|| words(["--limit", &LARGEST_PAGE.to_string(), "--offset", &next.to_string()])))
            }
        };
        records.extend(page);
        let Some(next) = next else { break };
        paging = next;
    }
    let mut seen = HashSet::new();
    records.retain(|record| seen.insert(id(record)));
    Ok(records)
}

fn selector(labels: &[(&str, &str)]) -> Result<String> {
    let term = |(key, value): &(&str, &str)| match [key, value].into_iter().find(|text| text.contains([',', '='])) {
        Some(text) => Err(Error::Invalid(format!("cannot select by {text:?}: no label holds `,` or `=`"))),
        None => Ok(format!("{key}={value}")),
    };
    Ok(labels.iter().map(term).collect::<Result<Vec<_>>>()?.join(","))
}

fn parse<T: DeserializeOwned>(reply: &Reply) -> Result<T> {
    reply.check()?;
    serde_json::from_str(reply.output.stdout()).map_err(|cause| not_understood(reply, cause))
}

/// A release that prints something else must never read as one with nothing to list.
fn not_understood(reply: &Reply, why: impl Display) -> Error {
    let printed = quote_under("it printed", reply.output.stdout());
    Error::Failed(format!("could not read the JSON from `{}`: {}{printed}", reply.line, quote(&why.to_string())))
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
    fn a_rejected_configuration_is_read_from_either_field() {
        for (fields, expected) in [
            (r#""configuration_admission":{"state":"rejected","error":"no rule"}"#, Some("no rule")),
            (r#""conditions":[{"reason":"ConfigurationInvalid","message":"no rule"}]"#, Some("no rule")),
            (r#""configuration_admission":{"state":"pending","error":""},"conditions":[{"reason":"A"}]"#, None),
            (r#""configuration_admission":null"#, None),
        ] {
            let json = format!(r#"{{"id":"1","name":"a","workspace":"default","phase":"Provisioning",{fields}}}"#);
            assert_eq!(serde_json::from_str::<Record>(&json).unwrap().configuration_error.as_deref(), expected);
        }
    }

    #[test]
    fn a_list_of_an_unknown_shape_is_quoted_and_never_taken_for_all_there_is() {
        let record = serde_json::json!({ "id": "1", "name": "a", "workspace": "default", "phase": "Ready" });
        let full = serde_json::json!({ "sandboxes": vec![record; DEFAULT_PAGE], "very_next": "2" }).to_string();
        for (printed, quoted) in
            [(r#"{"items":[]}"#, "items"), ("No sandboxes.", "No sandboxes."), (&full, "very_next")]
        {
            let output = crate::Output::new(Some(0), printed, "");
            let error = list(&[], |_| Ok(Reply { line: String::new(), output: output.clone() })).unwrap_err();
            assert!(error.to_string().contains(quoted), "{error}");
        }
    }

    #[test]
    fn only_a_refusal_excuses_the_list_of_all_workspaces() {
        let fails = |error: &str| {
            let output = crate::Output::new(Some(1), "", format!("Error:   × {error}\n"));
            list_everywhere(|_| Ok(Reply { line: String::new(), output: output.clone() }))
        };
        let refusal = "code: 'The caller does not have permission to execute the specified operation'";
        assert!(matches!((fails(refusal), fails("transport error")), (Ok(None), Err(_))));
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
