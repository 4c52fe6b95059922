//! The three-way merge is symmetric, and takes a change that only one side made.
#![no_main]

use stell_changes::text::merge;

libfuzzer_sys::fuzz_target!(|texts: (&[u8], &[u8], &[u8])| {
    let (base, ours, theirs) = texts;
    assert_eq!(merge(base, ours, theirs), merge(base, theirs, ours));
    assert_eq!(merge(base, base, theirs).as_deref(), Some(theirs));
    assert_eq!(merge(base, ours, ours).as_deref(), Some(ours));
});
