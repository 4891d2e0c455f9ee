//! The GitHub action with a `run` input, started as a runner starts it. The system lab has the rest.

use fence_lab::receipt::Receipt;
use fence_lab::servers::files;
use fence_lab::*;

const WORK: &str = "/home/alice/work";

/// A runner's directories, and a repository whose branches each allow another host.
fn runner() -> Lab {
    let lab = Lab::new();
    lab.install_action(format!("{WORK}/actions/fence"));
    lab.sh(format!(
        r#"set -e; cd {WORK}; mkdir -p temp/commands tools/node; touch temp/commands/output temp/commands/state
        git init --quiet --initial-branch main server/app && cd server/app
        for pair in main:allowed release:other pull:pull; do
            git checkout --quiet -B ${{pair%:*}}
            echo "allow: [${{pair#*:}}.test]" >fence.yaml && touch ${{pair%:*}}.yaml && git add .
            git -c user.name=t -c user.email=t@example.com commit --quiet --message t
        done
        git clone --quiet . ~/project/checkout && git checkout --quiet main"#
    ))
    .run()
    .succeeds();
    lab
}

fn step<'a>(lab: &'a Lab, entry: &str, inputs: &[(&str, &str)]) -> Job<'a> {
    // Through `env`, since a shell drops variables with a hyphen in their name.
    let inputs = [("fence-path", FENCE), ("token", "s3cr3t")]
        .iter()
        .chain(inputs);
    let variables = inputs.map(|(name, value)| format!("INPUT_{}={value}", name.to_uppercase()));
    let node = [
        "node".into(),
        format!("{WORK}/actions/fence/action/{entry}.mjs"),
    ];
    lab.command(["env".into()].into_iter().chain(variables).chain(node))
        .in_directory(ALICE.project().join("checkout"))
        .env("RUNNER_TEMP", format!("{WORK}/temp"))
        .env("RUNNER_TOOL_CACHE", format!("{WORK}/tools"))
        .env("GITHUB_OUTPUT", format!("{WORK}/temp/commands/output"))
        .env("GITHUB_STATE", format!("{WORK}/temp/commands/state"))
        .env("GITHUB_REPOSITORY", "app")
        .env("GITHUB_SERVER_URL", format!("file://{WORK}/server"))
}

/// The last value that a step gave this output.
fn output(lab: &Lab, name: &str) -> String {
    let text = lab.read(format!("{WORK}/temp/commands/output"));
    let value = text
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix(&format!("{name}=")));
    value
        .unwrap_or_else(|| panic!("no {name} in {text}"))
        .into()
}

#[test]
fn the_script_is_fenced_and_its_outputs_cannot_replace_the_actions() {
    let lab = runner();
    lab.tcp((ALLOWED, 7000));
    let script = "probe tcp allowed.test:7000\n! probe resolve other.test\npwd\n\
                  printf 'receipt=/forged\\ntext<<END\\none\\ntwo\\nEND\\n' >>\"$GITHUB_OUTPUT\"";
    let inputs = [
        ("run", script),
        (
            "allow",
            "# a comment\r\n  { host: allowed.test, ports: [7000] }\n--audit",
        ),
        ("fail-on-deny", "TRUE"),
        ("working-directory", ".."),
    ];
    step(&lab, "main", &inputs)
        .run()
        .exits(123)
        .prints("knock")
        .prints("/home/alice/project\n");
    assert_eq!(
        Receipt::read(output(&lab, "receipt"))
            .denial("other.test")
            .command[0],
        "probe"
    );
    assert!(lab.read(output(&lab, "events")).contains("other.test"));
    assert_eq!(
        output(&lab, "outputs"),
        r#"{"receipt":"/forged","text":"one\ntwo"}"#
    );
    step(&lab, "main", &[("run", "false | true")])
        .run()
        .exits(1);
}

#[test]
fn the_policy_is_the_base_branchs_and_the_script_gets_no_token() {
    let lab = runner();
    for (base, expected) in [("release", "other.test"), ("", "allowed.test")] {
        let step = step(&lab, "main", &[("run", "env"), ("policy", "./fence.yaml")]);
        let run = step
            .env("GITHUB_BASE_REF", base)
            .env("ACTIONS_RUNTIME_TOKEN", "s3cr3t")
            .env("ACTIONS_RESULTS_URL", "https://results.test/")
            .env("ACTIONS_CACHE_URL", "https://cache.test/")
            .run()
            .succeeds()
            .prints("GITHUB_OUTPUT=");
        for hidden in ["s3cr3t", "INPUT_", "ACTIONS_"] {
            assert!(!run.stdout.contains(hidden), "{run}");
        }
        assert_eq!(
            Receipt::read(output(&lab, "receipt")).policy.allow,
            [expected]
        );
    }
}

