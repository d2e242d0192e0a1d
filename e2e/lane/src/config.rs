//! The settings of `sandbox-e2e`, read and checked once when a process starts.

use std::time::Duration;

use anyhow::Result;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::store::lease::Lease;

/// How long a lane may go unused, unless the user says otherwise.
pub const DEFAULT_IDLE: Duration = Duration::from_secs(2 * 60 * 60);

#[derive(Clone)]
pub struct Config {
    /// What these came from, and what a child process gets.
    pub environment: Environment,
    /// Those that tests have too.
    pub settings: Settings,
    /// The deadline for installing or removing one part of a lane.
    pub install_timeout: Duration,
    /// How long a lane may go unused, if the user has said so.
    pub idle: Option<Duration>,
    pub lease_duration: Duration,
}

impl Config {
    pub fn read(environment: Environment) -> Result<Self> {
        let idle = "SANDBOX_E2E_IDLE";
        Ok(Self {
            settings: Settings::read(environment.clone())?,
            install_timeout: environment.duration("SANDBOX_E2E_INSTALL_TIMEOUT", Duration::from_secs(300))?,
            idle: environment.text(idle).map(|_| environment.duration(idle, DEFAULT_IDLE)).transpose()?,
            lease_duration: Lease::configured_duration(&environment)?,
            environment,
        })
    }

    /// The same values, for children that are to run in another `environment`.
    pub(crate) fn with_environment(&self, environment: Environment) -> Self {
        let settings = Settings { environment: environment.clone(), ..self.settings.clone() };
        Self { environment, settings, ..self.clone() }
    }

    /// The cluster of the context that is named, if one is. Nothing is contacted yet.
    pub fn cluster(&self) -> Result<Option<Cluster>> {
        Ok(Cluster::new(&self.settings)?)
    }
}
