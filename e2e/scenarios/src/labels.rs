//! Labels, and selecting by them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::try_join;
use sandbox_harness::{Error, Fixture, Record, Result, SandboxGuard};

use crate::unique;

pub async fn are_stored(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().label("env", "dev").label("example.com/team", "back-end_1.0").create().await?;

    assert_eq!(sandbox.get().await?.labels, labels([("env", "dev"), ("example.com/team", "back-end_1.0")]));
    Ok(())
}

pub async fn select_by_one(fixture: &Fixture) -> Result<()> {
    let team = unique();
    let (member, _outsider) =
        try_join!(fixture.sandbox().label("team", &team).create(), fixture.sandbox().label("team", unique()).create())?;

    assert_eq!(names(&fixture.list(&[("team", &team)]).await?), names_of([&member]));
    Ok(())
}

pub async fn select_by_several(fixture: &Fixture) -> Result<()> {
    let team = unique();
    let create = |team: &str, env| fixture.sandbox().label("team", team).label("env", env).create();
    let (both, _other_env, _other_team) =
        try_join!(create(&team, "dev"), create(&team, "prod"), create(&unique(), "dev"))?;

    assert_eq!(names(&fixture.list(&[("team", &team), ("env", "dev")]).await?), names_of([&both]));
    Ok(())
}

pub async fn select_nothing_without_a_match(fixture: &Fixture) -> Result<()> {
    let _sandbox = fixture.sandbox().label("team", unique()).create().await?;

    assert_eq!(fixture.list(&[("team", &unique())]).await?, []);
    Ok(())
}

pub async fn no_selector_lists_all(fixture: &Fixture) -> Result<()> {
    let (labelled, bare) = try_join!(fixture.sandbox().label("env", "dev").create(), fixture.sandbox().create())?;

    let listed = fixture.list(&[]).await?;
    assert!(names(&listed).is_superset(&names_of([&labelled, &bare])), "{listed:?}");
    Ok(())
}

pub async fn an_invalid_key_is_refused(fixture: &Fixture) -> Result<()> {
    is_refused(fixture, "no spaces", "dev", "label key").await
}

pub async fn an_invalid_value_is_refused(fixture: &Fixture) -> Result<()> {
    is_refused(fixture, "test", "a::b", "label value").await
}

pub async fn survive_a_restart(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().label("env", "dev").create().await?;

    sandbox.stop().await?;
    assert_eq!(sandbox.get().await?.labels, labels([("env", "dev")]));
    sandbox.start().await?;
    assert_eq!(sandbox.get().await?.labels, labels([("env", "dev")]));
    Ok(())
}

pub async fn go_with_their_sandbox(fixture: &Fixture) -> Result<()> {
    let team = unique();
    let sandbox = fixture.sandbox().label("team", &team).create().await?;
    assert_eq!(names(&fixture.list(&[("team", &team)]).await?), names_of([&sandbox]));

    sandbox.delete().await?;
    assert_eq!(fixture.list(&[("team", &team)]).await?, []);
    Ok(())
}

async fn is_refused(fixture: &Fixture, key: &str, value: &str, complaint: &str) -> Result<()> {
    let name = unique();
    let result = fixture.sandbox().name(&name).label(key, value).create().await;

    assert!(matches!(&result, Err(Error::Command { message, .. }) if message.contains(complaint)), "{result:?}");
    assert_eq!(fixture.get(&name).await?, None);
    Ok(())
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

fn names(records: &[Record]) -> BTreeSet<&str> {
    records.iter().map(|record| record.name.as_str()).collect()
}

fn names_of<const N: usize>(sandboxes: [&SandboxGuard; N]) -> BTreeSet<&str> {
    sandboxes.map(SandboxGuard::name).into()
}
