//! Tests that keep the manual true to the command line, and its links whole.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

use super::Cli;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Each page's path and text.
fn pages() -> Vec<(PathBuf, String)> {
    let folders = ["", "docs", "docs/guides", "docs/reference", "docs/explanation"];
    let files = folders.iter().flat_map(|folder| fs::read_dir(root().join(folder)).unwrap());
    let pages = files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref()));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn command_reference() -> String {
    let mut page = "# Commands\n\nThis page is made from `nvmelag --help`. \
                    [Exit statuses](formats.md#exit-statuses) are listed apart.\n"
        .to_owned();
    let cli = Cli::command().term_width(120);
    let mut add = |title: &str, command: clap::Command| {
        let help = command.disable_help_flag(true).term_width(120).render_help().to_string();
        let lines = nvmelag_core::text::join(help.lines().map(str::trim_end), "\n");
        write!(page, "\n## {title}\n\n```text\n{lines}\n```\n").unwrap();
    };
    add("nvmelag", cli.clone().disable_help_subcommand(true));
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = command.get_name();
        add(name, command.clone().about(None).bin_name(format!("nvmelag {name}")));
    }
    page
}

#[test]
fn the_command_reference_is_what_help_prints() {
    let (path, made) = (root().join("docs/reference/commands.md"), command_reference());
    if std::env::var("INSTA_UPDATE").is_ok_and(|when| when == "always") {
        fs::write(&path, &made).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == made, "run this test with INSTA_UPDATE=always");
}

/// As GitHub makes them from headings.
fn anchors(page: &str) -> Vec<String> {
    let headings =
        page.lines().filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter);
    headings.map(|heading| heading.to_lowercase().replace(is_dropped, "").replace(' ', "-")).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let (mut broken, pages) = (Vec::new(), pages());
    for (path, text) in &pages {
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = || anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.into());
            if !target.exists() || !anchor.is_empty() && !has_anchor() {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let names = pages.iter().map(|(path, _)| path.strip_prefix(root()).unwrap().display().to_string());
    broken.extend(names.filter(|name| name != "README.md" && !readme.contains(&format!("]({name})"))));
    assert!(broken.is_empty(), "{broken:#?}");
}

/// The guides' blocks are also run, in a guest. These are the commands inside sentences and tables.
#[test]
fn every_command_in_the_text_has_real_options() {
    use clap::error::ErrorKind::{InvalidSubcommand, UnknownArgument};
    let mut count = 0;
    for (path, text) in pages() {
        for rest in text.split("`nvmelag ").skip(1) {
            let command = rest.split(['`', '>', '|']).next().unwrap();
            let parsed = Cli::try_parse_from(["nvmelag"].into_iter().chain(command.split_whitespace()));
            let is_wrong =
                parsed.is_err_and(|error| [UnknownArgument, InvalidSubcommand].contains(&error.kind()));
            assert!(!is_wrong, "{}: nvmelag {command}", path.display());
            count += 1;
        }
    }
    assert!(count > 10);
}
