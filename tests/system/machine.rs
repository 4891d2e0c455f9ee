//! What the tests do to the machine, and the documents that they take their recipes from.

use std::fs;
use std::ops::Deref;
use std::process::Command;

use fence_lab::*;

/// Where the package puts the manual and the examples.
pub const DOCUMENTS: &str = "/usr/share/doc/fence";

/// Removes all that a test or a recipe installs.
const CLEAN_UP: &str = "
    cd /etc/systemd/system
    systemctl stop app.socket app.service 'app@*' 'fence-attach@*' 'fenced*.slice' fence-host.service fence-host-audit.service
    for name in host app; do fence detach $name; done
    rm -rf app* fence-attach* fence-host* *.wants/fence-host* gitlab-runner* /etc/default/fence-host /var/lib/fence /etc/fence-host.yaml /etc/app /var/log/fence* /var/log/app* /etc/logrotate.d/fence /etc/sudoers.d/fence
    systemctl daemon-reload; systemctl reset-failed";

/// The lab, with the machine's units and settings put back when it is dropped.
pub struct Machine {
    lab: Lab,
    has_units: std::cell::Cell<bool>,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            lab: Lab::on_this_system(),
            has_units: false.into(),
        }
    }

    /// A script for root that stops at its first failure.
    pub fn root(&self, script: impl AsRef<str>) -> Job<'_> {
        self.command(["sh", "-ec", script.as_ref()]).by(Who::Root)
    }

    /// Runs such a script, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, script: impl AsRef<str>) -> String {
        self.root(script).run().succeeds().stdout.trim().into()
    }

    /// Installs `/usr/bin/app` and its user, for the units of a test.
    pub fn install_app(&self) {
        self.has_units.set(true);
        self.write("/usr/bin/app", include_str!("app.py"));
        self.run("chmod +x /usr/bin/app; id app 2>/dev/null || useradd --system app");
    }

    pub fn install_unit(&self, name: &str, text: &str) {
        self.has_units.set(true);
        self.write(format!("/etc/systemd/system/{name}"), text);
        self.run("systemctl daemon-reload");
    }

    pub fn property(&self, unit: &str, name: &str) -> String {
        self.run(format!("systemctl show --value --property {name} {unit}"))
    }

    /// Serves `name` over HTTP and HTTPS at the lab's listed address.
    pub fn serve(&self, name: &str) {
        self.dns().add(name, [ALLOWED]);
        self.http((ALLOWED, 80));
        self.https((ALLOWED, 443), &[name]);
    }
}

impl Deref for Machine {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let sh = |script| {
            Command::new("sh")
                .args(["-c", script])
                .output()
                .expect("run sh")
        };
        if std::thread::panicking() {
            let journal = sh("journalctl --no-pager --lines 15 --output cat").stdout;
            eprintln!("{}", String::from_utf8_lossy(&journal));
            // A fence that the test leaves on the host would fail every later test.
            sh("for run in $(fence ps | awk 'NR > 1 { print $1 }'); do fence detach $run; done");
        }
        if self.has_units.get() {
            sh(CLEAN_UP);
        }
    }
}

pub fn document(path: &str) -> String {
    fs::read_to_string(format!("{DOCUMENTS}/{path}")).expect("the package has the document")
}

/// The only block of commands under `heading`, in the package's copy of `page`.
pub fn block(page: &str, heading: &str) -> String {
    let [only] = manual::under(&document(page), heading);
    only
}

pub fn recipe(heading: &str) -> String {
    block("docs/recipes.md", heading)
}
