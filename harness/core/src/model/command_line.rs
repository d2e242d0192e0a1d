//! Reading the arguments that a test gives to the CLI.

use super::item::Noun;
use super::names::RunId;
use super::object::Object;

/// The arguments of one call, without the command that it runs in a sandbox.
pub(crate) struct CommandLine<'a> {
    /// The value of `--workspace`.
    pub(crate) workspace: Option<&'a str>,
    /// The value of `--name`.
    pub(crate) name: Option<&'a str>,
    /// The other flags.
    pub(crate) flags: Vec<&'a str>,
    /// What is left: the subcommands, their operands, and the values of the other flags.
    pub(crate) words: Vec<&'a str>,
}

impl<'a> CommandLine<'a> {
    pub(crate) fn parse(arguments: &'a [String]) -> Self {
        let mut line = Self { workspace: None, name: None, flags: Vec::new(), words: Vec::new() };
        let mut all = arguments.iter().map(String::as_str);
        let mut rest = all.by_ref().take_while(|word| *word != "--");
        while let Some(word) = rest.next() {
            let (flag, inline) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
            match flag {
                "--workspace" => line.workspace = inline.or_else(|| rest.next()),
                "--name" | "-n" => line.name = inline.or_else(|| rest.next()),
                _ if word.starts_with('-') => line.flags.push(word),
                _ => line.words.push(word),
            }
        }
        // Only these take a command after `--`. For the others, what follows it is a name.
        if !matches!(line.subject(), Some((Noun::Sandbox, "create" | "exec", _))) {
            line.words.extend(all);
        }
        line
    }

    /// Whether it goes to a gateway of its own choice.
    pub(crate) fn names_a_gateway(&self) -> bool {
        let is_long = |flag: &str| matches!(flag.split('=').next(), Some("--gateway" | "--gateway-endpoint"));
        self.flags.iter().any(|flag| is_long(flag) || flag.starts_with("-g"))
    }

    /// The kind of thing that it is about, its verb, and the words after that.
    pub(crate) fn subject(&self) -> Option<(Noun, &'a str, &[&'a str])> {
        let profile = if self.flags.contains(&"--global") { Noun::GlobalProfile } else { Noun::Profile };
        match self.words.as_slice() {
            ["sandbox" | "sb", verb, rest @ ..] => Some((Noun::Sandbox, verb, rest)),
            ["provider", "profile", verb, rest @ ..] | ["profile", verb, rest @ ..] => Some((profile, verb, rest)),
            ["provider", verb, rest @ ..] => Some((Noun::Provider, verb, rest)),
            ["workspace" | "ws", verb, rest @ ..] => Some((Noun::Workspace, verb, rest)),
            _ => None,
        }
    }

    /// Whether it is `sandbox delete --all`.
    pub(crate) fn deletes_all(&self) -> bool {
        matches!(self.subject(), Some((Noun::Sandbox, "delete", []))) && self.flags.contains(&"--all")
    }

    /// The name of what it creates.
    pub(crate) fn created_name(&self) -> Option<&'a str> {
        self.name.filter(|_| matches!(self.subject(), Some((_, "create", _))))
    }

    /// Whether it creates something that neither a generated name nor a claim label shows to be the run's.
    pub(crate) fn creates_without_a_mark(&self) -> bool {
        let is_marked = self.name.and_then(RunId::of).is_some()
            || self.words.iter().any(|word| word.starts_with(Object::CLAIM_LABEL));
        matches!(self.subject(), Some((_, "create" | "import", _))) && !is_marked
    }

    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.name == Some(name) || self.words.contains(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_creates_own_name_counts_as_created() {
        for (line, expected) in [
            ("sandbox create --detach --name a", Some("a")),
            ("--workspace w provider create --name=b", Some("b")),
            ("sandbox create -- sh --name c", None),
            ("sandbox exec --name d -- create", None),
        ] {
            let arguments: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(CommandLine::parse(&arguments).created_name(), expected, "{line}");
        }
    }
}
