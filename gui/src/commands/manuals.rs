//! Man pages and shell completions, made from the command lines themselves. The agent's are made here to keep it small.

use std::path::Path;

use anyhow::Context;
use clap_complete::Shell;

/// Writes the manuals of `command` into `share`, where a package has them.
pub(crate) fn write(command: clap::Command, share: &Path) -> anyhow::Result<()> {
    write_files(command, share).with_context(|| format!("cannot write to {}. Choose another place", share.display()))
}

fn write_files(mut command: clap::Command, share: &Path) -> std::io::Result<()> {
    let (name, pages) = (command.get_name().to_owned(), share.join("man/man1"));
    std::fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command.clone(), pages)?;
    for (shell, directory, file) in [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        std::fs::create_dir_all(share.join(directory))?;
        std::fs::write(share.join(directory).join(file), script)?;
    }
    Ok(())
}
