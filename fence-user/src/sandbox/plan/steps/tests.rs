use super::*;

fn plan(requests: &[(&str, MountRequest)]) -> String {
    let mut all = MountRequests::default();
    for (path, request) in requests {
        all.add(path, request.clone());
    }
    describe(&all)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_writable_path_opens_a_closed_one_but_never_a_protected_one() {
    let requests = [
        ("/", MountRequest::ReadOnly(By::Jail)),
        ("/p", MountRequest::Writable(By::Jail)),
        ("/p/hooks", MountRequest::AlwaysReadOnly),
        ("/p/hooks/x", MountRequest::Writable(By::Jail)),
        ("/p-other/conf", MountRequest::AlwaysReadOnly),
    ];
    assert_eq!(
        plan(&requests),
        "read-only / writable /p read-only /p/hooks"
    );
}

#[test]
fn a_path_revealed_in_a_hidden_directory_is_as_writable_as_it_would_have_been() {
    let requests = [
        ("/", MountRequest::ReadOnly(By::Jail)),
        ("/h", MountRequest::Hidden(By::Jail)),
        ("/h/a", MountRequest::Visible(By::Jail)),
        ("/h/a/key", MountRequest::Hidden(By::Jail)),
        ("/h/b", MountRequest::Writable(By::Jail)),
        ("/h/b/c", MountRequest::Visible(By::Jail)),
        ("/h/d", MountRequest::AlwaysReadOnly),
    ];
    assert_eq!(
        plan(&requests),
        "read-only / hidden /h read-only /h/a hidden /h/a/key writable /h/b/c"
    );
}

#[test]
fn no_exception_of_the_jail_undoes_a_rule_of_the_policy_nor_the_reverse() {
    let requests = [
        ("/", MountRequest::ReadOnly(By::Policy)),
        ("/a", MountRequest::Hidden(By::Policy)),
        ("/a/listed.sock", MountRequest::Visible(By::Jail)),
        ("/a/tmux", MountRequest::Scratch),
        ("/b", MountRequest::Hidden(By::Jail)),
        ("/b/daemon.sock", MountRequest::Visible(By::Policy)),
        ("/c", MountRequest::Writable(By::Jail)),
        ("/d", MountRequest::AlwaysReadOnly),
        ("/d/tmux", MountRequest::Scratch),
        ("/e", MountRequest::ReadOnly(By::Jail)),
        ("/e/f", MountRequest::Writable(By::Policy)),
    ];
    assert_eq!(
        plan(&requests),
        "read-only / hidden /a hidden /b hidden /d/tmux"
    );
}

#[test]
fn the_new_proc_gets_its_own_mounts_under_a_read_only_root() {
    let requests = [
        ("/", MountRequest::ReadOnly(By::Policy)),
        ("/proc/sys", MountRequest::AlwaysReadOnly),
    ];
    assert_eq!(plan(&requests), "read-only / read-only /proc/sys");
}

#[test]
fn rules_hold_inside_a_replaced_directory() {
    let requests = [
        ("/", MountRequest::ReadOnly(By::Policy)),
        ("/c", MountRequest::Replaced(Action::Attach(0))),
        ("/c/fixed", MountRequest::AlwaysReadOnly),
        ("/c/key", MountRequest::Hidden(By::Policy)),
        ("/c/listed", MountRequest::ReadOnly(By::Policy)),
        ("/c/named", MountRequest::Writable(By::Policy)),
        ("/c/seen", MountRequest::Visible(By::Jail)),
    ];
    assert_eq!(
        plan(&requests),
        "read-only / private /c read-only /c/fixed hidden /c/key writable /c/named read-only /c/seen"
    );
}

#[test]
fn the_users_directory_stands_in_read_only_until_the_jobs_version_is_supplied() {
    let mut requests = MountRequests::default();
    requests.add("/c", MountRequest::OwnVersion { read_only: false });
    assert_eq!(describe(&requests), "writable  /\nprivate   /c\n");
    let read_only = Action::Restore { read_only: true };
    assert_eq!(from_requests(&requests).steps, [("/c".into(), read_only)]);

    requests.supply("/c".as_ref(), Action::Attach(0));
    let supplied = [("/c".into(), Action::Attach(0))];
    assert_eq!(from_requests(&requests).steps, supplied);
}
