//! Opens a map from the descriptor that the helper sent.

use aya::maps::{HashMap, Map, MapData, MapError};
use fence_sys::bpf::Plain;
use fence_wire::channel::Fd;

pub type Hash<K, V> = HashMap<MapData, Plain<K>, Plain<V>>;

pub fn map(Fd(fd): Fd) -> Result<Map, MapError> {
    Map::from_map_data(MapData::from_fd(fd)?)
}
