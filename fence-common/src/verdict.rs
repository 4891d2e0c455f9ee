//! The verdict on a destination.

use crate::address::{Address, Target};
use crate::table::{Access, ClassId, NameId, Network};

/// The tables that a verdict is read from: maps in the kernel, plain collections in tests.
pub trait Tables {
    /// The entry of the longest prefix that holds `address`, or the default.
    fn network(&self, address: &Address) -> Network;
    /// The class and latest name of a pinned address, or the defaults. Counts as a use of the pin.
    fn pin(&self, address: &Address) -> (ClassId, NameId);
    fn access(&self, class: ClassId, target: &Target) -> Access;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Open,
    /// Open, subject to the server-name check.
    Checked,
    /// An unlisted port of this host: open only if the job itself listens there.
    Local,
    Unlisted,
    Denied,
}

/// Returns the verdict on `target`, and the name that its traffic is attributed to.
#[inline(always)]
pub fn decide(tables: &impl Tables, target: &Target) -> (Verdict, NameId) {
    let network = tables.network(&target.address);
    let by_address = tables.access(network.class, target);
    if network.local != 0 {
        let verdict = if by_address == Access::OPEN {
            Verdict::Open
        } else {
            Verdict::Local
        };
        return (verdict, NameId::NONE);
    }
    let (class, name) = tables.pin(&target.address);
    let access = if by_address == Access::UNLISTED {
        tables.access(class, target)
    } else {
        by_address
    };
    let verdict = match access {
        Access::OPEN => Verdict::Open,
        Access::CHECKED => Verdict::Checked,
        Access::DENIED => Verdict::Denied,
        _ => Verdict::Unlisted,
    };
    (verdict, name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::TCP;

    struct Fixed {
        local: bool,
        by_address: Access,
        by_name: Access,
    }

    impl Tables for Fixed {
        fn network(&self, _: &Address) -> Network {
            Network {
                class: ClassId(1),
                local: self.local.into(),
            }
        }

        fn pin(&self, _: &Address) -> (ClassId, NameId) {
            (ClassId(2), NameId(7))
        }

        fn access(&self, class: ClassId, _: &Target) -> Access {
            if class == ClassId(1) {
                self.by_address
            } else {
                self.by_name
            }
        }
    }

    fn verdict(local: bool, by_address: Access, by_name: Access) -> Verdict {
        decide(
            &Fixed {
                local,
                by_address,
                by_name,
            },
            &Target::new(Address::v4(1), 443, TCP),
        )
        .0
    }

    #[test]
    fn an_address_rule_outranks_a_pin() {
        assert_eq!(
            verdict(false, Access::DENIED, Access::OPEN),
            Verdict::Denied
        );
        assert_eq!(verdict(false, Access::OPEN, Access::CHECKED), Verdict::Open);
        assert_eq!(
            verdict(false, Access::UNLISTED, Access::CHECKED),
            Verdict::Checked
        );
        assert_eq!(
            verdict(false, Access::UNLISTED, Access::UNLISTED),
            Verdict::Unlisted
        );
    }

    #[test]
    fn no_pin_opens_this_host() {
        assert_eq!(
            verdict(true, Access::UNLISTED, Access::OPEN),
            Verdict::Local
        );
        assert_eq!(verdict(true, Access::DENIED, Access::OPEN), Verdict::Local);
        assert_eq!(verdict(true, Access::OPEN, Access::UNLISTED), Verdict::Open);
    }
}
