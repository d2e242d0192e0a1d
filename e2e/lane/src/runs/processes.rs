//! What Linux tells of a calling process and its ancestors.

use std::collections::HashMap;
use std::fs;

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub leads_its_group: bool,
    pub executable: String,
    pub arguments: Vec<String>,
    /// Only those that nextest sets.
    pub variables: HashMap<String, String>,
}

impl Process {
    /// The process and its ancestors, nearest first, up to and including `runner`. It is empty for one that is not below that.
    pub fn lineage(pid: u32, runner: u32) -> Vec<Self> {
        let above = |process: &Self| (process.pid != runner).then(|| Self::read(process.parent))?;
        let lineage = Vec::from_iter(std::iter::successors(Self::read(pid), above));
        if lineage.last().is_some_and(|last| last.pid == runner) { lineage } else { Vec::new() }
    }

    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The name before these may hold any character.
        let mut numbers = stat.rsplit_once(')')?.1.split_whitespace().skip(1).map(|word| word.parse::<u32>().ok());
        let (parent, group) = (numbers.next()??, numbers.next()??);
        let words = |file| {
            let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
            Vec::from_iter(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from))
        };
        let variable = |entry: &String| {
            entry
                .split_once('=')
                .filter(|(name, _)| name.starts_with("NEXTEST_"))
                .map(|(name, value)| (name.into(), value.into()))
        };
        Some(Self {
            pid,
            parent,
            leads_its_group: group == pid,
            executable: fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default().display().to_string(),
            arguments: words("cmdline"),
            variables: words("environ").iter().filter_map(variable).collect(),
        })
    }

    /// The file name that it was started by.
    pub fn name(&self) -> &str {
        self.arguments.first().map_or("", |program| file_name(program)).trim_start_matches('-')
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}
