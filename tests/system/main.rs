//! The Debian package on a whole Debian 13 system. `cargo xtask system` boots one and runs these in it.

mod action;
mod attach;
mod boot;
mod containers;
mod host;
mod machine;
mod recipes;
mod server;
mod services;
mod sessions;
