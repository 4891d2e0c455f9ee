//! Why a client is not served.

/// The texts are sent to the client, so none holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the request's head is too large")]
    TooLarge,
    #[error("the request did not arrive in time")]
    TooSlow,
    #[error("too many connections are open")]
    Busy,
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Upstream(String),
    /// An I/O error. The client is gone, or it is too late to send it an error response.
    #[error(transparent)]
    Broken(#[from] std::io::Error),
}
