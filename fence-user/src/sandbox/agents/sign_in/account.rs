//! Tells a renewed token from a change of account. Does no I/O.
//!
//! The job writes the account's id as well as the token beside it, so an unchanged id proves nothing.
//! A token is known to be the user's only if it names its owner itself, or if its vendor does.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

/// The claims that say whose a JSON Web Token is, as JSON pointers.
const OWNER_CLAIMS: [&str; 2] = ["/sub", "/https:~1~1api.openai.com~1auth/chatgpt_account_id"];
const ISSUER_CLAIM: &str = "/iss";

/// What a key of a sign-in file holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Names the account, or the way of signing in.
    Account,
    /// A secret that expires, such as an access token.
    Token,
    /// The secret that the agent exchanges for new tokens. The exchange may replace it too.
    RefreshToken,
    /// A secret that is never renewed, such as an API key.
    Fixed,
}

/// One key of a sign-in. `None` also stands for null and for an empty string or list.
pub struct Field {
    pub role: Role,
    pub users: Option<Value>,
    /// The value that would replace the user's.
    pub new: Option<Value>,
}

/// What the job has done to a sign-in.
#[derive(Debug, PartialEq)]
pub enum Change {
    /// Each new token names the user as its owner, or there is no new token.
    SameAccount,
    /// The user had no secret, and the job has one.
    FirstSignIn,
    /// There is a new refresh token, and only the vendor can say whose the new tokens are.
    UnconfirmedRenewal,
    /// Something is new that cannot be checked, and that the user's agent can get for itself, such as
    /// an access token beside the same refresh token.
    Unneeded,
    /// Another account or key, or a sign-out.
    OtherAccount,
}

/// Whose the new values are.
#[derive(Debug, PartialEq)]
pub enum Owner {
    User,
    Other,
    Unknown,
}

/// `fields` have the job's values as the new ones.
pub fn judge(fields: &[Field]) -> Change {
    let changed = Vec::from_iter(fields.iter().filter(|field| field.users != field.new));
    let is_secret = |field: &&Field| field.role != Role::Account;
    let is_token = |field: &&Field| matches!(field.role, Role::Token | Role::RefreshToken);

    if changed
        .iter()
        .any(|field| field.role == Role::Account && field.users.is_some())
    {
        return Change::OtherAccount;
    }
    if fields
        .iter()
        .filter(is_secret)
        .all(|field| field.users.is_none())
    {
        return if changed.iter().any(is_secret) {
            Change::FirstSignIn
        } else {
            Change::SameAccount
        };
    }
    let user_has_token = fields
        .iter()
        .filter(is_token)
        .any(|field| field.users.is_some());
    let rules_out_renewal = |field: &&Field| match field.role {
        Role::Account => false,
        Role::Fixed => true,
        Role::Token | Role::RefreshToken => {
            !user_has_token || field.new.is_none() || field.owner() == Owner::Other
        }
    };
    if changed.iter().any(rules_out_renewal) {
        Change::OtherAccount
    } else if changed.iter().all(|field| field.owner() == Owner::User) {
        Change::SameAccount
    } else if changed.iter().any(|field| field.role == Role::RefreshToken) {
        Change::UnconfirmedRenewal
    } else {
        Change::Unneeded
    }
}

/// `fields` have the values in a vendor's answer as the new ones.
pub fn owner_of_answer(fields: &[Field]) -> Owner {
    let mut owner = Owner::Unknown;
    for field in fields.iter().filter(|field| field.names_the_user()) {
        match field.owner() {
            Owner::Other => return Owner::Other,
            Owner::Unknown if field.role == Role::Account => return Owner::Unknown,
            Owner::Unknown => {}
            Owner::User => owner = Owner::User,
        }
    }
    owner
}

impl Field {
    /// Whether the user's value says which account is theirs.
    pub fn names_the_user(&self) -> bool {
        let Some(users) = &self.users else {
            return false;
        };
        let claims = claims(users);
        self.role == Role::Account || OWNER_CLAIMS.iter().any(|it| claims.pointer(it).is_some())
    }

    fn owner(&self) -> Owner {
        let (Some(users), Some(new)) = (&self.users, &self.new) else {
            return Owner::Unknown;
        };
        let is_same = if self.role == Role::Account {
            users == new
        } else {
            keeps_claims(users, new)
        };
        if !is_same {
            Owner::Other
        } else if self.names_the_user() {
            Owner::User
        } else {
            Owner::Unknown
        }
    }
}

