//! The part of HPACK's Huffman code that host names use.

/// The length and the symbol of the Huffman code that starts with these eight bits. No host name
/// has a symbol with a longer code, so those read as `?`.
pub(super) static HUFFMAN: [[u8; 2]; 256] = {
    // The code is canonical: these are the symbols of 5, 6, 7 and 8 bits, in order.
    let symbols: [&[u8]; 4] = [
        b"012aceiost",
        b" %-./3456789=A_bdfghlmnpru",
        b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
        b"&*,;XZ??",
    ];
    let mut table = [[0; 2]; 256];
    let mut at = 0;
    let mut group = 0;
    while group < symbols.len() {
        let entries_each = 8 >> group;
        let mut entry = 0;
        while entry < symbols[group].len() * entries_each {
            table[at] = [5 + group as u8, symbols[group][entry / entries_each]];
            at += 1;
            entry += 1;
        }
        group += 1;
    }
    table
};
