//! Tests from rstest and test-case, with the attributes in either order. Each case named `red` fails.

use rstest::rstest;
use sandbox_harness::{Fixture, Result};
use test_case::{test_case, test_matrix};

async fn echoes(fixture: &Fixture, word: &str) -> Result<()> {
    assert_eq!(fixture.sandbox().run(["echo", word]).await?.stdout(), "green\n");
    Ok(())
}

#[rstest::fixture]
fn colour() -> &'static str {
    "green"
}

#[rstest]
#[case::green("green")]
#[case::red("red")]
#[should_panic(expected = "blue")]
#[case::expected("blue")]
#[sandbox_harness::test]
async fn rstest_first(fixture: &Fixture, #[case] word: &str) -> Result<()> {
    echoes(fixture, word).await
}

#[sandbox_harness::test(fixture = Fixture::builder().namespace("default"))]
#[rstest]
async fn rstest_last(fixture: &Fixture, colour: &str, #[values(1, 2)] number: u8) {
    assert!(fixture.namespace() == "default" && colour == "green" && number > 0);
}

#[rstest]
#[sandbox_harness::test]
async fn rstest_told_to_ignore_it(#[ignore] harness: &Fixture, colour: &str) {
    assert!(format!("{harness:?} {colour}").ends_with("tables::rstest_told_to_ignore_it\", .. } green"));
}

#[test_case("green"; "green")]
#[test_case("red"; "red")]
#[sandbox_harness::test]
async fn test_case_first(fixture: &Fixture, word: &str) -> Result<()> {
    echoes(fixture, word).await
}

#[sandbox_harness::test]
#[test_case(2, 2 => 4; "sum")]
#[test_case(255, 1 => panics "overflow"; "expected")]
async fn test_case_last(_: &Fixture, a: u8, b: u8) -> u8 {
    a.checked_add(b).expect("overflow")
}

#[test_matrix([1, 2], [3])]
#[sandbox_harness::test]
async fn matrix(_: &Fixture, a: u8, b: u8) {
    assert!(a < b);
}
