use std::time::{Duration, Instant};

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
            "tracker bg start --env DB=hunter2 --env=A=hunter2 --env B app",
            "tracker bg start --env DB=*** --env=A=*** --env B app",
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

/// `§` stands for the secret.
#[test]
fn hides_each_kind_in_every_form() {
    for line in [
        // Short flags, joined and bundled.
        "curl -uadmin:§ h",
        "curl -sSu admin:§ h",
        "/usr/bin/curl -fsSLuadmin:§ -U proxy:§ h",
        "curl https://h/login -u 12345:§",
        "curl -u §: h",
        "curl -b sid=§ -sbid=§ h",
        "curl -sHAuthorization:§ -dpass=§ h",
        "http -a admin:§ h",
        "xh -vaadmin:§ h",
        "https -A bearer -a § h",
        "mysql -BNp§ db",
        "$(which mysql) -p§ db",
        "curl h; app -db-password § -user-token §",
        "redis-cli -h mysql -a § ping",
        "smbclient -U me%§ //h/share",
        "ldapsearch -xw § uid=me",
        "unzip -qP § a.zip",
        "7z x -p§ a.7z",
        // A name, then its value.
        "aws configure set aws_secret_access_key § --profile p",
        "aws configure set profile.p.aws_session_token §",
        "npm config set //h/:_authToken §",
        "git config --global github.token §",
        "redis-cli config set requirepass §",
        "redis-cli -h db AUTH §",
        "tool api_key § other",
        "aws ssm put-parameter --name db_password --value §",
        "aws deploy ParameterKey=DbPassword,ParameterValue=§",
        // Query strings.
        "curl https://h/?key=§",
        "curl https://h/cb?state=1&code=§&page=2",
        "curl https://h/?user[password]=§&user%5Btoken%5D=§",
        // Connection strings.
        "app app:§@tcp(db:3306)/app",
        "app --dsn=app:§@unix(/run/db)/app?tls=true",
        "env DSN=app:§@/app x",
        "app mysql://app:§@tcp(db:3306)/app",
        "app postgres://1234:§@db/app",
        "app Server=db;Uid=me;Pwd=§;Database=app",
        "app DSN=db;UID=me;PWD=§;",
        "psql host=db password=§",
        "app jdbc:postgresql://db/app?user=me&password=§&ssl=true",
        "app jdbc:sqlserver://db:1433;user=me;password=§;encrypt=true",
        "app jdbc:mysql://a:1,b:2/app?password=§",
        "app jdbc:oracle:thin:scott/§@//db:1521/app",
        "sqlplus -s scott/§@db",
        // Arguments inside an argument.
        r#"app ["--token","§","-v"]"#,
        r#"app {"args":["curl","-u","me:§","-bsid=§","--password=§"]}"#,
        r#"app {"a":"x --token §","b":"x --token §"}"#,
        r#"app "{\"args\":[\"--api-key\",\"§\"]}""#,
        r#"app [{"name":"API_KEY","value":"§"}]"#,
        r#"app ["aws","configure","set","aws_secret_access_key","§"]"#,
        r#"app {"dsn":"app:§@tcp(db)/app"}"#,
    ] {
        for secret in ["hunter2", "h@nt3r+2"] {
            let (line, expected) = (line.replace('§', secret), line.replace('§', HIDDEN));
            assert_eq!(command_line(&[&line]), expected);
            assert_eq!(
                command_line(&["sh", "-c", &line]),
                format!("sh -c {expected}")
            );
            // Only a whole argument of JSON holds spaces.
            let words: Vec<_> = match line.strip_prefix("app ") {
                Some(argument) if argument.contains('"') => vec!["app", argument],
                _ => line.split(' ').collect(),
            };
            assert_eq!(command_line(&words), expected);
        }
    }
}

