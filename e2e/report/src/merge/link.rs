//! Links from the merged page to the runs' folders. They are relative, so that all can be moved or zipped together.

use std::path::{Component, Path};

/// The address of `target` from a page in the folder `from`, whose path is canonical.
pub fn relative(from: &Path, target: &Path) -> String {
    let target = target.canonicalize().unwrap_or_else(|_| target.into());
    let shared = from.components().zip(target.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| "..".into());
    [".".into()].into_iter().chain(up).chain(target.components().skip(shared).map(encode)).collect::<Vec<_>>().join("/")
}

/// A run's own page, or its folder if it did not get as far as writing one.
pub fn to_run(from: &Path, run: &Path) -> String {
    let page = run.join("report.html");
    relative(from, if page.exists() { &page } else { run })
}

fn encode(part: Component) -> String {
    let encode = |byte: &u8| match byte {
        b'-' | b'_' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(*byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    part.as_os_str().as_encoded_bytes().iter().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folders_name_stays_a_name() {
        assert_eq!(relative(Path::new("/no/ci/out"), Path::new("/no/ci/a b#1/é")), "./../a%20b%231/%C3%A9");
        assert_eq!(relative(Path::new("/no/ci"), Path::new("/no/ci/javascript:x")), "./javascript%3Ax");
    }
}
