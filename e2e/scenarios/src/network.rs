//! Ports, policies and denials. The programs are Perl, which even OpenShell's smallest image has.

use std::net::Ipv4Addr;
use std::time::Duration;

use sandbox_harness::{Condition, Fixture, Policy, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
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

/// Asks the sandbox's proxy for a tunnel to its argument, and prints the answer's status line.
const CLIENT: &str = r#"
    my ($address) = $ENV{HTTP_PROXY} =~ m{//([^/]+)};
    my $proxy = IO::Socket::INET->new($address) or die $@;
    print $proxy "CONNECT $ARGV[0] HTTP/1.1\r\nHost: $ARGV[0]\r\n\r\n";
    print scalar <$proxy>;
"#;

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

    let answer = sandbox.exec(perl(CLIENT)).arg("denied.invalid:443").await?;
    assert!(answer.stdout().contains(" 403 "), "{answer:?}");
    let denial = sandbox.wait_until(Condition::log("] DENIED")).await?;
    assert!(denial.contains("denied.invalid:443"), "{denial}");
    assert!(sandbox.logs().await?.contains(&denial));
    Ok(())
}

pub async fn a_new_policy_lets_a_sandbox_reach_this_machine(fixture: &Fixture) -> Result<()> {
    let host = fixture.host_address()?;
    // On a real cluster the address may be one that this machine reaches only through a bridge or NAT.
    let server = TcpListener::bind((if host.is_loopback() { host } else { Ipv4Addr::UNSPECIFIED.into() }, 0)).await?;
    let port = server.local_addr()?.port();
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, NO_NETWORK)?;
    let sandbox = fixture.sandbox().policy(Policy::file(&file)).create().await?;
    let connect = || sandbox.exec(perl(CLIENT)).arg(format!("{host}:{port}"));
    assert!(connect().await?.stdout().contains(" 403 "));

    let rule =
        format!("{{ name: host, endpoints: [{{ host: '{host}', port: {port} }}], binaries: [{{ path: '/**' }}] }}");
    sandbox.set_policy(Policy::text(format!("{NO_NETWORK}network_policies:\n  host: {rule}\n"))).await?;
    let answer = connect().await?;
    assert!(answer.stdout().contains(" 200 "), "{answer:?}");
    Ok(())
}
