//! What surrounds every page, and the pages that show no stack.

use maud::{DOCTYPE, Markup, html};

use super::session::Session;

/// How the action that led to a page has ended.
pub enum Notice<'a> {
    Done(&'a str),
    Refused(&'a str),
}

fn document(title: &str, tools: Markup, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · undrift" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script type="module" src="/assets/live.js" {}
            }
            body {
                header.bar { div.column {
                    a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; "undrift" }
                    (tools)
                } }
                (body)
            }
        }
    }
}

/// The script keeps `#live` up to date, and says in `#connection` when it cannot.
pub fn page(session: &Session, title: &str, notice: Option<Notice<'_>>, body: Markup) -> Markup {
    let tools = html! {
        form method="post" action="/sign-out" {
            (session.field()) (session.sign_out_field())
            button #sign-out .quiet { "Sign out" }
        }
    };
    let body = html! {
        div #connection role="alert" {}
        main.column {
            @match notice {
                Some(Notice::Done(text)) => p #outcome .notice.good role="status" { (text) },
                Some(Notice::Refused(text)) => p #outcome .notice.bad role="alert" { (text) },
                None => {}
            }
            div #live { (body) }
        }
    };
    document(title, tools, body)
}

pub fn sign_in(next: &str, problem: Option<&str>) -> Markup {
    let body = html! {
        main.card.alone {
            h1 { "Sign in" }
            @if let Some(problem) = problem { p.notice.bad role="alert" { (problem) } }
            form method="post" action="/sign-in" {
                input type="hidden" name="next" value=(next);
                label for="token" { "API token" }
                input #token type="password" name="token" autocomplete="current-password" required autofocus;
                button.primary { "Sign in" }
            }
            p.faint {
                "It is " code { "UNDRIFT_TOKEN" } ", or else in the file " code { "token" }
                " of the daemon's data directory."
            }
        }
    };
    document("Sign in", html! {}, body)
}

pub fn refusal(why: &str) -> Markup {
    let body = html! {
        main.card.alone { p #refusal role="alert" { (why) } a href="/" { "All stacks" } }
    };
    document(why, html! {}, body)
}
