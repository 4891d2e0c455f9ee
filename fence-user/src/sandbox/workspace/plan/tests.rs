use super::*;

fn plan(requests: &[(&str, MountRequest)]) -> String {
    let mut all = MountRequests::default();
    requests
        .iter()
        .for_each(|(path, request)| all.add(path, request.clone()));
    describe(&all.plan())
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_writable_path_opens_a_closed_one_but_never_a_protected_one() {
    let requests = [
        ("/", MountRequest::Closed),
        ("/p", MountRequest::Writable),
        ("/p/hooks", MountRequest::Protected),
        ("/p/hooks/x", MountRequest::Writable),
        ("/p-other/conf", MountRequest::Protected),
    ];
    assert_eq!(
        plan(&requests),
        "read-only / writable /p read-only /p/hooks"
    );
}

#[test]
fn a_path_revealed_in_a_hidden_directory_is_as_writable_as_it_would_have_been() {
    let requests = [
        ("/", MountRequest::Closed),
        ("/h", MountRequest::Hidden),
        ("/h/a", MountRequest::Visible),
        ("/h/a/key", MountRequest::Hidden),
        ("/h/b", MountRequest::Writable),
        ("/h/b/c", MountRequest::Visible),
        ("/h/d", MountRequest::Protected),
    ];
    assert_eq!(
        plan(&requests),
        "read-only / hidden /h read-only /h/a hidden /h/a/key writable /h/b/c"
    );
}

#[test]
fn no_exception_of_the_jail_undoes_a_rule_of_the_policy_nor_the_reverse() {
    let requests = [
        ("/", MountRequest::Confined),
        ("/a", MountRequest::Secret),
        ("/a/listed.sock", MountRequest::Visible),
        ("/a/tmux", MountRequest::Private),
        ("/b", MountRequest::Hidden),
        ("/b/daemon.sock", MountRequest::Revealed),
        ("/c", MountRequest::Writable),
        ("/d", MountRequest::Protected),
        ("/d/tmux", MountRequest::Private),
        ("/e", MountRequest::Closed),
        ("/e/f", MountRequest::Open),
    ];
    assert_eq!(
        plan(&requests),
        "read-only / hidden /a hidden /b hidden /d/tmux"
    );
}

#[test]
fn the_new_proc_gets_its_own_mounts_under_a_read_only_root() {
    let requests = [
        ("/", MountRequest::Confined),
        ("/proc/sys", MountRequest::Protected),
    ];
    assert_eq!(plan(&requests), "read-only / read-only /proc/sys");
}

#[test]
fn rules_hold_inside_a_replaced_directory() {
    let requests = [
        ("/", MountRequest::Confined),
        ("/c", MountRequest::Replaced(Action::Attach(0))),
        ("/c/fixed", MountRequest::Protected),
        ("/c/key", MountRequest::Secret),
        ("/c/listed", MountRequest::Confined),
        ("/c/named", MountRequest::Open),
        ("/c/seen", MountRequest::Visible),
    ];
    assert_eq!(
        plan(&requests),
        "read-only / private /c read-only /c/fixed hidden /c/key writable /c/named read-only /c/seen"
    );
}
