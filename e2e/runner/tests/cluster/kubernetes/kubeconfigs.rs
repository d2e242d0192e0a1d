//! With each kubeconfig, the server sees the same from the harness as from kubectl. Where the
//! harness cannot connect, it names the field and the way out.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::front::Reply;
use super::pki::{AUTHORITY, CLIENT, P256, SERVER};
use super::relay::Relay;
use super::user::User;

/// Who the front's latest request came from, and how it got there.
fn identity(user: &User, relay: Option<&Relay>) -> String {
    let seen = user.front.take().pop().unwrap();
    let about_identity = |name: &str| name == "authorization" || name.starts_with("impersonate-");
    let headers = seen.headers.iter().filter(|(name, _)| about_identity(name.as_str()));
    let mut headers: Vec<_> = headers.map(|(name, value)| format!("{name}: {value:?}")).collect();
    headers.sort();
    format!("{headers:?} {:?} {:?} {:?}", seen.server_name, relay.map(Relay::take), seen.certificates)
}

#[track_caller]
fn assert_like_kubectl(user: &User, relay: Option<&Relay>, cluster: &Value, login: &Value) {
    user.configure(cluster, login);
    user.kubectl("/version").unwrap_or_else(|error| panic!("kubectl refuses {cluster} {login}: {error}"));
    let control = identity(user, relay);
    user.cluster("20s").unwrap().get("/version").unwrap_or_else(|error| panic!("{cluster} {login}: {error}"));
    assert_eq!(identity(user, relay), control, "{cluster} {login}");
}

fn refusal(user: &User, cluster: &Value, login: &Value) -> String {
    user.configure(cluster, login);
    let error = user.cluster("20s").and_then(|cluster| cluster.get("/version")).unwrap_err();
    user.tidy(&error).replace("could not read /version: ", "")
}

