//! TLS, for both ends.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use ureq::tls::{ClientCert, RootCerts, TlsConfig};

/// The PEM files with which a service proves its name.
pub struct Certificate {
    /// Its own certificate, and then any intermediate ones.
    pub chain: PathBuf,
    /// Its private key, not encrypted.
    pub key: PathBuf,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds wherever the wheel does")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn server_config(certificate: &Certificate) -> Result<ServerConfig> {
    let Certificate { chain, key } = certificate;
    let private_key = PrivateKeyDer::from_pem_slice(cli_support::read_text(key)?.as_bytes())
        .with_context(|| format!("{} is no private key in PEM, or is encrypted", key.display()))?;
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, private_key)
        .with_context(|| format!("cannot use the key {} with {}", key.display(), chain.display()))
}

/// It trusts the authorities in `ca_file`, or without one the system's. With an `identity` it proves its own name too.
pub(crate) fn client_config(ca_file: Option<&Path>, identity: Option<&Certificate>) -> Result<TlsConfig> {
    let authorities = match ca_file {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let roots = authorities.iter().map(|authority| ureq::tls::Certificate::from_der(authority).to_owned());
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .client_cert(identity.map(client_certificate).transpose()?)
        .build())
}

fn client_certificate(Certificate { chain, key }: &Certificate) -> Result<ClientCert> {
    let private_key = ureq::tls::PrivateKey::from_pem(cli_support::read_text(key)?.as_bytes())
        .with_context(|| format!("{} is no private key in PEM, or is encrypted", key.display()))?;
    // ureq panics on a key that does not fit, and only once it connects.
    server_config(&Certificate { chain: chain.clone(), key: key.clone() })?;
    let chain = certificates(chain)?;
    let chain: Vec<_> = chain.iter().map(|link| ureq::tls::Certificate::from_der(link).to_owned()).collect();
    Ok(ClientCert::new_with_certs(&chain, private_key))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = cli_support::read_text(file)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = found.with_context(|| format!("{} is not valid PEM", file.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate; give one in PEM", file.display());
    Ok(found)
}
