//! The job writes its own version of the home's dot-directories. Caches and state last, and any other
//! change is named.

use fence_lab::servers::{CA_FILE, files};
use fence_lab::*;

use super::caches::{HOME_FILES, NPM_PACKAGE, put_state_on_an_overlay};
use super::*;

const NO_OVERLAY: &str = "the kernel allows no overlay";

/// Runs `test` in a lab in which the kernel allows the overlay, and in one in which it does not.
fn with_and_without_overlay(test: impl Fn(&Lab)) {
    test(&Lab::new());
    let lab = Lab::new();
    put_state_on_an_overlay(&lab);
    lab.sh("true").fenced("").run().succeeds().says(NO_OVERLAY);
    test(&lab);
}

fn home_files(lab: &Lab) -> String {
    lab.sh(HOME_FILES).run().stdout
}

#[track_caller]
fn names_nothing(run: Output) -> Output {
    assert!(!run.stderr.contains("version of"), "{run}");
    assert!(held(&run).is_empty(), "{run}");
    run
}

#[test]
fn a_tool_that_fence_has_never_heard_of_keeps_its_state() {
    const EACH: &str = "for d in ~/.newtool ~/.local/state/newtool ~/.config/newtool ~/.local/share/newtool ~/.cache/newtool";
    with_and_without_overlay(|lab| {
        for who in BOTH {
            let job = |script: &str| strict(lab, &format!("{EACH}; do {script}; done")).by(who);
            let write = job("mkdir -p $d; echo works | tee $d/file");
            let run = write.fenced("-q").run().prints_only(&"works\n".repeat(5));
            assert_eq!(run.stderr, "");
            let read = job("cat $d/file").fenced("").run();
            names_nothing(read).prints_only(&"works\n".repeat(5));

            let in_copy = job("cat $d/file").fenced("--files copy").run();
            names_nothing(in_copy).prints_only(&"works\n".repeat(5));

            let absent = job("test ! -e $d");
            absent.run().succeeds();
            prepare(lab, who, "mkdir ~/other");
            let other = format!("{}/other", who.account().home);
            absent.in_directory(other).fenced("").run().succeeds();
        }
    });
}

#[test]
fn a_change_to_settings_is_named_and_lasts_one_run() {
    let lab = Lab::new();
    let setup = "cd; mkdir -p .config/tool .tool/cache .cargo .tool/gone; seq 50000 >.large
        echo mine | tee .bashrc .config/tool/settings .tool/settings .tool/cache/a .cargo/config.toml .removed .touched >.tool/gone/a";
    prepare(&lab, Who::User, setup);
    let before = home_files(&lab);
    let script = "cd; mkdir -p .config/git .local/bin .ssh; touch .touched; echo kept | tee .tool/cache/a >.tool/new
        for file in .bashrc .cargo/config.toml .config/git/config .config/tool/more .config/tool/settings .local/bin/git .tool/settings report
        do echo planted >>$file; done; tail -n2 .bashrc";
    let run = strict(&lab, script).fenced("-q").run().succeeds();
    assert_eq!(
        held(
            &run.prints_only("mine\nplanted\n")
                .says("/home/alice/.bashrc")
        )
        .join(" "),
        ".bashrc .cargo/config.toml .config/git/config .config/tool/more .config/tool/settings .local/bin/git .tool/settings report"
    );
    let remove =
        "cd; echo planted >>.large; test $(wc -l <.large) = 50001; rm -r .removed .tool/gone";
    let run = strict(&lab, remove).fenced("").run().succeeds();
    run.says("/.large").says("/.removed").says("/.tool/gone");
    assert_eq!(home_files(&lab), before);

    lab.write("../.touched", "edited\n");
    let look = "cd; ! grep -rs planted --exclude-dir=fence . && cat .removed .tool/gone/a .touched .tool/cache/a .tool/new";
    names_nothing(lab.sh(look).fenced("").run()).prints_only("mine\nmine\nedited\nkept\nkept\n");
}

