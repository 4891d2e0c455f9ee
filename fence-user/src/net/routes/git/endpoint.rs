//! What a request to a forge asks for.

use hyper::Method;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    FetchRefs,
    Fetch,
    PushRefs,
    Push,
    LfsBatch,
    /// An action from the forge's answer to a batch, by the number that fence gave it.
    LfsTransfer(u64),
    LfsListLocks,
    LfsVerifyLocks,
    LfsLock,
    LfsUnlock(String),
}

/// Where each request's own path starts, after the repository's.
const STARTS: [&str; 4] = [
    "/info/lfs/",
    "/info/refs",
    "/git-upload-pack",
    "/git-receive-pack",
];

/// Splits a path into the repository's and the rest.
pub fn split(path: &str) -> Option<(&str, &str)> {
    // The rewriting of `ssh://git@HOST:2222/team/app` leaves `/:2222/team/app`.
    let path = match path.strip_prefix("/:") {
        Some(rest) => rest.trim_start_matches(|c: char| c.is_ascii_digit()),
        None => path,
    };
    let at = STARTS.iter().find_map(|start| path.rfind(start))?;
    Some(path.split_at(at))
}

impl Endpoint {
    pub fn parse(method: &Method, rest: &str, query: Option<&str>) -> Option<Self> {
        let segments = Vec::from_iter(rest.split('/').skip(1));
        Some(match (method.as_str(), &segments[..], query) {
            ("GET", ["info", "refs"], Some("service=git-upload-pack")) => Self::FetchRefs,
            ("GET", ["info", "refs"], Some("service=git-receive-pack")) => Self::PushRefs,
            ("POST", ["git-upload-pack"], None) => Self::Fetch,
            ("POST", ["git-receive-pack"], None) => Self::Push,
            ("POST", ["info", "lfs", "objects", "batch"], None) => Self::LfsBatch,
            (_, ["info", "lfs", "transfers", number], None) => {
                Self::LfsTransfer(number.parse().ok()?)
            }
            ("GET", ["info", "lfs", "locks"], _) => Self::LfsListLocks,
            ("POST", ["info", "lfs", "locks"], None) => Self::LfsLock,
            ("POST", ["info", "lfs", "locks", "verify"], None) => Self::LfsVerifyLocks,
            ("POST", ["info", "lfs", "locks", id, "unlock"], None)
                if id
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') =>
            {
                Self::LfsUnlock((*id).into())
            }
            _ => return None,
        })
    }

    pub fn is_lfs(&self) -> bool {
        !matches!(
            self,
            Self::FetchRefs | Self::Fetch | Self::PushRefs | Self::Push
        )
    }

    /// Whether the repository's rule must have `push`. The refs of a push, and the operation of a batch, are checked once
    /// the body is read.
    pub fn writes(&self) -> bool {
        matches!(self, Self::PushRefs | Self::LfsLock | Self::LfsUnlock(_))
    }
}
