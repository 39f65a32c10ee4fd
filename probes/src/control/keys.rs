//! The cluster's keys. Each role has a certificate of its own, and trusts only that of the role
//! that it talks to, so a canary's key cannot assign probes, and an agent's cannot assign them to
//! another agent.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rcgen::{Certificate, CertificateParams, KeyPair, SignatureAlgorithm};
use ring::hmac;
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const PROBE_KEY: &str = "probe.key";
/// A whole Secret is no larger.
const FILE_LIMIT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Coordinator,
    Agent,
    Canary,
}

impl Role {
    const ALL: [Self; 3] = [Self::Coordinator, Self::Agent, Self::Canary];

    pub fn name(self) -> &'static str {
        ["coordinator", "agent", "canary"][self as usize]
    }

    pub fn server_name(self) -> ServerName<'static> {
        ServerName::try_from(self.name()).expect("a role's name is a valid host name")
    }
}

/// It names the file, and never quotes it.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the keys have no usable {0}")]
    Unusable(String),
    #[error("cannot make keys")]
    Generation,
}

/// Files by name, as in the Secret.
#[derive(Clone, Default, PartialEq)]
pub struct Keys(pub BTreeMap<String, Vec<u8>>);

impl Keys {
    /// A new leader shakes hands with every agent before it blames any. With rcgen's default, P-384,
    /// that takes several times as long.
    pub fn generate() -> Result<Self, KeyError> {
        Self::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
    }

    fn generate_for(algorithm: &'static SignatureAlgorithm) -> Result<Self, KeyError> {
        let mut files = BTreeMap::new();
        for role in Role::ALL.map(Role::name) {
            let (certificate, key) =
                self_signed(role, algorithm).map_err(|_| KeyError::Generation)?;
            files.insert(format!("{role}.crt"), certificate.pem().into());
            files.insert(format!("{role}.key"), key.serialize_pem().into());
        }
        let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        files.insert(
            PROBE_KEY.into(),
            random.map_err(|_| KeyError::Generation)?.expose().into(),
        );
        Ok(Self(files))
    }

    /// What is missing or too large shows when it is needed.
    pub fn read(dir: &Path) -> Self {
        let pairs = Role::ALL
            .into_iter()
            .flat_map(|role| ["crt", "key"].map(|kind| format!("{}.{kind}", role.name())));
        let file = |name: String| {
            let mut content = Vec::new();
            let length = File::open(dir.join(&name))
                .ok()?
                .take(FILE_LIMIT + 1)
                .read_to_end(&mut content)
                .ok()?;
            (length as u64 <= FILE_LIMIT).then_some((name, content))
        };
        Self(pairs.chain([PROBE_KEY.into()]).filter_map(file).collect())
    }

    fn parse<T>(
        &self,
        name: String,
        parse: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T, KeyError> {
        self.0
            .get(&name)
            .and_then(|content| parse(content))
            .ok_or(KeyError::Unusable(name))
    }

    fn certificate(&self, role: Role) -> Result<CertificateDer<'static>, KeyError> {
        self.parse(format!("{}.crt", role.name()), |pem| {
            CertificateDer::from_pem_slice(pem).ok()
        })
    }

    fn key(&self, role: Role) -> Result<PrivateKeyDer<'static>, KeyError> {
        self.parse(format!("{}.key", role.name()), |pem| {
            PrivateKeyDer::from_pem_slice(pem).ok()
        })
    }

    fn only(&self, role: Role) -> Result<RootCertStore, KeyError> {
        let mut roots = RootCertStore::empty();
        roots
            .add(self.certificate(role)?)
            .map_err(|_| unusable(role, "crt"))?;
        Ok(roots)
    }

    pub fn probe_key(&self) -> Result<hmac::Key, KeyError> {
        self.parse(PROBE_KEY.into(), |key| {
            (key.len() >= 16).then(|| hmac::Key::new(hmac::HMAC_SHA256, key))
        })
    }

    pub fn acceptor(&self, own: Role, client: Role) -> Result<TlsAcceptor, KeyError> {
        let (roots, provider) = (self.only(client)?, Arc::new(provider()));
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect(USABLE)
            .with_client_cert_verifier(verifier.map_err(|_| unusable(client, "crt"))?);
        let config = config.with_single_cert(vec![self.certificate(own)?], self.key(own)?);
        let mut config = config.map_err(|_| unusable(own, "key"))?;
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    pub fn connector(&self, own: Role, server: Role) -> Result<TlsConnector, KeyError> {
        let mut provider = provider();
        // An agent picks P-384 if it is offered, and that is the slowest by far.
        provider.kx_groups = vec![kx_group::X25519];
        let config = client(provider, self.only(server)?);
        let config = config.with_client_auth_cert(vec![self.certificate(own)?], self.key(own)?);
        Ok(Arc::new(config.map_err(|_| unusable(own, "key"))?).into())
    }
}

fn self_signed(
    name: &str,
    algorithm: &'static SignatureAlgorithm,
) -> Result<(Certificate, KeyPair), rcgen::Error> {
    let key = KeyPair::generate_for(algorithm)?;
    let certificate = CertificateParams::new([name.into()])?.self_signed(&key)?;
    Ok((certificate, key))
}

const USABLE: &str = "ring has cipher suites for the default versions";

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the alternative needs a C library"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn trusting(roots: RootCertStore) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    client(provider(), roots)
}

fn client(
    provider: CryptoProvider,
    roots: RootCertStore,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let config =
        ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    config.expect(USABLE).with_root_certificates(roots)
}

fn unusable(role: Role, extension: &str) -> KeyError {
    KeyError::Unusable(format!("{}.{extension}", role.name()))
}

#[cfg(test)]
mod tests;