#[test]
fn a_change_to_settings_is_applied_only_when_named_and_never_over_the_users_edit() {
    for mode in ["workspace", "copy"] {
        let lab = Lab::new();
        prepare(
            &lab,
            Who::User,
            "cd; echo mine | tee .bashrc .gitconfig-a .npmrc >.profile",
        );
        let script = "cd; mkdir -p .local/bin; echo jobs | tee -a .bashrc .local/bin/tool .npmrc .profile; rm .gitconfig-a; echo up; read go";
        let mut job = strict(&lab, script)
            .fenced(format!("--files {mode}"))
            .spawn();
        job.expect("up\n");
        prepare(&lab, Who::User, "echo later >>~/.profile");
        job.send("\n");
        job.wait().succeeds().says("fence diff");
        lab.fence("diff").run().succeeds().prints("+jobs");

        lab.fence("apply").run().succeeds();
        assert_eq!(lab.read("../.bashrc"), "mine\n");
        lab.fence("apply -- /home/alice/.profile").run().exits(1);
        let named =
            "cd ~/project; fence apply -- ~/.bashrc ~/.local/bin/tool ~/.npmrc ~/.gitconfig-a";
        prepare(&lab, Who::User, named);
        let read = strict(
            &lab,
            "cd; cat .bashrc .local/bin/tool .npmrc .profile; test ! -e .gitconfig-a; stat -c %a .npmrc",
        );
        read.run()
            .succeeds()
            .prints_only("mine\njobs\njobs\nmine\njobs\nmine\nlater\n644\n");
    }
}

#[test]
fn what_a_killed_run_planted_does_not_reach_the_next() {
    let lab = Lab::new();
    let script = "mkdir ~/.tool; echo planted | tee ~/.tool/state >~/.bashrc; echo up; read go";
    let mut job = strict(&lab, script).fenced("").spawn();
    job.expect("up\n");
    kill_all(&lab, job);
    let look = strict(&lab, "test ! -e ~/.bashrc; cat ~/.tool/state")
        .fenced("")
        .run();
    look.succeeds()
        .prints_only("planted\n")
        .says("/home/alice/.bashrc");
}

#[test]
fn a_planted_file_is_named_with_no_overlay_too() {
    with_and_without_overlay(|lab| {
        lab.write("../.profile", "# mine\n");
        let plant = "echo planted | tee -a ~/.profile ~/.zshenv; ln -s ~/project ~/.ssh";
        let run = strict(lab, plant).fenced("").run().succeeds();
        assert_eq!(held(&run), [".profile", ".ssh", ".zshenv"]);
        let look = strict(lab, "cat ~/.profile; test ! -e ~/.zshenv -a ! -e ~/.ssh");
        look.run().succeeds().prints_only("# mine\n");
        names_nothing(look.fenced("").run().succeeds()).prints_only("# mine\n");
    });
}

#[test]
fn the_users_own_files_take_the_place_of_a_jobs_state() {
    let lab = Lab::new();
    let write = "mkdir ~/.tool ~/.npm; echo jobs | tee ~/.tool/settings >~/.npm/a";
    names_nothing(strict(&lab, write).fenced("").run().succeeds());
    let own = "mkdir ~/.tool ~/.npm; echo mine | tee ~/.tool/settings ~/.tool/more >~/.npm/b";
    prepare(&lab, Who::User, own);
    let read = strict(&lab, "cat ~/.tool/* ~/.npm/*").fenced("").run();
    read.prints_only("mine\nmine\njobs\nmine\n");
}

#[test]
fn what_is_no_dot_directory_stays_read_only_and_so_does_all_in_read_only_mode() {
    with_and_without_overlay(|lab| {
        prepare(
            lab,
            Who::User,
            "cd; mkdir notes .tool; touch list; git init -q",
        );
        let attempts = ["touch ~/notes/a", "echo >>~/list", "touch ~/.git/a"];
        work_only_unfenced(lab, Who::User, WORKSPACE, &attempts);
        let attempts = ["touch ~/.tool/a", "mkdir ~/.new"];
        work_only_unfenced(lab, Who::User, "--files read-only", &attempts);
        let find = strict(lab, "cd ~/notes; git rev-parse --show-toplevel");
        find.fenced("").run().prints_only("/home/alice\n");
    });
}

