//! Reading a sandbox's log (`openshell logs`). A replica of the gateway has only the lines that it has received or
//! written itself, so every replica is asked.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Duration;

use super::{Cli, words};
use crate::{Output, Result};

/// The gateway keeps no more lines than this.
const MOST_LINES: &str = "2000";

/// The log of `sandbox`. `run` makes each call, so that the caller can record it. A replica that does not answer is an
/// error, because the line that matters may be there.
pub fn read(cli: &Cli, sandbox: &str, run: impl Fn(Cli, Vec<OsString>) -> Result<Output>) -> Result<String> {
    let read = |replica| Ok(run(cli.on_replica(replica)?, words(["logs", sandbox, "-n", MOST_LINES]))?.text());
    let mut logs = (1..=cli.replicas.count()).map(read).collect::<Result<Vec<_>>>()?;
    Ok(if logs.len() == 1 { logs.remove(0) } else { merge(&logs) })
}

/// When `line` was written, since 1970 and by the gateway's clock.
pub fn time_of(line: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(line.strip_prefix('[')?.split_once(']')?.0.parse().ok()?).ok()
}

/// The lines of all `logs` in the order of their times. A line with no time stays after the one before it. A line that
/// several replicas have is kept only as often as one of them has it.
fn merge(logs: &[String]) -> String {
    let mut lines = Vec::new();
    let mut kept = HashMap::new();
    for log in logs {
        let mut seen = HashMap::new();
        let mut time = Duration::ZERO;
        for line in log.lines() {
            time = time_of(line).unwrap_or(time);
            let count = seen.entry((time, line)).or_insert(0);
            *count += 1;
            if kept.get(&(time, line)) < Some(&*count) {
                kept.insert((time, line), *count);
                lines.push((time, line));
            }
        }
    }
    lines.sort_by_key(|(time, _)| *time);
    lines.into_iter().map(|(_, line)| format!("{line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replicas_lines_are_put_in_order_and_none_is_doubled() {
        let logs = ["[9.5] a\n[11.0] twice\n[11.0] twice\n", "", "[10.0] b\n  more of b\n[11.0] twice\n"];
        assert_eq!(merge(&logs.map(String::from)), "[9.5] a\n[10.0] b\n  more of b\n[11.0] twice\n[11.0] twice\n");
    }
}
