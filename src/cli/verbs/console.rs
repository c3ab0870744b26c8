//! `undrift console`.

use std::io::{IsTerminal, stdin};

use crate::cli::Fallible;
use crate::cli::context::Context;
use crate::cli::flags::StateFile;
use crate::diagnostic::{Diagnostic, SourceFile};
use crate::engine::Project;
use crate::eval::Answer;
use crate::syntax::parse_expression;
use crate::{engine, render};

#[derive(clap::Args)]
pub struct Console {
    #[command(flatten)]
    state: StateFile,
}

impl Console {
    pub async fn run(self, context: &Context) -> Fallible {
        let store = context.store(&self.state).await?;
        let state = context.read(&store).await?.unwrap_or_default();
        let mut project = match has_configuration(context) {
            true => Project::load(context.project_options()?).await?,
            false => context.empty_project()?,
        };
        context.terminal.report(project.warnings.iter());
        context.use_workspace(&mut project, &store).await?;
        let (engine, _) = context.engine(project, &state).await?;
        let console = engine.console(&state, &context.control).await?;
        context.terminal.report(console.take_diagnostics().map(Diagnostic::demoted).iter());
        let interactive = stdin().is_terminal();
        while let Some(text) = next_expression(context, interactive).await? {
            match text.trim() {
                "" => {}
                "exit" => break,
                "help" => context.terminal.say("Type an expression, or type(EXPRESSION), or exit."),
                _ => match answer(&console, text) {
                    Ok(answer) => context.terminal.say(answer),
                    Err(errors) if interactive => context.terminal.report(errors.iter()),
                    Err(errors) => return Err(errors),
                },
            }
        }
        Ok(())
    }
}

fn has_configuration(context: &Context) -> bool {
    context.module_dir().read_dir().into_iter().flatten().flatten().any(|entry| {
        let name = entry.file_name();
        [".tf", ".tofu"]
            .iter()
            .any(|end| name.to_string_lossy().trim_end_matches(".json").ends_with(end))
    })
}

fn answer(console: &engine::Console<'_>, text: String) -> Fallible<String> {
    let expr = parse_expression(&SourceFile::new("<console>", text))?;
    Ok(match console.evaluate(&expr)? {
        Answer::Type(ty) => render::type_text(&ty),
        Answer::Value(value) => render::value_text(&value),
    })
}

/// One line, or as many as it takes to close its brackets.
async fn next_expression(context: &Context, interactive: bool) -> Fallible<Option<String>> {
    let (mut text, mut open) = (String::new(), 0);
    loop {
        if interactive {
            context.terminal.print(if text.is_empty() { "> " } else { ". " });
        }
        let Some(line) = context.read_line().await? else {
            return Ok(Some(text).filter(|text| !text.is_empty()));
        };
        open += opened(&line);
        text = text + &line + "\n";
        if open <= 0 {
            return Ok(Some(text));
        }
    }
}

/// How many more brackets a line opens than it closes, outside strings and comments.
fn opened(line: &str) -> i64 {
    let (mut count, mut quoted, mut characters) = (0, false, line.chars());
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' => _ = characters.next(),
            _ if quoted => {}
            '#' => break,
            '(' | '[' | '{' => count += 1,
            ')' | ']' | '}' => count -= 1,
            _ => {}
        }
    }
    count
}
