//! The manual's other recipes, each as the package's own copy has it.

use fence_lab::receipt::Receipt;
use fence_lab::*;

use crate::machine::{DOCUMENTS, Machine, block, document, recipe};

#[test]
fn the_package_has_every_example_that_its_manual_names() {
    let machine = Machine::new();
    let named = machine.run(format!(
        "cd {DOCUMENTS}; grep -ohE 'examples/[[:alnum:]@./-]*[[:alnum:]]' README.md docs/*.md | sort -u"
    ));
    let packaged = machine.run(format!("cd {DOCUMENTS}; find examples policies/examples"));
    // An example in Rust is part of the source, which is not packaged.
    for path in named.lines().filter(|path| !path.ends_with(".rs")) {
        let is_packaged = packaged.lines().any(|file| file.ends_with(path));
        assert!(is_packaged, "{path} is not among:\n{packaged}");
    }
    assert!(named.contains("examples/systemd"), "{named}");
}

#[test]
fn a_member_of_the_group_needs_no_sudo_and_without_the_bit_each_sudoers_rule_will_do() {
    let machine = Machine::new();
    let job = machine.sh("id -un").by(Who::NoSudo).fenced("");
    job.run().exits(125).says("usermod -aG fence bob");
    machine.run(format!("USER=bob; {}", recipe("No password")));
    job.run().is_clean().prints_only("bob\n");

    machine.run("chmod u-s /usr/bin/fence-helper");
    for rule in [
        recipe("No password, without the package"),
        document("examples/sudoers"),
    ] {
        job.run().exits(125).says("NOPASSWD");
        machine.write("/etc/sudoers.d/fence", rule);
        machine.run("chmod 440 /etc/sudoers.d/*; visudo -c");
        job.run().is_clean().prints_only("bob\n");
        machine.run("rm /etc/sudoers.d/fence");
    }
    machine.run("chmod u+s /usr/bin/fence-helper; gpasswd --delete bob fence");
}

#[test]
fn an_agents_list_is_learned_trusted_and_enforced() {
    let machine = Machine::new();
    machine.serve("example.com");
    machine.write(
        "/usr/local/bin/my-agent",
        "#!/bin/sh\ncurl -fsS https://example.com/\n",
    );
    machine.run("chmod +x /usr/local/bin/my-agent");
    for script in [
        recipe("An unattended agent"),
        block("README.md", "Keep a list"),
    ] {
        let _ = std::fs::remove_file("fence.yaml");
        machine.sh("rm -rf ~/.local/state/fence").run().succeeds();
        let mut terminal = machine
            .command(["sh", "-ec", &script])
            .env("EDITOR", "true")
            .spawn_on_terminal();
        terminal.expect("[y/N]");
        terminal.type_line("y");
        terminal.expect("hello from example.com");
        terminal.wait().succeeds().prints("1 host reached");
    }
}

#[test]
fn the_desktop_example_allows_what_its_dialog_allows() {
    let machine = Machine::new();
    machine.serve("example.com");
    let dialog = "#!/bin/sh\ncase $* in *'Allow example.com '*) ;; *) exit 1;; esac\n";
    machine.write("/usr/local/bin/zenity", dialog);
    machine.run("chmod +x /usr/local/bin/zenity");
    let install = format!("install {DOCUMENTS}/examples/ask-desktop.py ask.py");
    machine.sh(install).run().succeeds();
    let job = machine.sh("curl -fsS https://example.com/ && ! getent hosts other.test");
    let run = job.fenced("--ask ./ask.py").run().succeeds();
    assert_eq!(run.receipt().policy.allow, ["example.com"]);
    machine.run("rm /usr/local/bin/zenity");
}

fn project_with_a_test(machine: &Machine, policy: &str) {
    machine.serve("example.com");
    machine.write(
        "Makefile",
        "test:\n\tcurl -fsS https://example.com/\n\t-test -z \"$(STRAY)\" || curl $(STRAY)\n",
    );
    machine.write(policy, "allow: [example.com:443]\n");
}

#[test]
fn the_ci_recipe_passes_a_clean_job_and_fails_one_that_strays() {
    let machine = Machine::new();
    project_with_a_test(&machine, "ci/fence.yaml");
    let job = machine.command(["sh", "-ec", &recipe("A CI job")]);
    job.run().succeeds();
    assert!(machine.read("receipt.md").contains("example.com"));
    job.env("STRAY", "other.test").run().exits(123);
}

#[test]
fn the_gitlab_job_takes_its_list_from_the_target_branch() {
    let machine = Machine::new();
    project_with_a_test(&machine, "fence.yaml");
    let branches = "git init -qb main && git add . && git -c user.name=test -c user.email=test@example.com commit -qm start
                    git remote add origin file://$PWD; echo 'allow: [example.com, other.test]' >fence.yaml";
    machine.sh(branches).run().succeeds();
    let pipeline: serde_json::Value =
        serde_saphyr::from_str(&document("examples/gitlab-ci.yml")).unwrap();
    let lines = pipeline["test"]["script"].as_array().unwrap().iter();
    let script = Vec::from_iter(lines.map(|line| line.as_str().unwrap())).join("\n");
    let job = machine
        .command(["bash", "-eo", "pipefail", "-c", &script])
        .env("CI_DEFAULT_BRANCH", "main");
    let job = job.env(
        "POLICY",
        pipeline["test"]["variables"]["POLICY"].as_str().unwrap(),
    );

    job.run().succeeds();
    job.env("STRAY", "other.test").run().exits(123);
    Receipt::read("fence-report/receipt.json").denial("other.test");
    assert!(
        machine
            .read("fence-report/index.html")
            .contains("other.test")
    );
}
