//! How fast secrets are masked, and that the time grows no faster than the text.

use anyhow::Result;
use sandbox_harness_core::util::redact::{redact, redact_arguments};

use crate::measure::{ratio, rotate, row, time};

/// A log in which every line has words that look like the start of a secret, and every other a real one.
const LOG: &str = "2026-12-25T08:00:00Z INFO refreshed the token of key default/eyJ for a bearer of good news\n\
                   2026-12-25T08:00:01Z WARN retrying with password=hunter2hunter2 and value-of-the-7th-flag\n";

pub fn speed() -> Result<()> {
    redact_arguments((0..20).map(|number| format!("--credential=A=value-of-the-{number}th-flag")));
    let [small, large] = [4, 32].map(|megabytes| LOG.repeat(megabytes * 1_000_000 / LOG.len()));
    let [small, large] = rotate(7, [&mut || time(|| Ok(redact(&small))), &mut || time(|| Ok(redact(&large)))])?;
    let speed = 4.0 / small.median();
    row("Masking 4 MB", small, "", format_args!("{speed:.0} MB/s"), "≥ 50 MB/s", speed >= 50.0);
    ratio("Masking 32 MB", large, "4 MB", small, 10.0);
    Ok(())
}
