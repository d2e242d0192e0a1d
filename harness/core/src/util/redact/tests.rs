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
    for text in [
        "Secret os-sandbox-1 is still terminating",
        "secrets were not audited",
        "test token::refreshes",
        "invalid token: expired",
        "let token = next();",
        "secret: Option<String>,",
        "existingSecret: db-password",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn a_secret_that_a_flag_sets_is_masked_wherever_it_turns_up_and_a_plain_value_is_shown() {
    let words =
        ["--env", "DB_PASS=correct-horse", "--env=MY_TOKEN=12", "--env=SEED=x7Kq2mZ9pL4w", "--env=MODEL=large-model"];
    assert_eq!(
        redact_arguments(words.iter()).join(" "),
        "--env DB_PASS=[redacted DB_PASS] --env=MY_TOKEN=[redacted] --env=SEED=[redacted SEED] --env=MODEL=large-model"
    );
    assert_eq!(
        redact("correct-horse x7Kq2mZ9pL4w large-model 12"),
        "[redacted DB_PASS] [redacted SEED] large-model 12"
    );
}

#[test]
fn an_object_loses_its_secrets_and_keeps_its_settings() {
    let variable = |name: &str, value: &str| json!({ "name": name, "value": value });
    let id = variable("OPENSHELL_SANDBOX_ID", "0d5e8c1a-7b3f-4e2d-9a6c-1f4b8e7d2c90");
    let pod = |annotations, pass, all| {
        let env = [
            variable("MODE", "fast"),
            variable("A_PASS", pass),
            variable("OPENSHELL_USER_ENVIRONMENT", all),
            id.clone(),
        ];
        json!({ "metadata": { "annotations": annotations }, "spec": { "containers": [{ "env": env }] } })
    };
    let mut saved =
        pod(json!({ "kubectl.kubernetes.io/last-applied-configuration": "x" }), "x", r#"{"A_PASS":"x","MODE":"fast"}"#);
    redact_object(&mut saved);
    assert_eq!(saved, pod(json!({}), "[redacted A_PASS]", r#"{"A_PASS":"[redacted A_PASS]","MODE":"fast"}"#));
}

#[test]
fn the_usual_escapings_of_a_secret_are_masked() {
    remember_secret(r#"wörd a\b/c+d"e'f&g="#, Some("KEY"));
    for (program, printed) in [
        ("Python's json.dumps", r#"w\u00f6rd a\\b/c+d\"e'f&g="#),
        ("the same in a failed assertion", r#"w\\u00f6rd a\\\\b/c+d\\\"e'f&g="#),
        ("Go's encoding/json", r#"wörd a\\b/c+d\"e'f\u0026g="#),
        ("Python's repr", r#"wörd a\\b/c+d"e\'f&g="#),
        ("Python's quote", "w%C3%B6rd%20a%5Cb/c%2Bd%22e%27f%26g%3D"),
        ("Python's quote_plus", "w%C3%B6rd+a%5Cb%2Fc%2Bd%22e%27f%26g%3D"),
        ("encodeURIComponent", "w%C3%B6rd%20a%5Cb%2Fc%2Bd%22e'f%26g%3D"),
        ("Python's html.escape", r"wörd a\b/c+d&quot;e&#x27;f&amp;g="),
        ("set -x", r#"wörd a\b/c+d"e'\''f&g="#),
    ] {
        assert_eq!(redact(&format!("<{printed}>")), "<[redacted KEY]>", "{program}");
    }
    remember_secret("an-encoded-password", Some("KEY"));
    for user in ["", "a:", "ab:", "abc:"] {
        let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{user}an-encoded-password\n"));
        assert!(redact(&encoded).replace("[redacted KEY]", "").len() <= 10, "{encoded}");
    }
}

#[test]
fn masking_twice_changes_nothing() {
    remember_secret("twice-masked", Some("API_TOKEN"));
    let once = redact("API_TOKEN=twice-masked https://twice-masked@a/ https://u:twice-masked@a/ password=abcd");
    assert_eq!(once.matches("[redacted API_TOKEN]").count(), 3, "{once}");
    assert_eq!(redact(&once), once);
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
        assert_eq!(redact(&format!("<{printed}>")), "<[redacted A]>", "{value}");
    }
}

#[test]
fn secrets_that_overlap_leave_no_part_showing() {
    let words =
        ["--label", "a=overlap-one-two", "--credential", "A=overlap-one-two", "--credential", "B=one-two-three"];
    assert_eq!(redact_arguments(words.iter())[1], "a=[redacted A]");
    assert_eq!(redact("<overlap-one-two-three>"), "<[redacted A]>");
}

#[test]
fn a_users_variable_in_a_pod_is_masked_in_its_log_but_the_sandboxs_name_is_not() {
    let env = json!([{ "name": "DB_PASS", "value": "from-the-pod" }, { "name": "OPENSHELL_SANDBOX", "value": "its-own-name" }]);
    redact_object(&mut json!({ "env": env }));
    assert_eq!(redact("its-own-name has from-the-pod"), "its-own-name has [redacted DB_PASS]");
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
fn a_name_is_shown_even_if_it_or_a_part_of_it_was_taken_for_a_secret() {
    redact_arguments(["--env", "PEER=e2e-4k2p9x-7fq1a0z5", "--credential", "A=blue-team"].iter());
    ["e2e-4k2p9x-7fq1a0z5", "blue-team-db"].into_iter().for_each(remember_name);
    assert_eq!(
        redact("e2e-4k2p9x-7fq1a0z5, blue-team-db, blue-team"),
        "e2e-4k2p9x-7fq1a0z5, blue-team-db, [redacted A]"
    );
    assert!(!holds_secret(&["--env=PEER=e2e-4k2p9x-7fq1a0z5".into()]));
}
