//! Every set of programs that a start can choose loads on this kernel.

use std::collections::BTreeMap;
use std::io::Write;

use fence_lab::*;

/// Half of what the verifier allows, so that a change which nears its limit fails here first.
const MAX_INSTRUCTIONS: u32 = 500_000;

#[test]
fn every_variant_loads_and_its_cost_is_printed() {
    let lab = Lab::new();
    std::fs::create_dir(lab.cgroup_root().join("app.service")).unwrap();
    let mut table = String::new();
    for mode in ["", "--audit"] {
        for mirrored in [false, true] {
            // A route through another interface is all that the programs depend on.
            let network = if mirrored { MIRRORED } else { "true" };
            let start = |name: &str, job, launcher: &str| {
                let script = format!(
                    r#"exec unshare -n sh -ec '/bin/ip link set lo up; {network}; exec {launcher} "$@"' sh "$@""#
                );
                (
                    format!("{name} {mode}{}", if mirrored { " mirrored" } else { "" }),
                    Job::by(&job, Who::Root).under(script),
                )
            };
            let run = |flags: &str| lab.sh("true").fenced(format!("-v {mode} {flags}"));
            let attach = |target: &str| {
                lab.fence(format!(
                    "attach -v {mode} {target} --receipt /tmp/attached.json"
                ))
            };
            let passing = "probe activate --at-once [::1]:8080 --";
            // `SUDO_UID` makes it a user's run, for which ports below 1024 stay closed.
            let as_user = || run("").env("SUDO_UID", ALICE.uid).in_directory("/");
            let starts = [
                start("user", as_user(), ""),
                start("user, socket", as_user(), passing),
                start("root", run(""), ""),
                start("root, socket", run(""), passing),
                start("attach", attach("--cgroup app.service"), ""),
                start("attach, by name", attach("--unit app"), ""),
                start("attach, host", attach("--host"), ""),
            ];
            for (name, job) in starts {
                let mut running = job.spawn();
                if name.starts_with("attach") {
                    running.expect_on_stderr("attached to");
                    running.signal(Signal::SIGTERM);
                }
                let costs = costs(&running.wait().succeeds());
                assert!(
                    ["egress", "name_check", "exec"]
                        .iter()
                        .all(|&name| costs.contains_key(name)),
                    "{name}: {costs:?}"
                );
                assert_eq!(costs.contains_key("passed_egress"), name.contains("socket"));
                assert!(
                    costs.values().all(|&cost| cost < MAX_INSTRUCTIONS),
                    "{name}: {costs:?}"
                );
                let each = Vec::from_iter(
                    costs
                        .iter()
                        .map(|(program, cost)| format!("{program} {cost}")),
                );
                table += &format!(
                    "{name}: {} in all; {}\n",
                    costs.values().sum::<u32>(),
                    each.join(", ")
                );
            }
        }
    }
    // Not `println!`, whose output a passing test would not show.
    write!(std::io::stdout(), "\nInstructions verified:\n{table}").unwrap();
}

const MIRRORED: &str =
    "/bin/ip link add loopback0 up type veth peer name windows; /bin/ip link set windows up
    echo 1 >/proc/sys/net/ipv4/conf/loopback0/route_localnet
    /bin/ip route add 127.0.0.1 dev loopback0 table 127
    /bin/ip rule add pref 2 lookup local; /bin/ip rule del pref 0; /bin/ip rule add pref 1 ipproto 17 lookup 127";

fn costs(run: &Output) -> BTreeMap<String, u32> {
    let cost = |line: &str| {
        let (program, rest) = line.split_once("verified ")?.1.split_once(" in ")?;
        Some((
            program.into(),
            rest.strip_suffix(" instructions")?.parse().ok()?,
        ))
    };
    run.stderr.lines().filter_map(cost).collect()
}
