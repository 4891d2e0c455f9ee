//! Tells a renewed token from a change of account. Does no I/O.
//!
//! It goes by what the files say. A token that does not name its account, put beside unchanged details
//! of the account, looks like a renewal.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

/// The claims that say whose a JSON Web Token is, as JSON pointers.
const OWNER_CLAIMS: [&str; 3] = [
    "/iss",
    "/sub",
    "/https:~1~1api.openai.com~1auth/chatgpt_account_id",
];

/// What a key of a sign-in file holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Names the account, or the way of signing in.
    Account,
    /// A secret that is renewed.
    Token,
    /// A secret that is never renewed, such as an API key.
    Fixed,
}

/// One key of a sign-in. `None` also stands for null and for an empty string or list.
pub struct Field<'a> {
    pub role: Role,
    pub users: Option<&'a Value>,
    pub jobs: Option<&'a Value>,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    /// The same account, or still none.
    Renewal,
    /// The user had no secret, and the job has one.
    FirstSignIn,
    /// Another account or key, or a sign-out.
    Other,
}

pub fn judge(fields: &[Field]) -> Change {
    let with = |role| fields.iter().filter(move |field| field.role == role);
    let user_has = |role| with(role).any(|field| field.users.is_some());
    let job_has = |role| with(role).any(|field| field.jobs.is_some());

    if with(Role::Account).any(|field| field.users.is_some() && field.users != field.jobs) {
        return Change::Other;
    }
    if !user_has(Role::Token) && !user_has(Role::Fixed) {
        return if job_has(Role::Token) || job_has(Role::Fixed) {
            Change::FirstSignIn
        } else {
            Change::Renewal
        };
    }
    let is_renewal = with(Role::Fixed).all(|field| field.users == field.jobs)
        && with(Role::Token).all(keeps_its_owner)
        && user_has(Role::Token) == job_has(Role::Token);
    if is_renewal {
        Change::Renewal
    } else {
        Change::Other
    }
}

fn keeps_its_owner(token: &Field) -> bool {
    let (Some(old), Some(new)) = (token.users, token.jobs) else {
        return token.users.is_none();
    };
    let old = claims(old).unwrap_or_default();
    let new = claims(new).unwrap_or_default();
    let is_kept = |claim| old.pointer(claim).is_none() || old.pointer(claim) == new.pointer(claim);
    OWNER_CLAIMS.into_iter().all(is_kept)
}

/// The signature is not checked, since a server accepts no token whose claims were changed.
fn claims(token: &Value) -> Option<Value> {
    let payload = token.as_str()?.split('.').nth(1)?;
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::Role::{Account, Fixed, Token};
    use super::*;

    /// Each row has the user's value and the job's. An empty one is missing.
    fn judged(rows: &[(Role, &str, &str)]) -> Change {
        let value = |text: &str| (!text.is_empty()).then(|| Value::from(text));
        let values = Vec::from_iter(rows.iter().map(|row| (row.0, value(row.1), value(row.2))));
        let fields = values.iter().map(|(role, users, jobs)| Field {
            role: *role,
            users: users.as_ref(),
            jobs: jobs.as_ref(),
        });
        judge(&Vec::from_iter(fields))
    }

    fn token(subject: &str, expires: u32) -> String {
        let claims = format!(r#"{{"sub": "{subject}", "exp": {expires}}}"#);
        format!("e30.{}.x", URL_SAFE_NO_PAD.encode(claims))
    }

    #[test]
    fn a_new_token_of_the_same_account_is_a_renewal() {
        let same = [(Account, "me", "me"), (Token, "old", "new")];
        assert_eq!(judged(&same), Change::Renewal);
        let fuller = [
            (Account, "", "me"),
            (Token, "old", "new"),
            (Token, "", "id"),
        ];
        assert_eq!(judged(&fuller), Change::Renewal);
        let named = [(Token, &*token("me", 1), &*token("me", 2))];
        assert_eq!(judged(&named), Change::Renewal);
    }

    #[test]
    fn another_account_another_key_and_a_sign_out_are_not() {
        let mine = token("me", 1);
        let theirs = token("them", 1);
        let changes: [&[_]; 8] = [
            &[(Account, "me", "them"), (Token, "old", "new")],
            &[(Account, "me", ""), (Token, "old", "new")],
            &[(Token, &*mine, &*theirs)],
            &[(Token, &*mine, "opaque")],
            &[(Token, "old", "")],
            &[(Fixed, "mine", "theirs")],
            &[(Token, "old", "old"), (Fixed, "", "theirs")],
            &[(Token, "", "theirs"), (Fixed, "mine", "mine")],
        ];
        for (number, rows) in changes.into_iter().enumerate() {
            assert_eq!(judged(rows), Change::Other, "{number}");
        }
    }

    #[test]
    fn a_secret_where_the_user_has_none_is_a_first_sign_in() {
        let rows = [(Account, "", "me"), (Token, "", "new")];
        assert_eq!(judged(&rows), Change::FirstSignIn);
    }
}
