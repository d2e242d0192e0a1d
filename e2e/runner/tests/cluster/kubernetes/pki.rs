//! Keys and certificates, made with `openssl` as administrators make them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tempfile::TempDir;

use crate::support::unique;

pub const P256: &str = "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256";
pub const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";
pub const SERVER: &str = "subjectAltName=IP:127.0.0.1,DNS:api.invalid";
pub const CLIENT: &str = "extendedKeyUsage=clientAuth";

/// A folder that starts with the authority `ca`, and the certificates `server` and `client` that it signed.
pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        pki.issue("ca", P256, None, AUTHORITY);
        pki.issue("server", P256, Some("ca"), SERVER);
        pki.issue("client", P256, Some("ca"), CLIENT);
        pki
    }

    /// Writes NAME.key and NAME.crt. With no `extensions`, OpenSSL before 3.2 makes X.509 v1.
    pub fn issue(&self, name: &str, make_key: &str, signer: Option<&str>, extensions: &str) {
        let (verb, options) = make_key.split_once(' ').unwrap();
        self.openssl(&format!("{verb} -out {name}.key {options}"));
        self.openssl(&format!("req -new -key {name}.key -subj /CN={name} -out {name}.csr"));
        let mut sign = format!("x509 -req -in {name}.csr -days 2 -out {name}.crt -set_serial {}", unique());
        sign +=
            &signer.map_or(format!(" -signkey {name}.key"), |signer| format!(" -CA {signer}.crt -CAkey {signer}.key"));
        if !extensions.is_empty() {
            self.write("extensions", extensions);
            sign += " -extfile extensions";
        }
        self.openssl(&sign);
    }

    pub fn openssl(&self, arguments: &str) {
        let output = Command::new("openssl").args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub fn write(&self, file: &str, text: impl ToString) -> PathBuf {
        fs::write(self.path(file), text.to_string()).unwrap();
        self.path(file)
    }

    /// The value of a `-data` field that holds these files.
    pub fn data(&self, files: &str) -> String {
        BASE64_STANDARD.encode(files.split(' ').map(|file| self.read(file)).collect::<String>())
    }
}
