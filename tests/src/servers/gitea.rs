//! A real Gitea, with Git LFS.

use std::net::{IpAddr, TcpStream};

use crate::{BOB, Job, Lab, Running, TOOLS_PATH, Who, eventually, spare};

const ADDRESS: IpAddr = spare(30);
const PORT: u16 = 3000;
const LOGIN: &str = "team:made-up-password";

/// It has one user, `team`. bob runs it.
pub struct Gitea<'lab> {
    lab: &'lab Lab,
    /// One that may read and write every repository.
    pub token: String,
    _server: Running,
}

impl<'lab> Gitea<'lab> {
    pub const HOST: &'static str = "gitea.test";
    pub const ADDRESS: IpAddr = ADDRESS;
    pub const URL: &'static str = "https://gitea.test:3000";

    pub fn start(lab: &'lab Lab) -> Self {
        let url = Self::URL;
        let pem = lab.certificate_file(Self::HOST);
        lab.dns().add(Self::HOST, [ADDRESS]);
        lab.write(
            format!("{}/gitea/custom/conf/app.ini", BOB.home),
            format!(
                "RUN_USER = bob
                 [server]
                 PROTOCOL = https
                 HTTP_ADDR = {ADDRESS}
                 HTTP_PORT = {PORT}
                 ROOT_URL = {url}/
                 LOCAL_ROOT_URL = https://{ADDRESS}:{PORT}/
                 CERT_FILE = {pem}
                 KEY_FILE = {pem}
                 DISABLE_SSH = true
                 LFS_START_SERVER = true
                 [database]
                 DB_TYPE = sqlite3
                 [security]
                 INSTALL_LOCK = true
                 [log]
                 LEVEL = Error"
            ),
        );
        let (user, password) = LOGIN.split_once(':').expect("it has both");
        let setup = format!(
            "gitea migrate >&2
             gitea admin user create --username {user} --password {password} --email team@example.com >&2
             gitea admin user generate-access-token --username {user} --scopes all --raw"
        );
        let setup = as_bob(lab, &setup).run().succeeds();
        let server = as_bob(lab, "exec gitea web").spawn();
        eventually("Gitea listens", || {
            TcpStream::connect((ADDRESS, PORT)).is_ok()
        });
        Self {
            lab,
            token: setup.stdout.trim().into(),
            _server: server,
        }
    }

    /// Makes a private repository with one commit on `main`. Returns its URL.
    pub fn create(&self, name: &str) -> String {
        let body = format!(r#"{{"name":"{name}","private":true,"auto_init":true}}"#);
        self.api("user/repos", &["--json", &body]);
        format!("{}/team/{name}", Self::URL)
    }

    /// The answer of its API, to curl with `options`.
    pub fn api(&self, path: &str, options: &[&str]) -> serde_json::Value {
        let url = format!("{}/api/v1/{path}", Self::URL);
        let curl = self.lab.command(["curl", "-fsS", "--user", LOGIN, &url]);
        serde_json::from_str(&curl.args(options).run().succeeds().stdout).expect("it is JSON")
    }
}

fn as_bob<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    let job = lab.command(["sh", "-ec", script]).by(Who::NoSudo);
    job.env("PATH", TOOLS_PATH)
        .on_far_side()
        .env("GITEA_WORK_DIR", format!("{}/gitea", BOB.home))
}
