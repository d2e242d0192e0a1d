//! The folders of this machine that stand for a Pod's `/sandbox` and `/tmp`.

use std::path::{Path, PathBuf};

use crate::scratch::SandboxFiles;

#[derive(Clone)]
pub(super) struct Mounts {
    pub(super) home: PathBuf,
    pub(super) tmp: PathBuf,
}

impl Mounts {
    pub(super) fn of(sandbox: &SandboxFiles) -> Self {
        Self { home: sandbox.home(), tmp: sandbox.tmp() }
    }

    fn each(&self) -> [(&'static str, String); 2] {
        [("/sandbox", &self.home), ("/tmp", &self.tmp)].map(|(path, folder)| (path, folder.display().to_string()))
    }

    /// `text`, with this machine's folder in place of each path that begins with `/sandbox` or `/tmp`.
    pub(super) fn on_host(&self, text: &str) -> String {
        let (mut mapped, mut copied, mounts) = (String::new(), 0, self.each());
        for (start, _) in
            text.match_indices('/').filter(|(at, _)| !text[..*at].ends_with(|c| c == '/' || is_in_a_name(c)))
        {
            let is_here =
                |path: &str| text[start..].strip_prefix(path).is_some_and(|rest| !rest.starts_with(is_in_a_name));
            if let Some((path, folder)) = mounts.iter().find(|(path, _)| is_here(path))
                && !self.is_this_machines(&text[start..])
            {
                mapped.extend([&text[copied..start], folder]);
                copied = start + path.len();
            }
        }
        mapped + &text[copied..]
    }

    /// Whether `text` begins with a folder that this machine has in its own `/tmp`, such as a test's. It can be read.
    fn is_this_machines(&self, text: &str) -> bool {
        let name = text.strip_prefix("/tmp/").and_then(|rest| rest.split(|c| !is_in_a_name(c)).next());
        name.is_some_and(|name| Path::new("/tmp").join(name).is_dir() && !self.tmp.join(name).exists())
    }

    /// The reverse, for a process's output. Bytes that are not text stay as they are.
    pub(super) fn in_pod(&self, bytes: &[u8]) -> Vec<u8> {
        let (mut shown, [(home, on_host), (tmp, tmp_on_host)]) = (Vec::with_capacity(bytes.len()), self.each());
        for chunk in bytes.utf8_chunks() {
            shown.extend_from_slice(chunk.valid().replace(&on_host, home).replace(&tmp_on_host, tmp).as_bytes());
            shown.extend_from_slice(chunk.invalid());
        }
        shown
    }
}

fn is_in_a_name(c: char) -> bool {
    c.is_alphanumeric() || "_.-".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_mapped_and_each_once() {
        let mounts = Mounts { home: "/tmp/lane/home".into(), tmp: "/tmp/lane/tmp".into() };
        let text = "cp /sandbox/a /tmp;X=/tmp:/sandbox /tmpfs /var/tmp /sandbox/tmp http://tmp/";
        let mapped = mounts.on_host(text);
        assert_eq!(
            mapped,
            "cp /tmp/lane/home/a /tmp/lane/tmp;X=/tmp/lane/tmp:/tmp/lane/home /tmpfs /var/tmp /tmp/lane/home/tmp http://tmp/"
        );
        assert_eq!(mounts.in_pod(mapped.as_bytes()), text.as_bytes());
    }
}
