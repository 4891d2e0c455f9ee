//! Reads the maps of the attachment that this one takes over from.

use anyhow::Result;
use aya::maps::{Array, MapData};
use fence_common::table::{AddressKey, AllowedServerName, Control, Counters, Pin, ServerNameKey};
use fence_core::firewall::Inherited;
use fence_sys::bpf::Plain;
use fence_wire::helper::PredecessorMaps;

use super::maps::KernelMaps;
use super::table::{Hash, map};

pub struct Predecessor {
    pins: Hash<AddressKey, Pin>,
    server_names: Hash<ServerNameKey, AllowedServerName>,
    control: Array<MapData, Plain<Control>>,
    counters: Array<MapData, Plain<Counters>>,
}

impl Predecessor {
    pub fn open(maps: PredecessorMaps) -> Result<Self> {
        Ok(Self {
            pins: map(maps.pins)?.try_into()?,
            server_names: map(maps.server_names)?.try_into()?,
            control: map(maps.control)?.try_into()?,
            counters: map(maps.counters)?.try_into()?,
        })
    }

    /// `own` are the new attachment's maps, which share the table of names.
    pub fn inherited(&self, own: &KernelMaps) -> Result<Inherited> {
        let Plain(control) = self.control.get(&0, 0)?;
        let mut inherited = Inherited::new(control.generation, own.names());
        for entry in &self.server_names {
            let (Plain(key), Plain(allowed)) = entry?;
            let pin = self
                .pins
                .get(&Plain(AddressKey::new(key.list, &key.address)), 0);
            inherited.add_pin(&key, &allowed, pin.map_or(0, |pin| pin.0.last_used));
        }
        Ok(inherited)
    }

    /// The denials that found their ring full after its run had ended. Call it once its programs
    /// are replaced.
    pub fn unrecorded_losses(&self) -> Result<u64> {
        let lost = self.counters.get(&0, 0)?.0.denials_lost;
        Ok(lost.saturating_sub(self.control.get(&0, 0)?.0.losses_recorded))
    }
}
