//! The lab's certificate authority, and real TLS hellos.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig};

use crate::Lab;

/// The lab's system trust store. It holds the lab's authority once there is a TLS server.
pub const CA_FILE: &str = "/etc/ssl/certs/ca-certificates.crt";

pub(super) type Authority = CertifiedIssuer<'static, KeyPair>;

impl Lab {
    /// The path of a file with a certificate and its key, for a server that is a program. `names` has a
    /// space between its hosts.
    pub fn certificate_file(&self, names: &str) -> String {
        let names = Vec::from_iter(names.split(' '));
        let (certificate, key) = self.certify(&names);
        let path = format!("/srv/{}.pem", names[0]);
        self.write(&path, certificate.pem() + &key.serialize_pem());
        path
    }

    fn certify(&self, names: &[&str]) -> (Certificate, KeyPair) {
        let authority = self.servers.authority.get_or_init(|| {
            let authority = new_authority();
            self.write(CA_FILE, authority.pem());
            authority
        });
        let key = KeyPair::generate().expect("make a key");
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names).expect("valid names");
        params.use_authority_key_identifier_extension = true;
        let certificate = params
            .signed_by(&key, authority)
            .expect("sign a certificate");
        (certificate, key)
    }

    pub(super) fn tls_config(&self, names: &[&str]) -> Arc<ServerConfig> {
        let (certificate, key) = self.certify(names);
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key);
        Arc::new(config.expect("the key fits the certificate"))
    }
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum algorithms, which a lab can do without"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn new_authority() -> Authority {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "lab authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate().expect("make a key"))
        .expect("sign the authority")
}

/// The first bytes that rustls sends to `name`, as one record. An address gives a hello with no name.
///
/// `padding` bytes of protocol names make it as large as a browser's, or larger.
pub fn client_hello(name: &str, padding: usize) -> Vec<u8> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    config.alpn_protocols = vec![vec![b'x'; 99]; padding / 100];
    let name = ServerName::try_from(name.to_owned()).expect("a name or an address");
    let mut client = ClientConnection::new(Arc::new(config), name).expect("start a handshake");
    let mut hello = Vec::new();
    client.write_tls(&mut hello).expect("write to memory");
    hello
}
