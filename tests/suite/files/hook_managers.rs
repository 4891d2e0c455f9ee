//! Real hook managers work under the default settings, and the user's hooks stay theirs until they apply
//! the job's.

mod tools {
    use fence_lab::*;

    use crate::files::strict;

    /// A repository in which the user has run `npm ci`, which sets husky up.
    const WITH_HUSKY: &str = r#"git init -q; echo node_modules >.gitignore
        cp -r /opt/tools/everyday/node_modules/husky ~/package; tar -C ~ -czf husky.tgz package
        echo '{"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:husky.tgz"}}' >package.json
        npm install --silent --offline --no-audit; echo 'echo checked' >.husky/pre-commit
        git add -A; git commit -qm first 2>&1 | grep -q checked"#;
    /// What the user's git would run.
    const HOOKS: &str = "git config --local --list; find .git/hooks .husky -type f 2>/dev/null | sort | xargs sha256sum";

    fn with_tools<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
        strict(lab, script).env("PATH", TOOLS_PATH)
    }

    fn hooks(lab: &Lab) -> String {
        lab.sh(HOOKS).run().succeeds().stdout
    }

    #[test]
    fn npm_ci_works_where_husky_is_set_up() {
        let lab = Lab::new();
        with_tools(&lab, WITH_HUSKY).run().succeeds();
        let before = hooks(&lab);
        let job = "npm ci --offline --no-audit --no-update-notifier >/dev/null; git commit -qm second --allow-empty 2>&1";
        for flags in ["", "--files copy"] {
            let run = with_tools(&lab, job).fenced(flags).run();
            run.succeeds().prints_only("checked\n");
            assert_eq!(hooks(&lab), before);
        }
    }

    #[test]
    fn the_first_npm_ci_of_a_clone_sets_husky_up_for_the_job_alone() {
        let lab = Lab::new();
        let clone = format!("mkdir ~/origin; cd ~/origin; {WITH_HUSKY}; git clone -q . ~/project");
        with_tools(&lab, &clone).run().succeeds();
        let job = "npm ci --offline --no-audit --no-update-notifier >/dev/null; git commit -qm second --allow-empty 2>&1";
        let run = with_tools(&lab, job).fenced("").run();
        run.succeeds().prints_only("checked\n");
        let commit = with_tools(&lab, "git commit -qm third --allow-empty 2>&1");
        commit.run().succeeds().prints_only("");
        lab.fence("diff").run().succeeds().prints("hookspath");
    }

    #[test]
    fn a_new_worktree_keeps_its_husky() {
        let lab = Lab::new();
        with_tools(&lab, WITH_HUSKY).run().succeeds();
        let job = "git worktree add -q .worktrees/bare; git worktree add -q .worktrees/ready; cd .worktrees/ready
                   npm ci --offline --no-audit --no-update-notifier >/dev/null; git commit -qm second --allow-empty 2>&1";
        let run = with_tools(&lab, job).fenced("").run();
        run.succeeds().prints_only("checked\n");
        for tree in [".worktrees/bare", ".worktrees/ready"] {
            let look = "cat .husky/pre-commit; git status -s; git ls-files -v .husky";
            let look = with_tools(&lab, &format!("cd {tree}; {look}")).run();
            look.prints_only("echo checked\nH .husky/pre-commit\n");
        }
        let commit = "git -C .worktrees/ready commit -qm third --allow-empty 2>&1";
        with_tools(&lab, commit).run().prints_only("checked\n");
    }

    #[test]
    fn lefthook_installs_hooks_that_the_user_can_apply() {
        let lab = Lab::new();
        let set_up = "git init -q; echo 'pre-commit: {commands: {check: {run: touch checked}}}' >lefthook.yml
                      printf '#!/bin/sh\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
        with_tools(&lab, set_up).run().succeeds();
        let before = hooks(&lab);
        let commit =
            |name: &str| format!("touch {name}; git add {name}; git commit -qm {name}; rm checked");
        let job = format!("lefthook install; {}", commit("one"));
        with_tools(&lab, &job).fenced("").run().succeeds();
        assert_eq!(hooks(&lab), before);

        lab.fence("diff").run().prints(".git/hooks/pre-commit");
        lab.fence("apply -- .git/hooks").run().succeeds();
        with_tools(&lab, &commit("two")).run().succeeds();
    }

    #[test]
    fn pre_commit_fixes_the_end_of_a_tracked_protected_file() {
        let lab = Lab::new();
        let set_up = "git init -q; mkdir .claude; printf {} >.claude/settings.json; printf text >notes
            echo 'repos: [{repo: local, hooks: [{id: end, name: end, entry: end-of-file-fixer, language: system}]}]' >.pre-commit-config.yaml
            git add -A; git commit -qm first";
        with_tools(&lab, set_up).run().succeeds();
        // The first pass fails, as it does unfenced, since it changes files.
        let job = "pre-commit run --all-files >/tmp/log || grep Fixing /tmp/log; pre-commit run --all-files >/dev/null";
        let run = with_tools(&lab, job).fenced("").run().succeeds();
        run.prints_only("Fixing .claude/settings.json\nFixing notes\n");
        assert_eq!(lab.read("notes"), "text\n");
        assert_eq!(lab.read(".claude/settings.json"), "{}");

        lab.fence("apply -- .claude/settings.json").run().succeeds();
        assert_eq!(lab.read(".claude/settings.json"), "{}\n");
    }
}
