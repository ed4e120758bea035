//! The manual stays in step with the product.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let pages = entries.flat_map(|path| if path.is_dir() { pages_in(&path) } else { vec![path] });
    pages.filter(|path| path.extension().is_some_and(|suffix| suffix == "md")).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    fs::read_to_string(page).unwrap().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_page_and_a_heading_that_exist() {
    let root = Path::new(ROOT);
    let mut pages = [pages_in(&root.join("docs")), pages_in(&root.join("examples"))].concat();
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| root.join(name)));
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let mut broken = Vec::new();
    for page in &pages {
        for found in link.captures_iter(&fs::read_to_string(page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading =
                |heading: regex::Match<'_>| anchors(&target).iter().any(|anchor| anchor == heading.as_str());
            if !target.exists() || !found.get(2).is_none_or(has_heading) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_reference_lists_every_command() {
    let help =
        std::process::Command::new(env!("CARGO_BIN_EXE_hostler")).arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let reference = fs::read_to_string(Path::new(ROOT).join("docs/reference/commands.md")).unwrap();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = listed
        .map_while(|line| line.split_whitespace().next())
        .filter(|command| *command != "help")
        .collect();
    assert!(commands.contains(&"apply"), "{help}");
    for command in commands {
        assert!(
            Regex::new(&format!("`{command}[ `]")).unwrap().is_match(&reference),
            "{command} is not in the reference"
        );
    }
}
