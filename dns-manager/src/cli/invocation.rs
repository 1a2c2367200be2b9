//! The names under which the program runs: its own, and those by which kubectl finds a plugin and completes its words.

use std::{ffi::OsString, path::Path};

use clap::{Arg, Command};

const OWN_NAME: &str = "dns-manager";
const PLUGIN_FILE: &str = "kubectl-wsdns";

/// The last line of a reply to kubectl, which tells the shell whether to offer file names too.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Invocation {
    Direct,
    /// As `kubectl wsdns`.
    Plugin,
    /// As `kubectl_complete-wsdns`, which kubectl runs when the user presses Tab.
    PluginCompletion,
}

impl Invocation {
    /// `program` is the first word of the command line.
    pub(super) fn of(program: Option<OsString>) -> Self {
        match Path::new(&program.unwrap_or_default()).file_name().and_then(|name| name.to_str()) {
            Some(PLUGIN_FILE) => Self::Plugin,
            Some("kubectl_complete-wsdns") => Self::PluginCompletion,
            _ => Self::Direct,
        }
    }

    /// What the user types.
    pub(super) fn name(self) -> &'static str {
        if self == Self::Direct { OWN_NAME } else { "kubectl wsdns" }
    }

    /// The one word for which a shell's own completion script is registered.
    pub(super) fn file_name(self) -> &'static str {
        if self == Self::Direct { OWN_NAME } else { PLUGIN_FILE }
    }

    /// Puts that name in the usage lines and the examples.
    pub(super) fn rename(self, command: Command) -> Command {
        let in_examples = |command: Command| {
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            command.after_help(examples.replace(OWN_NAME, self.name()))
        };
        in_examples(command).bin_name(self.name()).mut_subcommands(in_examples)
    }
}

/// The reply to kubectl for the words after `kubectl wsdns`, of which the last is still being typed.
pub(super) fn completions(mut root: Command, words: &[String]) -> String {
    root.build();
    let (typed, earlier) = words.split_last().map_or(("", words), |(last, earlier)| (last.as_str(), earlier));
    let command = earlier.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    let is_named = |argument: &Arg, word: &str| {
        argument.get_long().is_some_and(|long| word == format!("--{long}"))
            || argument.get_short().is_some_and(|short| word == format!("-{short}"))
    };
    let awaiting_value = earlier.last().and_then(|word| {
        command.get_arguments().find(|argument| is_named(argument, word) && argument.get_action().takes_values())
    });
    let values_of =
        |argument: &Arg| Vec::from_iter(argument.get_possible_values().iter().map(|value| value.get_name().to_owned()));

    let candidates: Vec<String> = if let Some(flag) = awaiting_value {
        values_of(flag)
    } else if typed.starts_with('-') {
        command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect()
    } else {
        let subcommands = command.get_subcommands().map(|subcommand| subcommand.get_name().to_owned());
        subcommands.chain(command.get_positionals().flat_map(values_of)).collect()
    };
    let takes_a_file = awaiting_value.is_some_and(|flag| flag.get_value_hint() == clap::ValueHint::AnyPath);
    let matching = candidates.iter().map(String::as_str).filter(|candidate| candidate.starts_with(typed));
    matching.chain([if takes_a_file { WITH_FILES } else { WITHOUT_FILES }]).flat_map(|line| [line, "\n"]).collect()
}
