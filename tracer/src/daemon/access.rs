//! Who may read the metrics, and whether they are served over TLS. The files are read apart from the server, so
//! that a stalled disk cannot hold up a scrape.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;

use crate::config::Config;
use crate::web::read_secret;

/// What `listen_token_file`, `listen_cert_file` and `listen_key_file` held when they were last read.
#[derive(Clone, Default)]
pub struct Access {
    token: Option<Arc<str>>,
    pub tls: Option<TlsAcceptor>,
}

fn acceptor(cert_file: &Path, key_file: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(cert_file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read listen_cert_file {}", cert_file.display()))?;
    ensure!(!chain.is_empty(), "listen_cert_file {} holds no PEM certificate", cert_file.display());
    let key = PrivateKeyDer::from_pem_file(key_file).with_context(|| {
        format!("cannot read a PEM private key from listen_key_file {}", key_file.display())
    })?;
    #[allow(deprecated, reason = "the provider with post-quantum key exchange is a large C build")]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("listen_key_file does not go with listen_cert_file")?;
    Ok(Arc::new(config).into())
}

impl Access {
    pub fn read(config: &Config) -> Result<Self> {
        let token = config.listen_token_file.as_deref().map(|path| read_secret("listen_token_file", path));
        let files = config.listen_cert_file.as_deref().zip(config.listen_key_file.as_deref());
        Ok(Self {
            token: token.transpose()?.map(Into::into),
            tls: files.map(|(cert_file, key_file)| acceptor(cert_file, key_file)).transpose()?,
        })
    }

    /// `header` is a request's `Authorization`.
    pub fn admits(&self, header: Option<&str>) -> bool {
        let given = header.and_then(|header| header.split_once(' '));
        let given =
            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token);
        self.token.as_ref().is_none_or(|token| token.as_bytes().ct_eq(given.trim().as_bytes()).into())
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}
