//! A run's refs, and git's own listings. Ref names and ids go on to git's standard input, one to a line.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for (name, id) in stell_changes::parse_packed_refs(bytes) {
        assert!(name.starts_with(b"refs/") && name.iter().all(|byte| *byte > b' '));
        assert!(id.bytes().all(|digit| digit.is_ascii_hexdigit()));
    }
    stell_changes::parse_log(bytes);
});
