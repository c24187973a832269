//! The `graphcluster` command.

fn main() {
    graphcluster::command::main(std::env::args_os())
}
