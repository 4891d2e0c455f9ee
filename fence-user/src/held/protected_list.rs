//! The protected list: what git, editors, agents and shells later execute, outside the fence.

use std::path::Path;

use fence_core::policy::PROJECT_FILE;

/// A relative path, and the reason to protect it.
pub type Listed = (&'static str, &'static str);

pub const SUBMODULES: &str = ".gitmodules";

/// Protected in any directory.
#[rustfmt::skip]
const ANYWHERE: &[Listed] = &[
    (".agents", "agents load its skills and plugins"),
    (".aider.conf.yml", "aider runs its test, lint and load commands"),
    (".aider.model.settings.yml", "it tells aider where to send requests"),
    (".bash_aliases", "a shell runs it when it starts or exits"),
    (".bash_login", "a shell runs it when it starts or exits"),
    (".bash_logout", "a shell runs it when it starts or exits"),
    (".bash_profile", "a shell runs it when it starts or exits"),
    (".bashrc", "a shell runs it when it starts or exits"),
    (".claude/agents", "Claude Code runs the hooks of its subagents"),
    (".claude/commands", "Claude Code runs the shell lines in its commands"),
    (".claude/hooks", "Claude Code runs these scripts"),
    (".claude/scheduled_tasks.json", "Claude Code starts these tasks by itself"),
    (".claude/settings.json", "Claude Code runs its hooks and helpers"),
    (".claude/settings.local.json", "Claude Code runs its hooks and helpers"),
    (".claude/skills", "Claude Code runs the scripts and hooks of its skills"),
    (".claude/workflows", "Claude Code runs these scripts"),
    (".codex", "Codex runs its hooks and MCP servers"),
    (".config/fish", "a shell runs it when it starts or exits"),
    (".cshrc", "a shell runs it when it starts or exits"),
    (".cursor", "Cursor runs its hooks and MCP servers"),
    (".envrc", "direnv runs it on entering the directory"),
    (".gemini", "Gemini CLI runs its hooks, extensions and MCP servers"),
    (".github/copilot", "Copilot runs the hooks in its settings"),
    (".github/extensions", "Copilot loads this code"),
    (".github/hooks", "Copilot runs these hooks"),
    (".github/lsp.json", "Copilot starts its language servers"),
    (".github/mcp.json", "Copilot starts its MCP servers"),
    (".idea", "an editor runs its tasks, extensions or tools"),
    (".kshrc", "a shell runs it when it starts or exits"),
    (".mcp.json", "agents start its MCP servers"),
    (".opencode", "opencode loads its plugins and tools"),
    (".profile", "a shell runs it when it starts or exits"),
    (".ripgreprc", "ripgrep runs the preprocessor that it names"),
    (".ssh/authorized_keys", "sshd lets its keys log in"),
    (".ssh/config", "ssh runs the commands that it names"),
    (".ssh/rc", "sshd runs it at each login"),
    (".tcshrc", "a shell runs it when it starts or exits"),
    (".vscode", "an editor runs its tasks, extensions or tools"),
    (".zlogin", "a shell runs it when it starts or exits"),
    (".zlogout", "a shell runs it when it starts or exits"),
    (".zprofile", "a shell runs it when it starts or exits"),
    (".zshenv", "a shell runs it when it starts or exits"),
    (".zshrc", "a shell runs it when it starts or exits"),
    (PROJECT_FILE, "fence reads its policy from it"),
    ("opencode.json", "opencode runs its plugins, formatters and MCP servers"),
    ("opencode.jsonc", "opencode runs its plugins, formatters and MCP servers"),
];

/// Protected in any directory, unless the policy lets the job write git's files.
#[rustfmt::skip]
const FOR_GIT: &[Listed] = &[
    (".gitconfig", "git runs the programs that it names"),
    (SUBMODULES, "it tells git where to fetch submodules from"),
];

/// Protected in a git directory, likewise.
#[rustfmt::skip]
pub const IN_GIT_DIR: &[Listed] = &[
    ("commondir", "it tells git where to find the configuration and the hooks"),
    ("config", "git runs the programs that it names"),
    ("config.worktree", "git runs the programs that it names"),
    ("gitdir", "it tells git which working tree this is"),
    ("hooks", "git runs these scripts"),
];

/// Where a home has more that is executed. The file mode closes these already, and a user may open
/// one, but `fence suggest` never proposes that.
#[rustfmt::skip]
const NEVER_SUGGESTED: &[&str] = &[
    ".aider", ".aws", ".cargo/bin", ".claude.json", ".config/autostart", ".config/environment.d", ".config/git",
    ".config/nvim", ".config/opencode", ".config/systemd", ".copilot", ".docker", ".emacs.d", ".gnupg", ".kube",
    ".local/bin", ".local/share/applications", ".local/share/systemd", ".ssh", ".vim", ".vimrc",
];

/// Editor settings in here are not protected: packages ship stray ones, and the directory must stay
/// removable.
pub const PACKAGES: &str = "node_modules";

/// The entries that are protected in any directory.
pub fn entries(protect_git: bool) -> impl Iterator<Item = &'static Listed> {
    ANYWHERE
        .iter()
        .chain(FOR_GIT.iter().filter(move |_| protect_git))
}

/// Those entries, with git's.
pub fn all_entries() -> impl Iterator<Item = &'static Listed> {
    ANYWHERE.iter().chain(FOR_GIT.iter())
}

/// What to protect for git's hook directory `hooks`. husky's hooks run the scripts in the directory
/// above them.
pub fn scripts_of(hooks: &Path) -> &Path {
    let above = hooks.parent().filter(|_| hooks.ends_with(".husky/_"));
    above.unwrap_or(hooks)
}

/// Whether a `write` rule for `path` would open a protected path, going by names alone: it is one, is
/// inside one, or is a directory such as `.claude` or `.git` that holds some.
pub fn opens_protected_path(path: &Path) -> bool {
    let names = || {
        all_entries()
            .map(|(name, _)| *name)
            .chain([".git"])
            .chain(NEVER_SUGGESTED.iter().copied())
            .map(Path::new)
    };
    names().any(|name| path.ancestors().any(|above| above.ends_with(name)))
        || names()
            .flat_map(Path::parent)
            .any(|it| !it.as_os_str().is_empty() && path.ends_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_entry() {
        let manual = include_str!("../../../docs/files.md");
        for (name, _) in all_entries().chain(IN_GIT_DIR) {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
