//! Reading a text file as an editor or a shell has saved it.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// `input` as UTF-8, without a byte order mark. PowerShell's `>` writes UTF-16, and Windows editors add the mark.
pub fn as_utf8<R: Read>(input: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}
