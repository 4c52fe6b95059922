//! Whatever surrounds a token's line in a settings file, the token stays out.
#![no_main]

libfuzzer_sys::fuzz_target!(|around: (&[u8], &[u8])| {
    let secret = b"a made-up token that is too long for a fuzzer to come upon by itself";
    let holds_secret = |text: &[u8]| text.windows(secret.len()).any(|window| window == secret);
    let text = [around.0, b"\n_authToken=", secret, b"\n", around.1].concat();
    assert!(
        !holds_secret(&stell_run::filtered_settings(".npmrc", &text))
            || holds_secret(around.0)
            || holds_secret(around.1)
    );
    stell_run::filtered_settings("config.toml", around.0);
});
