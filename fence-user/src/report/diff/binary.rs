//! git's binary patch: the new content, compressed, in base 85.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with the letter that counts its bytes.
const COUNTS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub fn write(output: &mut dyn Write, content: &[u8]) -> io::Result<()> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content)?;
    writeln!(output, "GIT binary patch\nliteral {}", content.len())?;
    for bytes in encoder.finish()?.chunks(COUNTS.len()) {
        let mut line = vec![COUNTS[bytes.len() - 1]];
        for group in bytes.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let number = u32::from_be_bytes(padded);
            let digit = |place| DIGITS[(number / 85_u32.pow(place) % 85) as usize];
            line.extend((0..5).rev().map(digit));
        }
        line.push(b'\n');
        output.write_all(&line)?;
    }
    writeln!(output)
}