#[test]
fn hides_quoted_and_spaced_secrets_in_a_script() {
    for script in [
        "curl -u 'me:§' h",
        "curl '-ume:§' h",
        r#"curl -H "a | b" -b "sid=§" h"#,
        "mysql -p'§' db",
        "app '--token' '§' x",
        "app --token \\\n  '§' x",
        "app ['--token', '§', 'x']",
        "app '[ \"--token\" ,\n \"§\" ]'",
        r#"app '{"token" : "§"}'"#,
        "app 'Server=db;User Id=me;Password=§;Database=app' x",
        "app 'Server=db; Password=§' x",
        "psql \"host=db password = '§' dbname=app\"",
    ] {
        let line = command_line(&[script.replace('§', "one two")]);
        assert_eq!(line, script.replace('§', HIDDEN));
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
        (&["app", "me:a b@tcp(db)/app"], "app me:***@tcp(db)/app"),
        (
            &["app", "Server=db;Password=a b"],
            "app Server=db;Password=***",
        ),
        (
            &["app", "UID=me;PWD={a;b=c d};A=b"],
            "app UID=me;PWD=***;A=b",
        ),
        (
            &["app", r#"{"auth":{"a":"b c"},"n":1}"#],
            r#"app {"auth":***,"n":1}"#,
        ),
        (&["curl -u me:'a b' h"], "curl -u me:'***' h"),
        (
            &["A=1;TOKEN=a app --token 'b;c=d'"],
            "A=1;TOKEN=*** app --token '***'",
        ),
        (&["curl", "-u", "a b:c d"], "curl -u a b:***"),
        (
            &["mysql", "-e", "select login || a", "-pb"],
            "mysql -e select login || a -p***",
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
        "curl -sSL -b cookies.txt -u admin -o out https://h/?q=key&page=2",
        "curl -XPUT -Hx:y -F a:b=@/tmp/f h",
        "rsync -au host:dir .",
        "ls -la -b a=b",
        "git config credential.helper store",
        "git config --get github.token",
        "kubectl config set-credentials admin",
        "kubectl get secret db-12345 -o yaml",
        "kubectl label pod p key=value",
        "aws configure set region eu-west-1",
        "grep -r api_key src",
        "docker run -e GH_TOKEN node:20",
        "docker pull img:1@sha256:abc",
        "scp me@host:a/b me@other:/c",
        "app jdbc:oracle:thin:@//db:1521/app",
        "app Server=db;Database=app",
        r#"app ["--port","80","--token","--verbose"]"#,
    ] {
        assert_eq!(command_line(&[line]), line);
        assert_eq!(command_line(&line.split(' ').collect::<Vec<_>>()), line);
    }
}

#[test]
fn a_program_or_setter_holds_only_for_its_own_command() {
    for script in [
        "mysql db && mkdir -p a",
        "unzip -l a.zip | grep -P x",
        "set -e; cat token file",
    ] {
        assert_eq!(command_line(&[script]), script);
    }
}

/// Searching the rest of the line again for each word would take minutes.
#[test]
fn a_hostile_line_takes_linear_time() {
    for piece in [
        "a://b:c/",
        "a:",
        "?key=a&",
        r#"?key=a",""#,
        r"-u a\ ",
        "/-ua",
        "a/",
        "a=b;pwd=c;",
        "pw:",
        "a_pw,",
        "-s",
    ] {
        let line = format!("curl sqlplus {}", piece.repeat((2 << 20) / piece.len()));
        let began = Instant::now();
        assert!(command_line(&[line]).len() <= MAX_SHOWN + '…'.len_utf8());
        assert!(began.elapsed() < Duration::from_secs(20), "{piece}");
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
    #![proptest_config(ProptestConfig { cases: 10_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_earlier_text_uncovers_a_secret(pieces in prop::collection::vec(prop::sample::select(vec![
        "token", "--token", "-u", "mysql", "-p", "=", ":", "://", "@", "/", " ", "\u{2003}", "'",
        "\"", "\\", "é", "?", "&", "Bearer", "x", "curl ", "-b", "-H", ";", ",", "{", "}", "]", "@tcp(", "PWD",
        "a=b;", "set ", "value", "sqlplus ",
    ]), 0..12)) {
        let line = command_line(&[&pieces.concat(), "x", "--password=hunter2"]);
        prop_assert!(line.ends_with(" --password=***"), "{line}");
    }
}