#[test]
fn symlinked_mounted_and_moved_directories_are_the_jobs_too() {
    let lab = Lab::new();
    let mounts = "mkdir -p /srv/data /srv/tool /srv/run /home/alice/.cache/volume /home/alice/.mounted
        for d in .cache/volume .mounted; do mount -t tmpfs none /home/alice/$d; echo mine >/home/alice/$d/old; done
        chown -R alice /srv/data /srv/tool /srv/run /home/alice";
    prepare(&lab, Who::Root, mounts);
    let links = "cd; mkdir -p dotfiles/config; ln -s dotfiles/config .config; ln -s /srv/tool .tool
        echo mine | tee dotfiles/rc .config/old /srv/tool/old >/srv/data/old; ln -s dotfiles/rc .rc";
    prepare(&lab, Who::User, links);
    let job = |script: &str| {
        let each = "for d in ~/.config ~/.tool /srv/data ~/.cache/volume ~/.mounted";
        strict(&lab, &format!("{each}; do {script}; done"))
            .env("XDG_DATA_HOME", "/srv/data")
            .env("XDG_RUNTIME_DIR", "/srv/run")
    };
    let write = job("cat $d/old; mkdir $d/new; cp ~/.rc $d/new/file; touch /srv/run/socket");
    names_nothing(write.fenced("").run().succeeds()).prints_only(&"mine\n".repeat(5));
    let read = job("cat $d/new/file; test ! -e /srv/run/socket");
    read.fenced("").run().prints_only(&"mine\n".repeat(5));
    job("test ! -e $d/new").run().succeeds();
}

#[test]
fn rules_and_a_project_in_a_dot_directory_hold_whatever_an_earlier_job_left() {
    with_and_without_overlay(|lab| {
        let setup = "mkdir -p ~/.cache/pip/{app,open,closed}; cd ~/.cache/pip; echo mine | tee secret >closed/file";
        lab.command(["bash", "-ec", setup]).run().succeeds();
        let job = |script| strict(lab, script).in_directory("/home/alice/.cache/pip/app");
        lab.sh("rm -rf ~/.cache/pip; ln -s /tmp ~/.cache/pip")
            .fenced("")
            .run()
            .succeeds();

        let flags =
            "--write ~/.cache/pip/open --read-only ~/.cache/pip/closed --hide ~/.cache/pip/secret";
        let script = "cd ~/.cache/pip; touch open/$$; cat secret closed/file; ! touch closed/new";
        strict(lab, script)
            .fenced(flags)
            .run()
            .succeeds()
            .prints_only("mine\n");
        job("touch made").fenced("").run().succeeds();
        job("test -e made; rm ../open/*").run().succeeds();
    });
}

#[test]
fn a_login_saved_during_the_run_stays_out_under_any_name_and_in_a_new_directory() {
    with_and_without_overlay(|lab| {
        prepare(lab, Who::User, "mkdir -p ~/.ssh ~/.cache");
        let script = "cd; for path in .aws .vault-token .cache/huggingface; do mkdir $path; rmdir $path; done
            echo up; read go; grep -rsa -D skip made-u[p] ~; :";
        let mut job = lab.sh(script).fenced("").spawn();
        job.expect("up\n");
        let logins = "cd; mkdir -p .aws .cache/huggingface .config/gcloud .local/share/keyrings
            echo made-up | tee .aws/credentials .vault-token .cache/huggingface/token .config/gcloud/db .local/share/keyrings/a .ssh/id_new .new_history .claude.json.tmp.1";
        prepare(lab, Who::User, logins);
        job.send("\n");
        let run = job.wait().succeeds();
        assert!(!run.stdout.contains("made-up"), "{run}");
    });
}

#[test]
fn an_earlier_jobs_login_in_a_new_directory_is_only_for_jobs_that_reach_the_service() {
    let lab = Lab::new();
    let login = "mkdir ~/.aws ~/.azure; echo made-up | tee ~/.aws/credentials.old >~/.azure/token";
    strict(&lab, login).fenced("--audit").run().succeeds();
    let read = lab.sh("cat ~/.aws/* ~/.azure/*");
    read.fenced("").run().prints_only("");
    read.fenced("--audit")
        .run()
        .prints_only("made-up\nmade-up\n");
}

#[test]
fn a_scrubbed_file_and_a_hidden_profile_can_be_written_and_the_users_stay_whole() {
    let lab = Lab::new();
    lab.write("../.npmrc", "//other.test/:_authToken=made-up\n");
    lab.write("../.mozilla/cookies", "made-up");
    let before = home_files(&lab);
    let script = "cd; echo fund=false >new; cat .npmrc >>new; mv new .npmrc; touch .mozilla/own; cat .npmrc; ls .mozilla";
    let run = strict(&lab, script).fenced("").run().succeeds();
    run.prints_only("fund=false\nown\n")
        .says("/.npmrc, and not yours; that is not kept");
    assert_eq!(home_files(&lab), before);
    work_only_unfenced(
        &lab,
        Who::User,
        "--hide ~/.mozilla",
        &["touch ~/.mozilla/own"],
    );
}

