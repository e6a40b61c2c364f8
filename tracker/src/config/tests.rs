use std::path::Path;
use std::time::Duration;

use super::*;

fn parse(text: &str) -> Result<Config, String> {
    file::parse(Path::new("t.toml"), text.as_bytes()).map_err(|error| error.to_string())
}

#[test]
fn errors_name_the_file_the_line_and_the_key() {
    let marker = "[[marker]]\nname = 'A'\n";
    for (text, begins) in [
        (
            "\nsorce = 'ebpf'".into(),
            "t.toml:2: sorce: unknown field `sorce`",
        ),
        ("source = ebpf".into(), "t.toml:1: source: "),
        (
            "[limits]\n\nprocesses = 0".into(),
            "t.toml:3: limits.processes: must be from 1",
        ),
        (
            "[[marker]]\nname = ''".into(),
            "t.toml:2: marker[0].name: a marker's name cannot be empty",
        ),
        (
            "[[marker]]\nname = 'A '".into(),
            "t.toml:2: marker[0].name: a marker's name cannot hold ' '",
        ),
        (
            format!("{marker}{marker}"),
            "t.toml:4: marker[1].name: this marker has a table",
        ),
        (
            format!("{marker}delay = '30'"),
            "t.toml:3: marker[0].delay: \"30\" needs a unit",
        ),
        (
            format!("{marker}keep = ['B']"),
            "t.toml:3: marker[0].keep[0]: a keep entry is",
        ),
        (
            format!("{marker}auto-reap = 'yes'"),
            "t.toml:3: marker[0].auto-reap: unknown variant",
        ),
        (
            format!("{marker}spare = ['x']"),
            "t.toml:3: marker[0].spare: no spare rule",
        ),
        (
            "[[spare]]\nname = 'x'".into(),
            "t.toml:1: spare[0]: a spare rule needs",
        ),
        (
            (0..50)
                .map(|n| format!("[[marker]]\nname = 'M{n}'\n"))
                .collect(),
            "t.toml:98: marker[48].name: more than 64",
        ),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.starts_with(begins), "{text:?} gave {error}");
    }
}

#[test]
fn an_error_does_not_quote_the_file() {
    let error = parse("root:$6$secret:19000").unwrap_err();
    assert!(!error.contains("secret"), "{error}");
}

#[test]
fn a_default_file_that_fails_to_open_is_not_taken_for_absent() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("tracker.toml");
    assert!(Config::load_if_present(&path).is_ok());
    std::os::unix::fs::symlink(&path, &path).unwrap();
    let error = Config::load_if_present(&path).unwrap_err().to_string();
    assert!(error.contains("tracker.toml: Too many levels"), "{error}");
}

#[test]
fn a_table_for_a_built_in_marker_changes_only_its_keys() {
    let config =
        parse("\u{feff}[[marker]]\r\nname = 'JENKINS_NODE_COOKIE'\r\ndelay = '1m'\r\n").unwrap();
    let marker = config.marker("JENKINS_NODE_COOKIE").unwrap();
    assert_eq!(
        (marker.on_change, marker.owner),
        (OnChange::Release, Owner::None)
    );
    assert_eq!(marker.keep, ["BUILD_ID=dontKillMe"]);
    assert_eq!(marker.policy.delay, Duration::from_secs(60));
}

#[test]
fn nothing_is_reaped_automatically_by_default() {
    assert!(
        Config::default()
            .markers
            .iter()
            .all(|marker| marker.policy.auto_reap == AutoReap::Off)
    );
}
