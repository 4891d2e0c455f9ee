//! The git check. It runs in the jail in place of `git`, as part of the job, and then executes the real one.
//!
//! | Step | Why |
//! |---|---|
//! | [`own_index`] | git must take a hidden file as unchanged, and the user's index has no mark for that |
//! | [`refusal`] | git does not expect a file that it cannot replace. It would change the others, move `HEAD`, and leave a difference that nobody made |
//! | [`in_place`] | where the new content of such a file is known, writing it first spares that refusal |
//! | [`unseen_worktrees`] | git takes a worktree that the job cannot see for deleted |
//!
//! This prevents accidents only: the mounts protect the files.

mod changes;
mod command_line;
mod in_place;
mod own_index;
mod rearranging;
mod refusal;
mod repository;
mod run;
mod unseen_worktrees;

pub use run::run_if_git;