#[test]
fn a_mistake_stops_the_step_before_anything_runs() {
    let lab = runner();
    for (base, input, cause) in [
        ("main", ("policy", "pull.yaml"), "not on the base branch"),
        (
            "gone",
            ("policy", "fence.yaml"),
            "cannot fetch the base branch",
        ),
        ("main", ("fail-on-deny", "yes"), "must be true or false"),
        ("main", ("egress-policy", "deny"), "must be audit or block"),
        ("main", ("lockdown", "true"), "for the whole job"),
        ("main", ("allow", "$(id)"), "$(id)"),
        ("main", ("working-directory", "missing"), "cannot enter"),
        ("main", ("fence-path", "/missing"), "names no program"),
        ("main", ("fence-path", "false"), "older than this action"),
    ] {
        let step = step(&lab, "main", &[("run", "echo ran"), input]);
        let run = step.env("GITHUB_BASE_REF", base).run();
        run.exits(125)
            .prints_only("")
            .says("::error title=fence::")
            .says(cause);
    }
    step(&lab, "main", &[("files", "workspace")])
        .run()
        .exits(125)
        .says("which is empty");
}

#[test]
fn harden_runners_inputs_keep_their_meaning() {
    let lab = runner();
    let endpoints = (
        "allowed-endpoints",
        "allowed.test *.other.test:80\nthird.test\n",
    );
    for (policy, mode) in [("block", "enforce"), ("audit", "audit")] {
        step(
            &lab,
            "main",
            &[("run", "true"), ("egress-policy", policy), endpoints],
        )
        .run()
        .succeeds();
        let receipt = Receipt::read(output(&lab, "receipt"));
        assert_eq!(receipt.mode, mode);
        for rule in [
            "allowed.test:443",
            "*.other.test:80",
            "third.test:443",
            "*.actions.githubusercontent.com:443",
            "codeload.github.com:443",
        ] {
            assert!(
                receipt.policy.allow.contains(&rule.into()),
                "{:?}",
                receipt.policy.allow
            );
        }
    }
}

#[test]
fn a_workspace_script_can_use_the_runners_directories_but_leaves_no_tool_behind() {
    let lab = runner();
    let script = format!(
        r#"echo a >"$RUNNER_TEMP/kept"; echo b >"$RUNNER_TOOL_CACHE/node/tool"; cat "$RUNNER_TOOL_CACHE/node/tool"
        echo c >{WORK}/server/named; ! touch {WORK}/other"#
    );
    let write = format!("{WORK}/server");
    let inputs = [
        ("run", script.as_str()),
        ("files", "workspace"),
        ("write", &write),
    ];
    step(&lab, "main", &inputs)
        .run()
        .succeeds()
        .prints_only("b\n");
    assert_eq!(
        lab.read(format!("{WORK}/temp/kept")) + &lab.read(format!("{WORK}/server/named")),
        "a\nc\n"
    );
    assert!(!std::fs::exists(format!("{WORK}/tools/node/tool")).unwrap());
}

