//! The rules that need no vendor. The lab has the tests of renewals.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};

use super::*;
use crate::sandbox::agents::sessions::Project;

const ONE_ACCOUNT: &str =
    "keys = ['account', 'token']\naccount = ['account.id']\ntokens = ['token']";
const BY_PROVIDER: &str = "keys = ['*.key']\nfixed = ['*.key']";

struct Offline;

impl Transport for Offline {
    fn is_listed(&self, _: &str) -> bool {
        false
    }

    fn post_json(&self, _: &str, _: &str, _: String) -> anyhow::Result<Reply> {
        anyhow::bail!("offline")
    }
}

struct Files {
    real: PathBuf,
    copy: PathBuf,
    spec: &'static str,
    top: tempfile::TempDir,
}

impl Files {
    fn new(spec: &'static str, real: &str) -> Self {
        let top = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        fs::write(top.path().join("real"), real).unwrap();
        Self {
            real: top.path().join("real"),
            copy: top.path().join("copy"),
            spec,
            top,
        }
    }

    fn start(&self) -> SignIn {
        let file = SignInFile {
            real: self.real.clone(),
            copy: self.copy.clone(),
            base: self.top.path().join("base"),
            unsaved_base: None.into(),
            spec: toml::from_str(self.spec).unwrap(),
            key_filter: Rc::new(|_| None),
            is_covered: false,
            project: Project::at(
                self.top.path(),
                &fence_core::policy::Context::without_files(Default::default()),
            ),
        };
        SignIn::start(vec![file], Renewals::new(Vec::new(), Rc::new(Offline))).unwrap()
    }
}

fn json(path: &Path) -> Value {
    jsonc_parser::parse_to_serde_value(&fs::read_to_string(path).unwrap(), &Default::default())
        .unwrap()
}

#[test]
fn only_listed_keys_reach_the_user_whose_comments_stay() {
    let files = Files::new(BY_PROVIDER, "{\n  // mine\n  \"theme\": \"dark\"\n}");
    let mut sign_in = files.start();
    let forged = "a\\\", \"hooks\": \"x";
    let job =
        json!({"hooks": ["x"], "a": {"key": forged, "run": "x"}, "https://b.test": {"key": 2}});
    fs::write(&files.copy, job.to_string()).unwrap();
    sign_in.sync().unwrap();
    assert_eq!(
        json(&files.real),
        json!({"theme": "dark", "a": {"key": forged}})
    );
    assert!(fs::read_to_string(&files.real).unwrap().contains("// mine"));
}

#[test]
fn the_users_changes_reach_the_job_and_win() {
    let files = Files::new(ONE_ACCOUNT, r#"{"token": 1}"#);
    let mut sign_in = files.start();
    fs::write(&files.copy, r#"{"token": 2, "trusted": true}"#).unwrap();
    fs::write(&files.real, r#"{"token": 3, "theme": "dark"}"#).unwrap();
    sign_in.sync().unwrap();
    assert_eq!(
        json(&files.copy),
        json!({"token": 3, "theme": "dark", "trusted": true})
    );
    fs::remove_file(&files.real).unwrap();
    sign_in.sync().unwrap();
    assert!(!files.copy.exists() && !files.real.exists());
}

#[test]
fn a_key_that_was_turned_on_for_a_route_reaches_the_user_only_with_a_sign_in() {
    let spec =
        "keys = ['account', 'welcomed']\naccount = ['account.id']\nwith_route.URL = 'welcomed'";
    let files = Files::new(spec, "{}");
    files.start().files[0].turn_on("welcomed").unwrap();
    let mut later_run = files.start();
    later_run.sync().unwrap();
    assert_eq!(json(&files.real), json!({}));

    let signed_in = json!({"account": {"id": "me"}, "welcomed": true});
    fs::write(&files.copy, signed_in.to_string()).unwrap();
    later_run.sync().unwrap();
    assert_eq!(json(&files.real), signed_in);
}

#[test]
fn a_half_written_copy_changes_nothing() {
    for half in ["", "{\"tok"] {
        let files = Files::new(ONE_ACCOUNT, r#"{"token": 1}"#);
        let mut sign_in = files.start();
        fs::write(&files.copy, half).unwrap();
        sign_in.sync().unwrap_err();
        files.start();
        assert_eq!(json(&files.real), json!({"token": 1}));
        assert_eq!(json(&files.copy), json!({"token": 1}));
    }
}

#[test]
fn signing_out_first_does_not_make_another_account_a_first_sign_in() {
    let mine = json!({"account": {"id": "me"}, "token": 1});
    let files = Files::new(ONE_ACCOUNT, &mine.to_string());
    let mut sign_in = files.start();
    for step in [json!({}), json!({"account": {"id": "them"}, "token": 2})] {
        fs::write(&files.copy, step.to_string()).unwrap();
        sign_in.sync().unwrap();
        assert_eq!(json(&files.copy), step);
    }
    assert!(sign_in.finish().unwrap()[0].contains("another account"));
    assert_eq!(json(&files.real), mine);
    assert_eq!(json(&files.copy), mine);
}

#[test]
fn a_first_sign_in_is_the_jobs_to_change_until_the_user_makes_one() {
    let files = Files::new(BY_PROVIDER, r#"{"a": {"key": "mine"}}"#);
    let mut sign_in = files.start();
    let mut save = |path: &Path, a: &str, b: &str| {
        fs::write(path, json!({"a": {"key": a}, "b": {"key": b}}).to_string()).unwrap();
        sign_in.sync().unwrap();
        let real = json(&files.real);
        assert_eq!(real["a"]["key"], "mine");
        real["b"]["key"].clone()
    };
    assert_eq!(save(&files.copy, "theirs", "first"), "first");
    assert_eq!(save(&files.copy, "theirs", "second"), "second");
    assert_eq!(save(&files.real, "mine", "users"), "users");
    assert_eq!(save(&files.copy, "theirs", "third"), "users");
}
