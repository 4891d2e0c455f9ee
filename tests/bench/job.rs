//! A real job under each wrapper: `git clone`, and then `npm ci` from a mock registry.

use anyhow::Result;
use fence_lab::servers::Gitea;
use fence_lab::{Lab, Who};

use crate::client::Task;
use crate::contender::{Client, Wrapper, take_turns};
use crate::speed::timings;
use crate::stage::{NODE, WEB};
use crate::table::Table;

const PACKAGES: usize = 200;

pub fn clone_and_install(lab: &Lab, gitea: &Gitea) -> Result<Table> {
    let job = publish(lab, gitea, "app");
    let check = format!("{}; rm -rf app", check());
    let jobs =
        Wrapper::all().map(|wrapper| Task::Start(wrapper.around(&["sh", "-ec", &job])).times(1));
    let check = Task::Start(Wrapper::none().around(&["sh", "-ec", &check])).times(1);
    let mut shell = Client::spawn(lab, &Wrapper::none());
    let medians = take_turns(jobs.len(), 12, |turn| {
        let seconds = shell.time(&jobs[turn])?;
        shell.time(&check).map(|_| seconds)
    })?;
    shell.finish();
    Ok(timings(&label(), &medians, 1.03))
}

/// Puts the packages in the registry, and a project that needs them in the repository `name`. Returns
/// the script that clones it to `app`, and installs them there.
pub fn publish(lab: &Lab, gitea: &Gitea, name: &str) -> String {
    let url = gitea
        .create(name)
        .replace("//", &format!("//team:{}@", gitea.token));
    let registry = [
        "python3",
        "-c",
        include_str!("registry.py"),
        &PACKAGES.to_string(),
        &format!("https://{WEB}"),
    ];
    lab.command(registry)
        .by(Who::Root)
        .in_directory("/srv/www")
        .run()
        .succeeds();
    let fill = format!(
        "git clone -q {url} seed; cd seed; cp -r /srv/www/app/. .; git add -A
        git -c user.name=test -c user.email=test@example.com commit -qm app; git push -q; cd ..; rm -rf seed"
    );
    lab.command(["sh", "-ec", &fill]).run().succeeds();

    format!(
        "export PATH={NODE}/bin:$PATH NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt
        git clone -q {url} app; cd app; npm ci --silent --no-audit --no-fund --no-update-notifier --cache .cache"
    )
}

/// A script that fails unless every package is installed.
pub fn check() -> String {
    format!("test $(ls app/node_modules | wc -l) = {PACKAGES}")
}

pub fn label() -> String {
    format!("`git clone` and `npm ci` of {PACKAGES} packages")
}
