//! `--only`: the cases whose findings' ids would begin in a given way.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};

use crate::case::Case;
use crate::plan::{Points, every_kind};
use crate::replicas;

/// The beginnings of ids, with commas between them. The default selects everything.
#[derive(Clone, Default)]
pub struct Only(pub String);

impl Only {
    /// Whether the operation and the fault of `id` fit. A case is judged by every rule.
    pub fn selects(&self, id: &str) -> bool {
        let case = |id: &str| id.split_inclusive('.').take(2).collect::<String>();
        self.0.split(',').any(|beginning| case(id).starts_with(&case(beginning.trim())))
    }
}

impl FromStr for Only {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let only = Self(text.trim().to_lowercase());
        let cases = [every_kind(), replicas::cases(&Points::of_each_kind())].concat();
        let faults = Vec::from_iter(BTreeSet::from_iter(cases.iter().map(Case::fault))).join(", ");
        let is_valid = |beginning: &str| {
            let alone = Self(beginning.into());
            !beginning.trim().is_empty() && cases.iter().any(|case| alone.selects(&case.id_prefix()))
        };
        ensure!(
            only.0.split(',').all(is_valid),
            "no id begins so; one begins with create, stop, start or delete, and after a dot with one of {faults}"
        );
        Ok(only)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_selects_by_the_operation_and_the_fault() {
        let ids =
            ["stop.conflict.settles", "stop.kill-after.agrees", "start.conflict.settles", "stop.conflict+evict.agrees"];
        for (text, expected) in [
            (" Stop ", [true, true, false, true]),
            ("start, stop.kill", [false, true, true, false]),
            ("stop.kill", [false, true, false, false]),
            ("stop.conflict.agrees", [true, false, false, false]),
        ] {
            let only: Only = text.parse().unwrap();
            assert_eq!(ids.map(|id| only.selects(id)), expected, "{text}");
        }
        assert!(
            ["", "stop,", "stop,halt", "halt", "stop.flood", "conflict"]
                .iter()
                .all(|text| text.parse::<Only>().is_err())
        );
    }
}