#[test]
fn a_script_cannot_have_the_post_step_run_its_code() {
    let lab = runner();
    for file in [
        "$GITHUB_STATE".into(),
        "$0".into(),
        format!("{WORK}/actions/fence/action/post.mjs"),
    ] {
        let script = format!(r#"echo >>"{file}""#);
        step(&lab, "main", &[("run", &script)])
            .run()
            .exits(1)
            .says("Read-only");
    }
    let post = step(&lab, "post", &[("run", "true")]).env("STATE_binary", "echo");
    post.run().succeeds().prints_only("");
}

#[test]
fn a_released_binary_runs_only_if_it_has_the_pinned_checksum() {
    use std::env::consts::ARCH;
    let lab = runner();
    lab.http_with((ALLOWED, 80), files("/home/alice/releases"));
    let other = if ARCH == "x86_64" {
        "aarch64"
    } else {
        "x86_64"
    };
    let publish = |word: &str| {
        format!(
            r#"set -e; mkdir -p ~/releases/fence-1/bin; cd ~/releases
            printf '#!/bin/sh\necho {word}\nexec {FENCE} "$@"\n' >fence-1/bin/fence; chmod +x fence-1/bin/fence
            tar -czf fence-1-{ARCH}.tar.gz fence-1; echo other >fence-1-{other}.tar.gz"#
        )
    };
    let pin =
        format!("sh {WORK}/actions/fence/action/pin.sh http://allowed.test ~/releases/*.tar.gz");
    lab.sh(format!("{}; {pin}", publish("released")))
        .run()
        .succeeds();
    let step = step(&lab, "main", &[("run", "echo ran"), ("fence-path", "")]);
    step.run().succeeds().prints_only("released\nran\n");
    lab.sh(publish("replaced")).run().succeeds();
    step.run()
        .exits(125)
        .prints_only("")
        .says("does not have the checksum");
    lab.sh("rm ~/releases/*.tar.gz").run().succeeds();
    step.run().exits(125).says("Cannot download");
}

#[test]
fn a_cancelled_step_passes_the_signal_to_its_script() {
    let lab = runner();
    let mut step = step(
        &lab,
        "main",
        &[("run", "trap 'exit 7' INT; echo started; sleep 60 & wait")],
    )
    .spawn();
    step.expect("started");
    step.signal(Signal::SIGINT);
    step.wait().exits(7);
}

#[test]
fn a_host_that_the_base_branchs_baseline_lacks_fails_the_step_even_in_an_audit() {
    let lab = runner();
    let _servers = [ALLOWED, OTHER].map(|address| lab.tcp((address, 7000)));
    let usual = "probe tcp allowed.test:7000";
    let more = "probe tcp other.test:7000";
    // The pull request has put the new host into its own copy of the baseline.
    lab.sh(format!(
        "set -e; cd {WORK}/server/app; mkdir -p ci/usual ~/project/checkout/ci/usual
         fence run --audit --receipt ci/usual/run.json -- {usual}
         fence run --audit --receipt ~/project/checkout/ci/usual/run.json -- {more}
         git add .; git -c user.name=t -c user.email=t@example.com commit --quiet --message t"
    ))
    .run()
    .succeeds();
    let summary = format!("{WORK}/temp/summary");
    let run = |script: &str, baseline| {
        let inputs = [("run", script), ("audit", "true"), ("baseline", baseline)];
        step(&lab, "main", &inputs)
            .env("GITHUB_STEP_SUMMARY", &summary)
            .run()
    };
    run(usual, "./ci/usual/").succeeds().says("0 new targets");
    run(more, "ci/usual/run.json")
        .exits(1)
        .says("::error title=fence::other.test:7000 is not in the baseline. By: probe tcp");
    assert!(
        lab.read(&summary)
            .contains("## fence: 1 new target and 1 gone")
    );
    run(&format!("{more}; exit 7"), "ci/usual").exits(7);
    run(more, "/home/alice/project/checkout/ci/usual").succeeds();
    run("echo ran", "ci/missing")
        .exits(125)
        .says("not on the base branch")
        .prints_only("");
}

#[test]
fn the_policy_and_the_baseline_come_from_one_fetch() {
    let lab = runner();
    lab.sh(format!(
        r#"set -e; cd {WORK}/server/app; fence run --receipt usual.json -- true
        git add .; git -c user.name=t -c user.email=t@example.com commit --quiet --message t
        printf '#!/bin/sh\necho fetch >>/tmp/fetches; exec "$@"\n' >~/count; chmod +x ~/count
        git config --global uploadpack.packObjectsHook ~/count"#
    ))
    .run()
    .succeeds();
    let inputs = [
        ("run", "true"),
        ("policy", "fence.yaml"),
        ("baseline", "usual.json"),
    ];
    step(&lab, "main", &inputs)
        .run()
        .succeeds()
        .says("0 new targets");
    assert_eq!(
        Receipt::read(output(&lab, "receipt")).policy.allow,
        ["allowed.test"]
    );
    assert_eq!(lab.read("/tmp/fetches"), "fetch\n");
}

#[test]
fn a_job_without_sudo_is_told_so() {
    let lab = runner();
    lab.write("/etc/sudoers", "");
    // A guard that started would change settings of the kernel, which the lab shares with its host.
    lab.sh("sudo -n true").run().fails();
    let refused = step(&lab, "main", &[]).run().exits(125);
    refused.says("takes a user who may sudo without a password");
}
