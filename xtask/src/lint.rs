//! `cargo xtask lint`: the usual linters and type checkers, for what is not Rust.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::install::Installer;
use crate::shell::{self, command};
use crate::{debian, tools};

const PYTHON_TOOLS: &[&str] = &["ruff==0.17.8", "mypy==2.5.0"];
const NODE_TOOLS: &[&str] = &[
    "eslint@9.39.1",
    "@eslint/js@9.39.1",
    "globals@16.5.0",
    "typescript@5.9.3",
    "@types/node@20.19.0",
];
const ACTIONLINT_VERSION: &str = "1.7.12";
const ESLINT_CONFIG: &str = r#"
import js from "@eslint/js";
import globals from "globals";
export default [js.configs.recommended, { languageOptions: { globals: globals.node } }];
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Language {
    Python,
    JavaScript,
    Shell,
    Workflow,
}

pub fn run() -> Result<()> {
    debian::install(debian::FOR_LINT)?;
    let tracked = shell::read(command("git").args(["ls-files", "-z"]))?;
    let mut clean = true;
    for language in [
        Language::Python,
        Language::JavaScript,
        Language::Shell,
        Language::Workflow,
    ] {
        let files = tracked.split_terminator('\0');
        let files: Vec<_> = files
            .filter(|file| language_of(file) == Some(language))
            .collect();
        eprintln!("== {language:?}: {} files", files.len());
        let result = match language {
            _ if files.is_empty() => Ok(()),
            Language::Python => tools::with_installer(|it| python(it, &files)),
            Language::JavaScript => tools::with_installer(|it| javascript(it, &files)),
            Language::Shell => shell::run(command("shellcheck").args(&files)),
            Language::Workflow => tools::on_path_or_from_conda("actionlint", ACTIONLINT_VERSION)
                .and_then(|actionlint| shell::run(command(actionlint).args(&files))),
        };
        clean &= result.inspect_err(|error| eprintln!("{error:#}")).is_ok();
    }
    ensure!(clean, "the linters found faults");
    Ok(())
}

/// By the file's extension, or else by its `#!` line.
fn language_of(file: &str) -> Option<Language> {
    match Path::new(file)
        .extension()
        .and_then(|extension| extension.to_str())
    {
        Some("py") => return Some(Language::Python),
        Some("js" | "mjs" | "cjs") => return Some(Language::JavaScript),
        Some("sh" | "bash") => return Some(Language::Shell),
        Some("yml") if file.starts_with(".github/workflows/") => return Some(Language::Workflow),
        _ => {}
    }
    let reader = BufReader::new(fs::File::open(shell::root().join(file)).ok()?);
    let first_line = reader.lines().next()?.ok()?;
    first_line
        .strip_prefix("#!")?
        .split(['/', ' '])
        .find_map(|word| match word {
            "python3" => Some(Language::Python),
            "sh" | "bash" => Some(Language::Shell),
            _ => None,
        })
}

fn python(installer: &Installer, files: &[&str]) -> Result<()> {
    let bin = installer.pypi(PYTHON_TOOLS)?.join("bin");
    shell::run(
        command(bin.join("ruff"))
            .args(["check", "--no-cache"])
            .args(files),
    )?;
    shell::run(
        command(bin.join("ruff"))
            .args(["format", "--diff", "--no-cache"])
            .args(files),
    )?;
    let options = [
        "--strict",
        "--scripts-are-modules",
        "--cache-dir=target/linters/mypy",
    ];
    shell::run(command(bin.join("mypy")).args(options).args(files))
}

fn javascript(installer: &Installer, files: &[&str]) -> Result<()> {
    let prefix = installer.npm(NODE_TOOLS)?;
    let modules = prefix.join("node_modules");
    // Beside the packages that it imports.
    let config = prefix.join("eslint.config.mjs");
    fs::write(&config, ESLINT_CONFIG)?;
    shell::run(
        command(modules.join(".bin/eslint"))
            .arg("--config")
            .arg(config)
            .args(files),
    )?;
    let mut tsc = command(modules.join(".bin/tsc"));
    tsc.args([
        "--allowJs",
        "--checkJs",
        "--noEmit",
        "--strict",
        "--skipLibCheck",
    ]);
    tsc.args([
        "--module",
        "nodenext",
        "--target",
        "es2022",
        "--types",
        "node",
        "--typeRoots",
    ]);
    shell::run(tsc.arg(modules.join("@types")).args(files))
}
