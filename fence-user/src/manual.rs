//! Tests that give the manual's commands and YAML to fence's own parsers. They cover what no test of
//! the lab can run: commands in prose, synopses, and workflows.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use serde_json::Value;

/// A block of code, or a span of it in prose.
struct Code {
    page: PathBuf,
    /// `None` for a span.
    language: Option<String>,
    text: String,
}

#[test]
fn every_fence_command_parses() {
    let mut parser = crate::cli::command_line();
    let mut count = 0;
    let mut faults = String::new();
    for Code {
        page,
        language,
        text,
    } in all_code()
    {
        let commands = match language.as_deref() {
            Some("sh") => text.replace("\\\n", " "),
            Some("console") => typed_lines(&text),
            Some("text") | None if text.contains("fence ") => without_synopsis_marks(&text),
            _ => continue,
        };
        for words in commands.lines().flat_map(fence_commands) {
            count += 1;
            let Err(error) = parser.try_get_matches_from_mut(&words) else {
                continue;
            };
            let is_harmless = match error.kind() {
                // Prose may name a command without its arguments.
                ErrorKind::MissingRequiredArgument => language.is_none(),
                // A synopsis lists options that exclude each other.
                ErrorKind::ArgumentConflict => language.as_deref() == Some("text"),
                _ => false,
            };
            if !is_harmless {
                faults += &format!("{words:?} in {}: {error}\n", page.display());
            }
        }
    }
    assert!(count > 0);
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn the_man_pages_are_made_from_no_command_named_help() {
    let mut commands = vec![crate::cli::command_line_without_help()];
    let mut names = Vec::new();
    while let Some(command) = commands.pop() {
        names.push(command.get_name().to_owned());
        commands.extend(command.get_subcommands().cloned());
    }
    assert!(names.contains(&"run".into()), "{names:?}");
    assert!(!names.contains(&"help".into()), "{names:?}");
}

#[test]
fn every_policy_loads() {
    let variables = [("HOME", "/home/me"), ("SSH_AUTH_SOCK", "/run/agent")];
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    let mut policies = yaml_blocks();
    policies.retain(|block| !block.text.contains("uses:"));
    assert!(!policies.is_empty());
    for Code { page, text, .. } in policies {
        if let Err(error) = fence_core::Policy::parse(text.as_bytes(), variables.clone()) {
            panic!("in {}: {error}\n{text}", page.display());
        }
    }
}

#[test]
fn every_workflow_gives_the_action_only_inputs_that_it_has() {
    let action: Value = serde_saphyr::from_str(include_str!("../../action.yml")).unwrap();
    let mut workflows = yaml_blocks();
    workflows.retain(|block| block.text.contains("uses:"));
    assert!(!workflows.is_empty());
    for Code { text, .. } in workflows {
        let workflow: Value = serde_saphyr::from_str(&text).unwrap();
        // A block is a whole workflow, or only its steps.
        let steps = workflow.pointer("/jobs/test/steps").unwrap_or(&workflow);
        let mut steps = steps.as_array().unwrap().iter();
        let step = steps.find(|step| step["uses"] == "OWNER/fence@COMMIT");
        for input in step.unwrap()["with"].as_object().unwrap().keys() {
            assert!(action["inputs"].get(input).is_some(), "no input {input}");
        }
        for rest in text.split("steps.fence.outputs.").skip(1) {
            let output = rest.split(' ').next().unwrap();
            assert!(
                action["outputs"].get(output).is_some(),
                "no output {output}"
            );
        }
    }
}

/// The words of each `fence` command in a line of shell, up to a pipe or a redirection.
fn fence_commands(line: &str) -> Vec<Vec<String>> {
    // `run=$(fence start)` holds a command.
    let line = line.replace("=$(", " ; ");
    let mut words = shlex::split(line.trim_end_matches(')')).unwrap_or_default();
    // A number will do for whatever another command prints.
    for word in words.iter_mut().filter(|word| word.starts_with("$(")) {
        *word = "1".into();
    }
    let is_operator = |word: &String| ["|", ";", "&&", "||", ">", "<"].contains(&word.as_str());
    let mut commands = Vec::new();
    for words in words.split(is_operator) {
        let start = words.iter().position(|word| word == "fence");
        let (before, command) = words.split_at(start.unwrap_or(words.len()));
        let is_run = match before.first().map(String::as_str) {
            None | Some("docker") => true,
            Some("sudo") => before.len() == 1,
            Some(word) => word.contains('='),
        };
        // `fence helper` is handled before the command line is parsed, and `fence …` is any command.
        let is_parsed = |verb: &String| verb != "helper" && verb != "…";
        if is_run && command.get(1).is_some_and(is_parsed) {
            commands.push(command.to_vec());
        }
    }
    commands
}

fn typed_lines(session: &str) -> String {
    let typed = session.lines().filter_map(|line| line.strip_prefix("$ "));
    Vec::from_iter(typed).join("\n")
}

/// Turns a synopsis into a command that has every option.
fn without_synopsis_marks(synopsis: &str) -> String {
    let one_line = synopsis.replace("\n ", " ");
    let plain = one_line.replace("[POLICY]", "").replace("...", "");
    plain.replace(['[', ']'], "").replace("DURATION", "8h")
}

fn yaml_blocks() -> Vec<Code> {
    let mut code = all_code();
    code.retain(|code| code.language.as_deref() == Some("yaml"));
    code
}

fn all_code() -> Vec<Code> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap();
    let mut pages = Vec::from_iter(docs.map(|entry| entry.unwrap().path()));
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.extend([root.join("README.md"), root.join("SECURITY.md")]);
    pages.iter().flat_map(|page| code_of(page)).collect()
}

fn code_of(page: &Path) -> Vec<Code> {
    let code = |language, text| Code {
        page: page.into(),
        language,
        text,
    };
    let markdown = fs::read_to_string(page).unwrap();
    let mut events = Parser::new(&markdown);
    let mut found = Vec::new();
    while let Some(event) = events.next() {
        match event {
            Event::Code(span) => found.push(code(None, span.to_string())),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                let mut text = String::new();
                while let Some(Event::Text(part)) = events.next() {
                    text += &part;
                }
                found.push(code(Some(language.to_string()), text));
            }
            _ => {}
        }
    }
    found
}
