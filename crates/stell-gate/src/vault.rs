//! The secrets that the gate holds now. A subscription's token is replaced while a run goes on.

use std::{
    io,
    sync::{Arc, Mutex},
};

use secrecy::ExposeSecret;
use stell_policy::{Refusal, Target};

use crate::{Binding, body::Error, locked, scrub::Scrubber};

/// A secret that the host's own client keeps up to date.
pub struct Login {
    /// The placeholder of the binding that it feeds.
    pub placeholder: String,
    /// May block for as long as a renewal takes.
    pub current: Box<dyn Fn() -> Result<String, Refusal> + Send + Sync>,
}

pub struct Secrets {
    pub bindings: Vec<Binding>,
    pub scrubber: Arc<Scrubber>,
}

pub struct Vault {
    secrets: Mutex<Arc<Secrets>>,
    login: Option<Arc<Login>>,
}

impl Secrets {
    fn new(bindings: Vec<Binding>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { scrubber: Scrubber::new(&bindings)?.into(), bindings }))
    }
}

impl Vault {
    pub fn new(bindings: Vec<Binding>, login: Option<Login>) -> io::Result<Self> {
        Ok(Self { secrets: Secrets::new(bindings)?.into(), login: login.map(Into::into) })
    }

    pub fn secrets(&self) -> Arc<Secrets> {
        locked(&self.secrets).clone()
    }

    /// Like [`Self::secrets`], with the login read again if it is for `target`.
    pub async fn fresh_for(&self, target: &Target) -> Result<Arc<Secrets>, Error> {
        let Some(login) = &self.login else { return Ok(self.secrets()) };
        let is_login = |binding: &Binding| binding.placeholder == login.placeholder && binding.is_for(target);
        if !self.secrets().bindings.iter().any(is_login) {
            return Ok(self.secrets());
        }
        let reader = login.clone();
        let token = tokio::task::spawn_blocking(move || (reader.current)()).await??;
        let mut secrets = locked(&self.secrets);
        let mut bindings = secrets.bindings.clone();
        if let Some(binding) =
            bindings.iter_mut().find(|binding| is_login(binding) && binding.secret.expose_secret() != token)
        {
            // The old token may still be good, so it is still scrubbed.
            let retired = binding.also_for(Vec::new(), binding.header())?;
            binding.secret = token.into();
            bindings.push(retired);
            *secrets = Secrets::new(bindings)?;
        }
        Ok(secrets.clone())
    }
}
