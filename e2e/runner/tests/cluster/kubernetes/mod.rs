//! Kubeconfigs, credentials that change, an API server that is away or busy, and the causes that
//! errors name.

mod causes;
mod front;
mod kubeconfigs;
mod outages;
mod pki;
mod relay;
mod renewal;
mod retries;
mod user;