/// Whether the token `new` has each claim that `old` has about its issuer and its owner.
fn keeps_claims(old: &Value, new: &Value) -> bool {
    let old = claims(old);
    let new = claims(new);
    let is_kept = |claim| old.pointer(claim).is_none() || old.pointer(claim) == new.pointer(claim);
    is_kept(ISSUER_CLAIM) && OWNER_CLAIMS.into_iter().all(is_kept)
}

/// Null unless `token` is a JSON Web Token. Its signature is not checked, since a server accepts no
/// token whose claims were changed.
fn claims(token: &Value) -> Value {
    let parse = || {
        let payload = token.as_str()?.split('.').nth(1)?;
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
    };
    parse().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::Role::{Account, Fixed, RefreshToken, Token};
    use super::*;

    /// Each row has the user's value and the new one. An empty one is missing.
    fn fields(rows: &[(Role, &str, &str)]) -> Vec<Field> {
        let value = |text: &str| (!text.is_empty()).then(|| Value::from(text));
        let field = |&(role, users, new): &(Role, &str, &str)| Field {
            role,
            users: value(users),
            new: value(new),
        };
        rows.iter().map(field).collect()
    }

    fn judged(rows: &[(Role, &str, &str)]) -> Change {
        judge(&fields(rows))
    }

    fn token(subject: &str, expires: u32) -> String {
        let claims = format!(r#"{{"sub": "{subject}", "exp": {expires}}}"#);
        format!("e30.{}.x", URL_SAFE_NO_PAD.encode(claims))
    }

    #[test]
    fn a_new_token_that_names_the_user_needs_no_confirmation() {
        let named = [(RefreshToken, &*token("me", 1), &*token("me", 2))];
        assert_eq!(judged(&named), Change::SameAccount);
    }

    #[test]
    fn an_opaque_refresh_token_needs_confirmation_whatever_is_beside_it() {
        let rows = [
            (Account, "me", "me"),
            (Token, &*token("me", 1), &*token("me", 2)),
            (RefreshToken, "old", "new"),
        ];
        assert_eq!(judged(&rows), Change::UnconfirmedRenewal);
        let disguised = [(RefreshToken, "old", &*token("me", 1))];
        assert_eq!(judged(&disguised), Change::UnconfirmedRenewal);
    }

    #[test]
    fn beside_the_same_refresh_token_nothing_that_cannot_be_checked_is_needed() {
        for row in [
            (Token, "old", "new"),
            (Token, "", "id"),
            (Account, "", "them"),
        ] {
            assert_eq!(
                judged(&[row, (RefreshToken, "same", "same")]),
                Change::Unneeded
            );
        }
    }

    #[test]
    fn an_answer_is_the_users_only_if_both_sides_name_the_same_account() {
        let mine = token("me", 1);
        let theirs = token("them", 1);
        let answers: [(&[_], _); 7] = [
            (&[(Account, "me", "me"), (Token, "old", "new")], Owner::User),
            (&[(Token, &*mine, &*mine), (Token, &*mine, "")], Owner::User),
            (
                &[(Account, "me", "me"), (Account, "ours", "theirs")],
                Owner::Other,
            ),
            (&[(Token, &*mine, &*theirs)], Owner::Other),
            (
                &[(Account, "me", ""), (Account, "ours", "ours")],
                Owner::Unknown,
            ),
            (&[(Account, "", "them")], Owner::Unknown),
            (&[(Token, "old", &*theirs)], Owner::Unknown),
        ];
        for (number, (rows, owner)) in answers.into_iter().enumerate() {
            assert_eq!(owner_of_answer(&fields(rows)), owner, "{number}");
        }
    }

    #[test]
    fn another_account_another_key_and_a_sign_out_are_no_renewal() {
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
            assert_eq!(judged(rows), Change::OtherAccount, "{number}");
        }
    }

    #[test]
    fn a_secret_where_the_user_has_none_is_a_first_sign_in() {
        let rows = [(Account, "", "me"), (Token, "", "new")];
        assert_eq!(judged(&rows), Change::FirstSignIn);
    }
}
