use serde_json::json;

use super::*;

#[test]
fn known_shapes_are_masked() {
    for (text, masked) in [
        ("jwt eyJhbGciOiJFZERTQSJ9.eyJzdWIiOiJ4In0.c2ln end", "jwt [redacted] end"),
        ("Authorization: Bearer sha256~abcdefgh", "Authorization: Bearer [redacted]"),
        ("GITHUB_TOKEN=ghp_abc123 x", "GITHUB_TOKEN=[redacted] x"),
        (r#"{"password": "hunter2!"}"#, r#"{"password": "[redacted]"}"#),
        ("a\n-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----\nb", "a\n[redacted]\nb"),
    ] {
        assert_eq!(redact(text), masked);
    }
}

#[test]
fn ordinary_text_is_left_alone() {
    for text in ["Secret os-sandbox-1 is still terminating", "secrets were not audited", "test token::refreshes"] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn a_value_that_a_flag_sets_is_masked_wherever_it_turns_up() {
    let words = redact_arguments(["create", "--env", "DB=correct-horse", "--env=PIN=12", "--label", "a=b"].iter());
    assert_eq!(words, ["create", "--env", "DB=[redacted]", "--env=PIN=[redacted]", "--label", "a=b"]);
    assert_eq!(redact("connecting with correct-horse"), "connecting with [redacted]");
}

#[test]
fn an_object_loses_its_environment_values() {
    let mut pod = json!({
        "metadata": { "annotations": { "kubectl.kubernetes.io/last-applied-configuration": "x" } },
        "spec": { "containers": [{ "env": [{ "name": "A", "value": "x" }, { "name": "B", "valueFrom": {} }] }] },
    });
    redact_object(&mut pod);
    let env = json!([{ "name": "A", "value": MASK }, { "name": "B", "valueFrom": {} }]);
    assert_eq!(pod, json!({ "metadata": { "annotations": {} }, "spec": { "containers": [{ "env": env }] } }));
}

#[test]
fn a_value_is_masked_whatever_it_looks_like() {
    for (value, printed) in [
        ("/abcDEFgh+K7/bPx", "/abcDEFgh+K7/bPx"),
        ("  padded-value ", "padded-value"),
        ("first line of two\r\nsecond line of two", "second line of two"),
        (r#"with "quotes" in"#, r#"with \"quotes\" in"#),
        ("pässwörd-mit-ß", "pässwörd-mit-ß"),
    ] {
        redact_arguments(["--credential", &format!("A={value}")].iter());
        assert_eq!(redact(&format!("<{printed}>")), "<[redacted]>", "{value}");
    }
}

#[test]
fn secrets_that_overlap_leave_no_part_showing() {
    let words = ["--label", "a=overlap-one-two", "--env", "A=overlap-one-two", "--env", "B=one-two-three"];
    assert_eq!(redact_arguments(words.iter())[1], "a=[redacted]");
    assert_eq!(redact("<overlap-one-two-three>"), "<[redacted]>");
}

#[test]
fn a_users_variable_in_a_pod_is_masked_in_its_log_but_the_sandboxs_name_is_not() {
    let env =
        json!([{ "name": "DB", "value": "from-the-pod" }, { "name": "OPENSHELL_SANDBOX", "value": "its-own-name" }]);
    redact_object(&mut json!({ "env": env }));
    assert_eq!(redact("its-own-name has from-the-pod"), "its-own-name has [redacted]");
}

#[test]
fn no_mix_of_shapes_and_characters_is_cut_inside_a_character() {
    let parts = ["token=", "Bearer ", "eyJabcdefg.", "é", "✓", "\"", " ", "authorization", "basic ", "abcdefgh"];
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text: String = (0..12).map(|_| rng.choice(parts).unwrap()).collect();
        assert!(!redact(&text).contains("token=abcdefgh"), "seed {seed}");
    }
}

#[test]
fn each_usual_way_for_a_command_line_to_carry_a_secret_is_masked_there_and_in_the_output() {
    let lines = [
        "git clone https://ci:@S@@git.invalid/repo",
        "git clone https://@S@@git.invalid/repo",
        "psql postgres://:@S@@db/app",
        "psql host=db password=@S@",
        "env PGPASSWORD=@S@ psql",
        "sqlcmd Server=db;Pwd=@S@",
        "curl -u ci:@S@ http://a/",
        "curl -fsSu ci:@S@ http://a/",
        "curl --user=ci:@S@ http://a/",
        "curl -H Authorization:_token_@S@",
        "curl -H X-Api-Key:_@S@",
        "curl -H Cookie:_session=@S@",
        "curl http://a/?access_token=@S@&b=c",
        "tool --password @S@",
        "tool --client-secret=@S@",
        "tool -token @S@",
        "mysql -u root -p@S@ app",
        "sshpass -p @S@ ssh -p 22 host",
        "docker login -u ci -p @S@",
        "redis-cli -h db -a @S@",
    ];
    for (number, line) in lines.iter().enumerate() {
        for is_a_script in [false, true] {
            let secret = format!("planted-{number}-{is_a_script}-Zq81k");
            let words: Vec<_> = line
                .split(' ')
                .map(|word| word.replace(":_", ": ").replace("_@", " @").replace("@S@", &secret))
                .collect();
            let words = if is_a_script { vec!["sh".into(), "-c".into(), words.join(" ")] } else { words };
            assert!(holds_secret(&words), "{words:?}");
            assert!(!redact_arguments(words.iter()).concat().contains(&secret), "{words:?}");
            assert_eq!(redact(&format!("<{secret}>")), "<[redacted]>", "{words:?}");
        }
    }
}

#[test]
fn ordinary_flags_are_left_alone() {
    for line in [
        "mkdir -p /sandbox/deep/folder",
        "ssh -p 2222 git@example.invalid",
        "docker run -u 1000:1000 image",
        "curl http://10.0.0.1:8080/a@b",
        "tool --token-file /run/token --password-stdin",
        "tool --token $TOKEN",
    ] {
        assert_eq!(redact_arguments(line.split(' ')).join(" "), line);
    }
}

#[test]
fn a_plain_value_is_masked_but_is_no_secret_and_a_name_is_neither() {
    redact_arguments(["--env", "TEAM=plain-value", "--env", "PEER=a-name-of-ours"].iter());
    remember("a-name-of-ours", Sensitivity::Name);
    assert_eq!(redact("plain-value a-name-of-ours"), "[redacted] a-name-of-ours");
    assert!(!holds_secret(&["plain-value".into()]));
}
