//! Checks the documentation's examples, links and generated page, and the demo.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::command::run_successfully;

const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn resolve_path(relative_path: &str) -> PathBuf {
    Path::new(REPOSITORY_ROOT).join(relative_path)
}

/// Lists the Markdown files in the repository root and in `docs`.
fn list_pages() -> impl Iterator<Item = PathBuf> {
    [REPOSITORY_ROOT.into(), resolve_path("docs")]
        .into_iter()
        .flat_map(|directory| directory.read_dir().unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some("md".as_ref()))
}

/// Whether a heading in `markdown` has the URL fragment `anchor`, by GitHub's rules.
fn has_anchor(markdown: &str, anchor: &str) -> bool {
    markdown.lines().filter(|line| line.starts_with('#')).any(|heading| {
        let slug = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        slug.replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "") == anchor
    })
}

#[test]
fn options_page_is_up_to_date() {
    let path = resolve_path("docs/options.md");
    let expected = graphcluster_udfs::internal::render_options_page();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &expected).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == expected, "docs/options.md is out of date: run `make options`");
}

/// The `sql` blocks of each page run in order, in one session that has the tables of `examples/tables.sql`.
#[test]
fn sql_examples_run() {
    let tables_path = resolve_path("examples/tables.sql");
    let mut block_count = 0;
    for page in list_pages() {
        let markdown = fs::read_to_string(&page).unwrap();
        let blocks: Vec<_> = markdown.split("```sql\n").skip(1).map(|text| text.split("```").next().unwrap()).collect();
        block_count += blocks.len();
        let directory = tempfile::tempdir().unwrap();
        let script_name = format!("{}.sql", page.file_name().unwrap().display());
        fs::write(directory.path().join(&script_name), blocks.join(";\n")).unwrap();
        run_successfully(directory.path(), &["sql", "--file", tables_path.to_str().unwrap(), "--file", &script_name]);
    }
    assert!(block_count > 0);
}

#[test]
fn readme_commands_write_report() {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(resolve_path("pipelines"), directory.path().join("pipelines")).unwrap();
    let readme = fs::read_to_string(resolve_path("README.md")).unwrap().replace("\\\n", "");
    let argument_pattern = Regex::new(r#""[^"]*"|\S+"#).unwrap();
    for line in readme.lines().filter_map(|line| line.strip_prefix("graphcluster ")).filter(|line| line.contains("--"))
    {
        let arguments: Vec<_> =
            argument_pattern.find_iter(line).map(|token| token.as_str().trim_matches('"')).collect();
        run_successfully(directory.path(), &arguments);
    }
    assert!(fs::read_to_string(directory.path().join("report.html")).unwrap().contains("<circle"));
}

#[test]
fn relative_links_and_anchors_resolve() {
    let link_pattern = Regex::new(r"\]\((?<path>[\w./-]*)(?:#(?<anchor>[\w-]+))?\)").unwrap();
    let mut broken_links = Vec::new();
    for page in list_pages() {
        for link in link_pattern.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if link["path"].is_empty() { page.clone() } else { page.with_file_name(&link["path"]) };
            let markdown = fs::read_to_string(&target).unwrap_or_default();
            if !target.exists() || link.name("anchor").is_some_and(|anchor| !has_anchor(&markdown, anchor.as_str())) {
                broken_links.push(format!("{}: {}", page.display(), &link[0]));
            }
        }
    }
    assert!(broken_links.is_empty(), "broken links: {broken_links:#?}");
}

#[test]
fn demo_recovers_customer_kinds() {
    let arguments = ["sql", "--format", "csv", "--file", "examples/tables.sql", "--file", "examples/segments.sql"];
    let stdout = run_successfully(Path::new(REPOSITORY_ROOT), &arguments);
    let (accuracy, _nmi) = stdout.lines().last().unwrap().split_once(',').unwrap();
    assert!(accuracy.parse::<f64>().unwrap() > 0.9, "{stdout}");
}
