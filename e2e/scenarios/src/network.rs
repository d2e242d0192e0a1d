//! Ports, policies, denials and credentials. The programs are Perl, which even OpenShell's smallest image has.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use sandbox_harness::{Condition, Fixture, Policy, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Listens on a free port, prints it, and greets one client.
const SERVER: &str = r#"
    $| = 1;
    my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1) or die $@;
    print "port ", $server->sockport, "\n";
    my $client = $server->accept;
    print $client "hello";
    close $client;
    sleep;
"#;

/// Connects to its argument, through the sandbox's proxy if that has one, and prints `open` or `denied`.
/// If it has an `API_KEY`, it then sends a request with that, and waits for the answer.
const CLIENT: &str = r#"
    my ($proxy) = ($ENV{HTTP_PROXY} // "") =~ m{//([^/]+)};
    my $socket = IO::Socket::INET->new($proxy // $ARGV[0]);
    if (!$socket) { $!{EACCES} || $!{EPERM} or die $@; print "denied"; exit }
    if ($proxy) {
        print $socket "CONNECT $ARGV[0] HTTP/1.1\r\nHost: $ARGV[0]\r\n\r\n";
        my $head = do { local $/ = "\r\n\r\n"; <$socket> };
        if ($head =~ / 403 /) { print "denied"; exit }
        $head =~ / 200 / or die $head;
    }
    print "open";
    exit unless $ENV{API_KEY};
    print $socket "GET / HTTP/1.1\r\nHost: $ARGV[0]\r\nAuthorization: Bearer $ENV{API_KEY}\r\n\r\n";
    <$socket> =~ / 204 / or die "no answer";
"#;

/// An address that is reserved for documentation.
const NOWHERE: &str = "192.0.2.1:443";

const NO_NETWORK: &str = "
version: 1
filesystem_policy:
  include_workdir: true
  read_only: [/usr, /lib, /proc, /dev/urandom, /etc, /var/log]
  read_write: [/sandbox, /tmp, /dev/null]
landlock: { compatibility: best_effort }
process: { run_as_user: sandbox, run_as_group: sandbox }
";

fn perl(program: &str) -> [&str; 4] {
    ["perl", "-MIO::Socket::INET", "-e", program]
}

pub async fn a_forwarded_port_answers(fixture: &Fixture) -> anyhow::Result<()> {
    let sandbox = fixture.sandbox().command(perl(SERVER)).create().await?;
    let port = sandbox.wait_until(Condition::line("port ")).await?["port ".len()..].parse()?;

    let mut connection = TcpStream::connect(sandbox.forward(port).await?).await?;
    let mut greeting = [0; 5];
    tokio::time::timeout(Duration::from_secs(60), connection.read_exact(&mut greeting)).await??;
    connection.shutdown().await?;
    assert_eq!(&greeting, b"hello");
    Ok(())
}

pub async fn a_denial_is_logged(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().policy(Policy::text(NO_NETWORK)).create().await?;

    assert_eq!(sandbox.exec(perl(CLIENT)).arg(NOWHERE).await?.stdout(), "denied");
    let denial = sandbox.wait_until(Condition::log("] DENIED")).await?;
    assert!(denial.contains(NOWHERE), "{denial}");
    assert!(sandbox.logs().await?.contains(&denial));
    Ok(())
}

pub async fn a_new_policy_lets_a_sandbox_reach_this_machine(fixture: &Fixture) -> Result<()> {
    let (_server, host, port) = listen(fixture).await?;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, NO_NETWORK)?;
    let sandbox = fixture.sandbox().policy(Policy::file(&file)).create().await?;
    let connect = || sandbox.exec(perl(CLIENT)).arg(format!("{host}:{port}"));
    assert_eq!(connect().await?.stdout(), "denied");

    sandbox.set_policy(allowing(&format!("host: '{host}', port: {port}"))).await?;
    assert_eq!(connect().await?.stdout(), "open");
    Ok(())
}

pub async fn a_credential_is_filled_in_on_its_way_out(fixture: &Fixture) -> anyhow::Result<()> {
    let (server, host, port) = listen(fixture).await?;
    let endpoint = format!("host: '{host}', port: {port}, protocol: rest, access: full, enforcement: enforce");
    let provider = crate::setup::provider_for(fixture, &endpoint).await?;
    let sandbox = fixture.sandbox().provider(provider.name()).policy(allowing(&endpoint)).create().await?;

    let serve = async {
        let mut client = BufReader::new(server.accept().await?.0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        client.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.map(|()| head)
    };
    let (head, _) =
        tokio::try_join!(async { anyhow::Ok(tokio::time::timeout(Duration::from_secs(60), serve).await??) }, async {
            Ok(sandbox.exec(perl(CLIENT)).arg(format!("{host}:{port}")).await?)
        },)?;
    assert!(head.contains(&format!("Bearer {}\r\n", crate::setup::KEY)), "{head}");
    Ok(())
}

/// A server on this machine, with the address and the port at which a sandbox reaches it.
async fn listen(fixture: &Fixture) -> Result<(TcpListener, IpAddr, u16)> {
    // On a real cluster a direct address may be one that this machine reaches only through a bridge or NAT.
    let own = match fixture.host_address() {
        Ok(host) if host.is_loopback() => host,
        Ok(_) => Ipv4Addr::UNSPECIFIED.into(),
        Err(_) => Ipv4Addr::LOCALHOST.into(),
    };
    let server = TcpListener::bind((own, 0)).await?;
    let address = fixture.expose(server.local_addr()?.port()).await?;
    Ok((server, address.ip(), address.port()))
}

/// A policy that lets every program reach the endpoint with these fields.
fn allowing(endpoint: &str) -> Policy {
    let rule = format!("{{ name: host, endpoints: [{{ {endpoint} }}], binaries: [{{ path: '/**' }}] }}");
    Policy::text(format!("{NO_NETWORK}network_policies:\n  host: {rule}\n"))
}