fn certificate(name: &str) -> Value {
    json!({ "client-certificate": format!("{name}.crt"), "client-key": format!("{name}.key") })
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn users() {
    let user = User::new(None);
    let pki = &user.pki;
    pki.write("token", "from-file\r\n");
    pki.write(
        "issued",
        json!({ "clientCertificateData": pki.read("client.crt"), "clientKeyData": pki.read("client.key") }),
    );
    let with = |mut login: Value, field: &str, value: Value| {
        login[field] = value;
        login
    };
    let token_plugin = user.plugin("token-plugin", r#"issue "{\"token\": \"$1-$WHO\"}""#);
    let mut with_arguments = with(token_plugin["exec"].clone(), "args", json!(["one two"]));
    with_arguments["env"] = json!([{ "name": "WHO", "value": "me" }]);
    let never_expires = "e30.eyJleHAiOjQxMDI0NDQ4MDB9.c2ln";
    let oidc = json!({ "idp-issuer-url": user.front.url(), "client-id": "e2e", "id-token": never_expires });
    let wrapped =
        pki.data("client.key").as_bytes().chunks(64).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\r\n");
    for login in [
        json!({ "token": "sha256~openshift" }),
        json!({ "token": "kubeconfig-u-abc:rancher", "client-certificate-data": "", "tokenFile": "" }),
        json!({ "tokenFile": "token" }),
        json!({ "token": "inline", "tokenFile": "token" }),
        json!({ "token": "inline", "tokenFile": "missing" }),
        json!({ "username": "admin", "password": "p:ss wörd" }),
        json!({ "token": "t", "as": "jö", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": { "a.io/scope": ["x", "y"] } }),
        json!({ "client-certificate-data": pki.data("client.crt ca.crt"), "client-key-data": wrapped }),
        with(certificate("client"), "token", "as-aks-gives-both".into()),
        json!({ "exec": with_arguments }),
        with(token_plugin.clone(), "token", "wins-over-the-plugin".into()),
        with(certificate("client"), "exec", token_plugin["exec"].clone()),
        user.plugin("certificate-plugin", r#"issue "$(cat issued)""#),
        json!({ "auth-provider": { "name": "oidc", "config": oidc } }),
    ] {
        assert_like_kubectl(&user, None, &json!({}), &login);
    }
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn client_keys_and_certificates() {
    let user = User::new(None);
    let pki = &user.pki;
    pki.issue("v1", P256, Some("ca"), "");
    pki.issue("sec1-after-parameters", "ecparam -name prime256v1 -genkey", Some("ca"), CLIENT);
    pki.issue("p384", "ecparam -name secp384r1 -genkey -noout", Some("ca"), CLIENT);
    pki.issue("ed25519", "genpkey -algorithm ED25519", Some("ca"), CLIENT);
    pki.issue("pkcs8", "genpkey -algorithm RSA", Some("ca"), CLIENT);
    pki.openssl("rsa -traditional -in pkcs8.key -out pkcs1.key");
    pki.write("mislabelled.key", pki.read("pkcs8.key").replace("PRIVATE", "RSA PRIVATE"));
    pki.write(
        "both.pem",
        format!("Bag Attributes\n{}{}", pki.read("client.key"), pki.read("client.crt")).replace('\n', "\r\n"),
    );
    let files = |certificate: &str, key: &str| json!({ "client-certificate": certificate, "client-key": key });
    let mixed = [files("pkcs8.crt", "pkcs1.key"), files("pkcs8.crt", "mislabelled.key"), files("both.pem", "both.pem")];
    for login in ["v1", "sec1-after-parameters", "p384", "ed25519", "pkcs8"].map(certificate).iter().chain(&mixed) {
        assert_like_kubectl(&user, None, &json!({}), login);
    }
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn authorities_and_server_names() {
    let mut user = User::new(None);
    let pki = &user.pki;
    pki.issue("middle", P256, Some("ca"), AUTHORITY);
    pki.issue("below", P256, Some("middle"), SERVER);
    pki.issue("chained", P256, Some("middle"), SERVER);
    pki.write("chained.crt", pki.read("chained.crt") + &pki.read("middle.crt"));
    pki.issue("own-authority", P256, None, &format!("{AUTHORITY}\n{SERVER}"));
    pki.issue("named", P256, Some("ca"), "subjectAltName=DNS:kubernetes");
    let trusting = |files: &str| json!({ "certificate-authority": "", "certificate-authority-data": pki.data(files) });
    let login = json!({ "token": "t" });
    for (presented, cluster) in [
        ("server", trusting("own-authority.crt ca.crt")),
        ("server", trusting("server.crt")),
        ("below", trusting("middle.crt")),
        ("chained", trusting("ca.crt")),
        ("own-authority", trusting("own-authority.crt")),
        ("named", json!({ "tls-server-name": "kubernetes" })),
        ("named", json!({ "certificate-authority": "", "insecure-skip-tls-verify": true })),
        ("server", json!({ "server": user.front.url() + "/", "disable-compression": true, "extensions": [] })),
    ] {
        user.front.present(pki, presented);
        assert_like_kubectl(&user, None, &cluster, &login);
    }

    user.configure(&json!({ "server": user.front.url() + "/k8s/clusters/c-1/" }), &login);
    user.cluster("20s").unwrap().get("/version").unwrap();
    assert_eq!(user.front.take()[0].url, "/k8s/clusters/c-1/version");

    // The system's authorities are read from the real environment, so this needs a process of its own.
    user.configure(&json!({ "certificate-authority": "" }), &login);
    user.environment.set("SSL_CERT_FILE", user.pki.path("ca.crt"));
    user.environment.set("SANDBOX_E2E_STATE_DIR", user.pki.path("state"));
    user.environment.command(env!("CARGO_BIN_EXE_sandbox-e2e")).arg("audit").output().unwrap();
    assert_eq!(user.front.take()[0].token(), "t");
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn proxies() {
    let mut user = User::new(None);
    let relay = Relay::to(user.front.port);
    let (login, address) = (json!({ "token": "t" }), format!("127.0.0.1:{}", relay.port));
    for scheme_and_login in ["http://", "http://me:p%40ss@", "socks5://", "socks5://me:p%40ss@"] {
        let cluster = json!({ "server": "https://api.invalid", "proxy-url": format!("{scheme_and_login}{address}") });
        assert_like_kubectl(&user, Some(&relay), &cluster, &login);
    }
    assert_like_kubectl(&user, Some(&relay), &json!({ "proxy-url": format!("socks5://{address}") }), &login);

    user.environment.set("https_proxy", address);
    user.environment.set("NO_PROXY", ".example.com,api.invalid:1");
    assert_like_kubectl(&user, Some(&relay), &json!({ "server": "https://api.invalid:6443" }), &login);
    assert_like_kubectl(&user, Some(&relay), &json!({}), &login);
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn a_plugin_is_told_what_kubectl_tells_it() {
    let user = User::new(None);
    let mut login = user.plugin("plugin", r#"printf %s "$KUBERNETES_EXEC_INFO" > info; issue '{"token": "t"}'"#);
    login["exec"]["provideClusterInfo"] = true.into();
    let extension = json!({ "name": "client.authentication.k8s.io/exec", "extension": { "audience": "e2e" } });
    user.configure(
        &json!({ "tls-server-name": "api.invalid", "disable-compression": true, "extensions": [extension] }),
        &login,
    );
    let told = || serde_json::from_str::<Value>(&user.pki.read("info")).unwrap();
    user.kubectl("/version").unwrap();
    let control = told();
    user.cluster("20s").unwrap().get("/version").unwrap();
    assert_eq!((told(), user.runs_of("plugin")), (control, 2));
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn the_anonymous_client_shows_no_credential() {
    let user = User::new(None);
    user.log_in(json!({ "token": "t", "as": "other", "client-certificate": "client.crt", "client-key": "client.key" }));
    let client = user.cluster("20s").unwrap().anonymous_client().unwrap();
    let request = http::Request::get("/version").body(Vec::new().into()).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(client.send(request)).unwrap();
    assert_eq!(identity(&user, None), "[] None None []");
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn a_request_keeps_its_own_credential_and_plain_http_gets_none() {
    let user = User::new(None);
    let client = user.cluster("20s").unwrap().client("default");
    let request = http::Request::get("/version").header("authorization", "Bearer own").body(Vec::new()).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(client.request_text(request)).unwrap();
    assert_eq!(identity(&user, None), r#"["authorization: \"Bearer own\""] None None []"#);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let plain = json!({ "server": format!("http://{}", listener.local_addr().unwrap()) });
    let server = std::thread::spawn(move || {
        let mut client = &listener.accept().unwrap().0;
        let head = BufReader::new(client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = head.collect::<String>();
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}").map(|()| head)
    });
    user.configure(&plain, &json!({ "token": "t", "username": "me", "password": "secret" }));
    user.cluster("20s").unwrap().get("/version").unwrap();
    assert!(!server.join().unwrap().unwrap().contains("authorization"));
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn a_user_that_cannot_work_names_the_field_and_the_way_out() {
    let user = User::new(None);
    user.pki.issue("p521", "ecparam -name secp521r1 -genkey -noout", Some("ca"), CLIENT);
    user.pki.openssl("pkey -in client.key -aes128 -passout pass:secret -out locked.key");
    let key = |key: &str| json!({ "client-certificate": "client.crt", "client-key": key });
    user.front.accept_only("other");
    let refusals = [
        certificate("p521"),
        key("locked.key"),
        key("server.key"),
        key("missing.key"),
        key(""),
        json!({ "client-certificate-data": "-----BEGIN CERTIFICATE-----" }),
        json!({ "tokenFile": "missing" }),
        json!({ "token": "two\nlines" }),
        json!({ "token": "wrong" }),
        json!({}),
        json!({ "token": "t", "as-groups": ["admins"] }),
        json!({ "auth-provider": { "name": "gcp" } }),
        json!({ "exec": { "command": "no-such-plugin", "installHint": "Install it\nfrom the portal" } }),
        user.plugin("fails", "echo not-to-be-quoted; echo 'your SSO session has expired' >&2; exit 255"),
        user.plugin("chatters", "echo not-to-be-quoted"),
    ];
    assert_snapshot!(refusals.map(|login| refusal(&user, &json!({}), &login)).join("\n"), @r"
    `client-key` is a key that rustls cannot sign with; use a token, or a key that is RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519
    `client-key` is encrypted; decrypt it with `openssl pkey`
    `client-key` is not the key of `client-certificate`
    cannot read `client-key` missing.key: No such file or directory (os error 2)
    `client-certificate` has no key; set `client-key` or `client-key-data`
    `client-certificate-data` is not base64; it must hold the PEM file, encoded once more
    cannot read `tokenFile` missing: No such file or directory (os error 2)
    the user's `token` holds a line break, or another character that cannot go into a header
    status 401: the server refuses the user's `token`; log in again
    status 401: no credential was sent; the context needs a user with one, and an https `server`
    `as-groups` needs `as`, the user to act as
    `auth-provider: gcp` is no longer supported, by kubectl either; install gke-gcloud-auth-plugin and run `gcloud container clusters get-credentials`
    could not run the credential plugin `no-such-plugin`: No such file or directory (os error 2)
      Install it
      from the portal
    the credential plugin `./fails` failed (exit status: 255): your SSO session has expired
    the credential plugin `./chatters` did not print an ExecCredential
    ");
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn a_cluster_that_cannot_work_names_the_field_and_the_way_out() {
    let user = User::new(None);
    let (pki, login) = (&user.pki, json!({ "token": "t" }));
    pki.issue("other", P256, None, AUTHORITY);
    pki.issue("named", P256, None, &format!("{AUTHORITY}\nsubjectAltName=DNS:kubernetes"));
    pki.issue("marked", P256, Some("ca"), &format!("{AUTHORITY}\n{SERVER}"));
    pki.issue("p521", "ecparam -name secp521r1 -genkey -noout", None, AUTHORITY);
    pki.issue("below-p521", P256, Some("p521"), SERVER);
    user.front.rule(|_| Reply::Text(200, "<html>Sign in</html>".into()));
    let refusals = [
        ("server", json!({ "certificate-authority": "other.crt" })),
        ("server", json!({ "certificate-authority": "ca.key" })),
        ("named", json!({ "certificate-authority": "named.crt" })),
        ("marked", json!({})),
        ("below-p521", json!({ "certificate-authority": "p521.crt" })),
        ("server", json!({ "proxy-url": "ftp://me:secret@127.0.0.1" })),
        ("server", json!({ "server": "https://not a url" })),
        ("server", json!({})),
    ];
    let refusals = refusals.map(|(presented, cluster)| {
        user.front.present(pki, presented);
        // What rustls says in brackets differs between its versions.
        regex_lite::Regex::new(r"refused \(.*\):")
            .unwrap()
            .replace(&refusal(&user, &cluster, &login), "refused:")
            .into_owned()
    });
    assert_snapshot!(refusals.join("\n"), @r"
    the server's certificate is refused: it was not signed by the cluster's `certificate-authority`; fetch the kubeconfig again, or add the authority there
    `certificate-authority` holds no PEM certificate
    the server's certificate is refused: set `tls-server-name` to a name that it has
    the server's certificate is refused: it is marked as an authority, which rustls accepts only if `certificate-authority` holds that very certificate; add it there
    the server's certificate is refused: rustls needs X.509 v3 and RSA of 2048 bits or more, ECDSA P-256 or P-384, or Ed25519; reissue it, point `server` at `kubectl proxy`, or set `insecure-skip-tls-verify`
    `proxy-url` is not a URL that starts with http://, https:// or socks5://
    KUBECONFIG: context `sandbox-e2e-local`: `server` is not a URL such as https://HOST:6443
    the answer is not JSON; check that `server` is the API server's URL, not a web page's
    ");
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn a_trusted_certificate_still_has_to_be_in_date() {
    let user = User::new(None);
    let (mut params, key) =
        (rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap(), rcgen::KeyPair::generate().unwrap());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    user.pki.write("old.crt", params.self_signed(&key).unwrap().pem());
    user.pki.write("old.key", key.serialize_pem());
    user.front.present(&user.pki, "old");
    let said = refusal(&user, &json!({ "certificate-authority": "old.crt" }), &json!({ "token": "t" }));
    assert!(said.contains("expired") && user.front.take().is_empty(), "{said}");
    user.kubectl("/version").unwrap_err();
}