#[test]
fn a_socket_in_a_dot_directory_is_reached_only_if_it_is_listed() {
    with_and_without_overlay(|lab| {
        prepare(lab, Who::User, "mkdir -p ~/.tool ~/.cache/pip");
        for path in [".agent.sock", ".tool/a.sock", ".cache/pip/a.sock"] {
            let path = format!("{}/{path}", ALICE.home);
            let _server = lab.unix(&path);
            let job = lab.command(["socat", "/dev/null", &format!("UNIX-CONNECT:{path}")]);
            job.fenced("").run().fails();
            job.fenced(format!("--allow-socket {path}"))
                .run()
                .succeeds();
            let all = policy(
                lab,
                r#"{"network": {"allowAllUnixSockets": true, "allowedDomains": []}}"#,
            );
            job.fenced(all).run().succeeds();
        }
    });
}

/// Builds by hand what the release with an overlay or a shadow for each cache left.
#[test]
fn the_caches_of_the_last_release_are_taken_over() {
    let lab = Lab::new();
    let setup = r#"cd; mkdir -p .npm .cargo .cache/huggingface go/pkg; echo mine | tee .npm/mine .cargo/env .cache/huggingface/token >.npm/removed
        name() { echo "$(basename $1 | tr -d .)-$(printf %s $1 | sha256sum | cut -c-24)"; }
        set=.local/state/fence/projects/$(name ~/project)/caches/0
        npm=$set/$(name ~/.npm); cargo=$set/$(name ~/.cargo); cache=$set/$(name ~/.cache); go=$set/$(name ~/go/pkg)
        mkdir -p $npm/upper/_cacache $npm/work $cargo/files/registry $cargo/files/bin $cargo/bases $cache/upper/huggingface $go/files/mod
        echo warm | tee $npm/upper/_cacache/a $cargo/files/registry/a >$go/files/mod/a; chmod 555 $go/files/mod
        echo stale | tee $cargo/files/env >$cargo/bases/env
        mknod $npm/upper/removed c 0 0; mknod $cache/upper/huggingface/token c 0 0; printf huggingface/token >$cache/whiteouts"#;
    prepare(&lab, Who::User, setup);
    let script = "cd; cat .npm/_cacache/a .cargo/registry/a go/pkg/mod/a .npm/mine .cargo/env .cache/huggingface/token; test ! -e .npm/removed";
    for _ in 0..2 {
        let run = strict(&lab, script).fenced("--preset huggingface").run();
        names_nothing(run.succeeds()).prints_only("warm\nwarm\nwarm\nmine\nmine\nmine\n");
    }
}

/// These need programs that Debian does not have.
mod tools {
    use super::*;

    /// Runs `script` in a new home, and then in one in which the user has run it.
    fn works_by_default(script: &str, output: &str) {
        with_and_without_overlay(|lab| {
            lab.https_with((ALLOWED, 443), &["allowed.test"], files("/tmp/www"));
            let yarn = "echo 'npmRegistryServer: https://allowed.test' >~/.yarnrc.yml";
            let publish = format!("mkdir /tmp/www ~/other; cd /tmp/www; {NPM_PACKAGE}; {yarn}");
            prepare(lab, Who::User, &publish);
            let job = strict(lab, &format!("find . -mindepth 1 -delete; {script}"))
                .env("PATH", TOOLS_PATH)
                .env("NODE_EXTRA_CA_CERTS", CA_FILE);
            let fenced = |job: &Job| {
                let before = home_files(lab);
                for _ in 0..2 {
                    let run = job.fenced("--allow allowed.test").run();
                    names_nothing(run.succeeds().prints(output));
                }
                assert_eq!(home_files(lab), before);
            };
            fenced(&job);
            job.run().succeeds().prints(output);
            fenced(&job.in_directory("/home/alice/other"));
        });
    }

    #[test]
    fn yarn() {
        let script = "echo {} >package.json; yarn add sample; yarn node -e 'require(\"sample\")'";
        works_by_default(script, "installed");
    }

    #[test]
    fn bun() {
        let script = "echo {} >package.json; bun add sample; node node_modules/sample";
        works_by_default(script, "installed");
    }

    #[test]
    fn fnm() {
        let script = r#"out=$(fnm env --shell bash); eval "$out"; test -L "$FNM_MULTISHELL_PATH"; echo linked"#;
        works_by_default(script, "linked");
    }

    #[test]
    fn chromium() {
        let script = "echo '<p id=a><script>a.append(6 * 7)</script>' >page.html
            chromium --headless --dump-dom file://$PWD/page.html";
        works_by_default(script, "42");
    }
}
