//! Git LFS in a copy.

use super::*;

#[test]
fn the_job_has_the_users_large_files_and_the_user_gets_the_jobs() {
    let lab = project();
    let with_lfs = |text: &str| script(&lab, text).env("PATH", TOOLS_PATH);
    let setup = "git lfs install; git lfs track '*.bin'; git add -A; git commit -qm track
                 git switch -qc old; commit old.bin; git switch -q main";
    with_lfs(setup).run().succeeds();

    let work = "git switch -q old; cat old.bin; git switch -qc topic main; commit new.bin; git switch -q main";
    with_lfs(work)
        .fenced(COPY)
        .run()
        .succeeds()
        .prints_only("old.bin\n");
    apply(&lab);

    with_lfs("git switch -q topic; cat new.bin")
        .run()
        .succeeds()
        .prints_only("new.bin\n");
}
