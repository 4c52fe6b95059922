//! What a run sends to the gate: DNS packets and inference requests.
#![no_main]

use stell_policy::Api;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(reply) = stell_gate::Names::default().answer(bytes) {
        assert!(reply.len() <= 512 && reply[..2] == bytes[..2]);
    }
    for api in [Api::Anthropic, Api::OpenAi, Api::Gemini] {
        let _ = stell_gate::inspect(api, bytes);
    }
});
