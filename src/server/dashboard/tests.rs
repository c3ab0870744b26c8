//! The notices on a stack's page about too many provider calls. They are rendered from a status,
//! since a daemon needs the lab's providers to be refused by a service or to near a quota.

use std::time::Duration;

use jiff::Timestamp;

use super::session::{CsrfTokens, Session};
use super::stack::{PageQuery, page};
use crate::auth::token::Token;
use crate::auth::{self, Identity, IdentitySource, Permission, Principal, Role};
use crate::reconcile::Detail;
use crate::stack::{Phase, Status};

fn viewer() -> Session {
    let identity =
        Identity { name: "ann".into(), groups: Vec::new(), source: IdentitySource::DaemonToken };
    let claims = auth::Session::new(identity, Timestamp::now(), Duration::from_secs(60));
    let csrf_tokens = CsrfTokens::of(&Token::new("token").unwrap(), &claims);
    let permissions = vec![Permission::on_every_stack(Role::Viewer)];
    let principal = Principal { name: "ann".into(), groups: Vec::new(), permissions };
    Session { principal, claims, csrf_tokens }
}

fn in_sync() -> Status {
    Status { name: "dns".into(), phase: Phase::InSync, ..Status::default() }
}

/// The markup inside the notice with this id, if the stack's page has that notice.
fn notice(status: &Status, id: &str) -> Option<String> {
    let detail = Detail { status: status.clone(), ..Detail::default() };
    let html = page(&viewer(), &detail, &[], &PageQuery::default(), None).into_string();
    let (_, after_id) = html.split_once(&format!(r#" id="{id}""#))?;
    let (_, after_tag) = after_id.split_once('>').unwrap();
    let (inside, _) = after_tag.split_once("</div>").unwrap();
    Some(inside.to_owned())
}

#[test]
fn a_throttled_stack_has_a_notice_in_which_the_error_of_the_service_stays_text() {
    let status = Status { throttled: Some("<h1>429</h1> from `GetZone`".into()), ..in_sync() };
    assert_eq!(
        notice(&status, "throttled").unwrap(),
        "<b>Its calls are throttled.</b><p>&lt;h1&gt;429&lt;/h1&gt; from <code>GetZone</code></p>"
    );
    assert_eq!(notice(&status, "quota-warnings"), None);
}

#[test]
fn a_stack_near_its_quotas_has_one_notice_with_every_warning() {
    let quota_warnings = vec!["too many for github".into(), "too many for hcloud".into()];
    let status = Status { quota_warnings, ..in_sync() };
    assert_eq!(
        notice(&status, "quota-warnings").unwrap(),
        "<b>Its checks may use up a quota.</b><p>too many for github</p><p>too many for hcloud</p>"
    );
    assert_eq!(notice(&status, "throttled"), None);
}
