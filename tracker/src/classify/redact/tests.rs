use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Each line must read the same as separate arguments, as a title and as a script.
#[test]
fn hides_secrets_however_the_line_is_split() {
    for (line, expected) in [
        ("app --token hunter2 -v", "app --token *** -v"),
        ("app --password=hunter2 -v", "app --password=*** -v"),
        (
            "app --api-key hunter2 --apiKey=hunter2",
            "app --api-key *** --apiKey=***",
        ),
        (
            "env API_KEY=hunter2 PGPASSWORD=hunter2 A=b app",
            "env API_KEY=*** PGPASSWORD=*** A=b app",
        ),
        (
            "env SECRET_KEY_BASE=hunter2 MYSQL_PWD=hunter2",
            "env SECRET_KEY_BASE=*** MYSQL_PWD=***",
        ),
        (
            "java -Ddb.password=hunter2 App",
            "java -Ddb.password=*** App",
        ),
        (
            "docker run --env=GH_TOKEN=hunter2 img",
            "docker run --env=GH_TOKEN=*** img",
        ),
        (
            "npm --//host/:_authToken=hunter2",
            "npm --//host/:_authToken=***",
        ),
        (
            "psql postgres://me:hunter2@db/app",
            "psql postgres://me:***@db/app",
        ),
        (
            "psql postgres://me:hun/t@er2@db/app",
            "psql postgres://me:***@db/app",
        ),
        ("app redis://:hunter2@db:6379", "app redis://:***@db:6379"),
        (
            "git clone https://hunter2@host/r",
            "git clone https://***@host/r",
        ),
        (
            "curl http://h/?a=1&access_token=hunter2&b=2",
            "curl http://h/?a=1&access_token=***&b=2",
        ),
        (
            "curl -u me:hunter2 --user=me:hunter2 h",
            "curl -u me:*** --user=me:*** h",
        ),
        (
            "curl -H Authorization:hunter2 h",
            "curl -H Authorization:*** h",
        ),
        ("mysql -uroot -phunter2 db", "mysql -uroot -p*** db"),
        (
            "sshpass -p hunter2 ssh -p 22 h",
            "sshpass -p *** ssh -p 22 h",
        ),
        (
            "/bin/redis-cli -p 1 -a hunter2",
            "/bin/redis-cli -p 1 -a ***",
        ),
        (
            r#"app {"apiKey":"hunter2","n":1}"#,
            r#"app {"apiKey":"***","n":1}"#,
        ),
    ] {
        let words: Vec<_> = line.split(' ').collect();
        assert_eq!(command_line(&words), expected);
        assert_eq!(command_line(&[line]), expected);
        assert_eq!(
            command_line(&["sh", "-c", line]),
            format!("sh -c {expected}")
        );
    }
}

#[test]
fn hides_secrets_that_hold_spaces() {
    let cases: &[(&[&str], &str)] = &[
        (&["app", "--password", "a b", "x"], "app --password *** x"),
        (&["env", "PASSWORD=a b", "x"], "env PASSWORD=*** x"),
        (
            &["curl", "-H", "Authorization: Bearer a", "h"],
            "curl -H Authorization: Bearer *** h",
        ),
        (
            &["curl", "-H", "Cookie: a=1; b=2", "h"],
            "curl -H Cookie: *** h",
        ),
        (
            &["curl -H 'X-Api-Key: a b' h"],
            "curl -H 'X-Api-Key: ***' h",
        ),
        (
            &["curl -H Authorization: Basic a h"],
            "curl -H Authorization: Basic *** h",
        ),
        (
            &["sh", "-c", "TOKEN=a make; TOKEN='a b' make"],
            "sh -c TOKEN=*** make; TOKEN='***' make",
        ),
        (
            &[r#"app --token "a \" b" --secret a\ b x"#],
            r#"app --token "***" --secret *** x"#,
        ),
        (
            &[r#"eval 'x --token '"'"'a b'"'"' y'"#],
            r#"eval 'x --token '"'"'***'"'"' y'"#,
        ),
        (
            &[r#"x "{\"token\": \"a b\"}""#],
            r#"x "{\"token\": \"***\"}""#,
        ),
        (&["app", "-----BEGIN KEY-----\nabc", "x"], "app *** x"),
    ];
    for (argv, expected) in cases {
        assert_eq!(command_line(argv), *expected);
    }
}

#[test]
fn hides_well_known_token_shapes() {
    for prefix in ["ghp_", "sk-ant-", "xoxb-", "AKIA", "eyJ", "glpat-"] {
        let token = format!("{prefix}{}", "A1b2".repeat(9));
        assert_eq!(
            command_line(&["app", &format!("x={token},y")]),
            "app x=***,y"
        );
    }
}

#[test]
fn leaves_harmless_lines_alone() {
    for line in [
        "cargo test --all",
        "postgres: checkpointer",
        "app --max-tokens 100 --token-file /run/t --password-stdin x",
        "psql --no-password db",
        "app --token --verbose",
        "sort --key=2 -u a",
        "env PWD=/srv mkdir -p a",
        "docker run -u 1000:1000 secret:latest auth:8080",
        "git clone ssh://git@host:22/r http://host:80/@scope/p http://[::1]:80/@x",
        "pip install sk-learn-extras-for-everyone",
        "vim token password.txt",
    ] {
        assert_eq!(command_line(&[line]), line);
        assert_eq!(command_line(&line.split(' ').collect::<Vec<_>>()), line);
    }
}

#[test]
fn cuts_a_long_line_after_redacting_it() {
    let padding = "é".repeat(MAX_SHOWN / 2 - 10);
    let line = command_line(&[format!(
        "{padding} x://me:{}@h {padding}",
        "z".repeat(1 << 20)
    )]);
    assert!(line.contains("x://me:***@h") && line.ends_with('…'));
    assert!(line.len() <= MAX_SHOWN + '…'.len_utf8());
}

#[test]
fn replaces_bytes_that_are_not_utf8() {
    let argv = [&b"a\xff"[..], b"--token=\xfe"];
    assert_eq!(command_line(&argv), "a\u{fffd} --token=***");
    assert_eq!(unredacted(&argv), "a\u{fffd} --token=\u{fffd}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_earlier_text_uncovers_a_secret(pieces in prop::collection::vec(prop::sample::select(vec![
        "token", "--token", "-u", "mysql", "-p", "=", ":", "://", "@", "/", " ", "\u{2003}", "'",
        "\"", "\\", "é", "?", "&", "Bearer", "x",
    ]), 0..12)) {
        let line = command_line(&[&pieces.concat(), "x", "--password=hunter2"]);
        prop_assert!(line.ends_with(" --password=***"), "{line}");
    }
}
