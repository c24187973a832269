//! Headless Chromium, for assertions on the DOM and the layout of a page.

use std::env;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Without the `--disable-*` flags, Chromium would make background network requests.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom";

/// Returns `GRAPHCLUSTER_BROWSER` if it is set, or else a Chromium executable on `PATH`. Panics if there is none.
fn find_browser() -> PathBuf {
    let search_path = || {
        let names = ["chromium", "chromium-browser", "google-chrome"];
        env::split_paths(&env::var_os("PATH")?)
            .flat_map(|directory| names.map(|name| directory.join(name)))
            .find(|path| path.is_file())
    };
    let executable = env::var_os("GRAPHCLUSTER_BROWSER").map(PathBuf::from).or_else(search_path);
    executable.expect("this test requires Chromium: add it to PATH, or set GRAPHCLUSTER_BROWSER")
}

/// Evaluates JavaScript `expressions` with the HTML file `page` in a viewport of `width` pixels. They may use
/// `page`, its document, and `selectAll(selector)`, the array of its matching elements.
pub fn evaluate_in_browser<const N: usize>(page: &Path, width: usize, expressions: [&str; N]) -> [String; N] {
    let executable = find_browser();
    let directory = tempfile::tempdir().unwrap();
    // The page's Content Security Policy forbids scripts, so a parent page loads it in an iframe. The results are
    // returned in the parent's title, as decimal UTF-8 bytes.
    let parent_html = format!(
        "<iframe src='file://{}' width={width} height=800></iframe><script>onload = () => {{
             const page = frames[0].document, selectAll = selector => [...page.querySelectorAll(selector)];
             document.title = [{}].map(value => new TextEncoder().encode(value).join(' ')).join(';');
         }}</script>",
        page.display(),
        expressions.join(", ")
    );
    let parent_path = directory.path().join("parent.html");
    fs::write(&parent_path, parent_html).unwrap();
    let is_root = directory.path().metadata().unwrap().uid() == 0;
    let output = Command::new(&executable)
        .args(FLAGS.split_whitespace().chain(is_root.then_some("--no-sandbox")))
        .arg(format!("--user-data-dir={}", directory.path().join("profile").display()))
        .arg(parent_path)
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("cannot start {}: {error}", executable.display()));
    let dom = String::from_utf8_lossy(&output.stdout);
    let title = dom.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
    let (title, _) = title.unwrap_or_else(|| panic!("{dom}\n{}", String::from_utf8_lossy(&output.stderr)));
    let decode_bytes =
        |bytes: &str| String::from_utf8(bytes.split_whitespace().map(|byte| byte.parse().unwrap()).collect()).unwrap();
    title.split(';').map(decode_bytes).collect::<Vec<_>>().try_into().unwrap()
}
