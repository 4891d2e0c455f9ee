//! Why a client is not served.

use hyper::StatusCode;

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
    #[error("too many large requests and replies are under way; try again")]
    OutOfMemory,
    /// The server closed a connection that the client had used before, and did not answer.
    #[error("the server closed the connection")]
    Closed,
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
    /// A fault beyond fence that the user is warned of, since no denial would show it.
    #[error("{0}")]
    Upstream(String),
    /// An I/O error. The client is gone, or it is too late to send it an error response.
    #[error(transparent)]
    Broken(#[from] std::io::Error),
}

impl Failure {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::Refused(_) => StatusCode::FORBIDDEN,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::Unreachable(_) | Self::Upstream(_) | Self::Closed | Self::Broken(_) => {
                StatusCode::BAD_GATEWAY
            }
            Self::Busy | Self::OutOfMemory => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The body of the response.
    pub fn page(&self) -> String {
        format!("fence: {self}\n")
    }
}
