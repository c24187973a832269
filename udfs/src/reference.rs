//! Generates the options reference page from the option declarations.

use graphcluster_engine::options::OptionSpec;

use crate::functions::list_table_functions;

const INTRODUCTION: &str = "\
# Options

Options follow a function's arguments as `name => value`, or as one struct such as `{'seed': 1}`.
A value may be any constant expression, and NULL selects the default.

`make options` generates this page from the declarations in the code.
";

/// The options that exactly the same functions accept, so that each option is described once.
struct Section {
    function_names: Vec<&'static str>,
    rows: Vec<String>,
}

/// Renders `docs/options.md`.
pub fn render_options_page() -> String {
    let functions = list_table_functions();
    let mut sections: Vec<Section> = Vec::new();
    for row in functions.iter().flat_map(|function| function.options()).map(render_row) {
        let function_names: Vec<_> = functions
            .iter()
            .filter(|function| function.options().into_iter().any(|spec| render_row(spec) == row))
            .map(|function| function.name())
            .collect();
        match sections.iter_mut().find(|section| section.function_names == function_names) {
            Some(section) if section.rows.contains(&row) => {}
            Some(section) => section.rows.push(row),
            None => sections.push(Section { function_names, rows: vec![row] }),
        }
    }
    sections.sort_by_key(|section| std::cmp::Reverse(section.function_names.len()));
    let sections = sections.into_iter().map(|Section { function_names, rows }| {
        let header = "| Option | Values | Default | Meaning |\n|---|---|---|---|";
        format!("\n## `{}`\n\n{header}\n{}\n", function_names.join("`, `"), rows.join("\n"))
    });
    std::iter::once(INTRODUCTION.to_owned()).chain(sections).collect()
}

fn render_row(spec: &OptionSpec) -> String {
    let cells = [format!("`{}`", spec.name), spec.kind.to_string(), spec.default.to_string(), spec.help.to_owned()];
    format!("| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}
